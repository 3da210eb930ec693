"""Where a network's weights came from, and which of them are still as they came."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from xxhash import xxh3_128_hexdigest

from rcnn_jax.networks.layers import Weights


@dataclass(frozen=True)
class Origin:
    kind: Literal["published", "own", "random"] = "own"
    sha256: str | None = None
    """Of the file, if there was one."""
    checksums: Mapping[str, str] = field(default_factory=dict, repr=False)
    seed: int | None = None
    """Of random weights."""

    def still(self, kind: str, weights: Weights) -> set[str]:
        """The names of the weights that came as this kind, and that nothing has changed since."""
        now = checksums(weights) if kind == self.kind else {}
        return {name for name, checksum in now.items() if self.checksums.get(name) == checksum}


def checksums(weights: Weights) -> dict[str, str]:
    """A hash of each array that runs at the speed of memory, so that every call can look for a user's edits."""
    arrays = ((name, np.asarray(array, np.float32, order="C")) for name, array in weights.items())
    return {name: f"{array.shape}{xxh3_128_hexdigest(array.reshape(-1).data)}" for name, array in arrays}
