"""A cache entry's file: arrays with a checksum, so that damage is never taken for a result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from rcnn_jax.errors import InputError
from rcnn_jax.storage.files import Arrays, encode_arrays, load_arrays

_CHECKSUM = "__checksum__"


def encode_entry(path: Path, arrays: Mapping[str, Any]) -> bytes:
    """The content of the entry at `path`: a safetensors file, with the checksum as one more array."""
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return encode_arrays(ordered | {_CHECKSUM: _checksum(path, ordered)})


def read_entry(path: Path) -> Arrays | None:
    """An entry's arrays, or None if it is absent or damaged."""
    try:
        arrays = load_arrays(path)
    except (OSError, InputError, TypeError, AttributeError):  # the last two: a dtype that NumPy lacks
        return None
    stored = arrays.pop(_CHECKSUM, np.empty(0))
    return arrays if np.array_equal(stored, _checksum(path, arrays)) else None


def _checksum(path: Path, arrays: Arrays) -> np.ndarray:
    # XXH3 runs at the speed of memory. The file's name is in it, so that no entry can pass for another.
    checksum = xxhash.xxh3_64(path.name.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype.name} {array.shape}".encode())
        checksum.update(array.reshape(-1).view(np.uint8).data)
    return np.frombuffer(checksum.digest(), np.uint8)
