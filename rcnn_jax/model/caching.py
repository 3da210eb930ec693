"""The output of a model's frozen image layers, through the cache."""

from collections.abc import Callable

import numpy as np

from rcnn_jax.errors import InputError
from rcnn_jax.images import load_image
from rcnn_jax.model.inference import Prepared
from rcnn_jax.storage import Arrays, Cache, digest

STAGE = "maps"


class CachedMaps:
    """Keeps each prefix of the layers apart, so that a change to a later layer reuses the trunk's maps."""

    def __init__(self, prepared: Prepared, cache: Cache) -> None:
        self.prepared, self.cache = prepared, cache
        code = digest(CachedMaps, load_image)
        self._keys = [digest(code, key) for key in prepared.maps_keys]
        self.depth = prepared.model.trunk_depth

    def final(self, image_hash: str, load: Callable[[], np.ndarray], mirrored: bool = False) -> np.ndarray:
        """The output of all image layers. Those after the trunk's are quick, and not worth the disk."""
        maps = self.fetch(image_hash, load, mirrored, self.depth)
        return self.prepared.advance(maps, self.depth, len(self.prepared.model.image_layers))

    def key(self, image_hash: str, mirrored: bool, depth: int) -> tuple[str, str, bool]:
        return self._keys[depth], image_hash, mirrored

    def fetch(self, image_hash: str, load: Callable[[], np.ndarray], mirrored: bool, depth: int) -> np.ndarray:
        """The output of the first `depth` image layers, in float16 if it fits; at depth 0, the canvas."""
        if depth == 0:
            return self.prepared.model.roi.canvas.on_host(load()[:, :: -1 if mirrored else 1])

        def compute() -> Arrays:
            maps = self.prepared.advance(self.fetch(image_hash, load, mirrored, depth - 1), depth - 1, depth)
            largest = abs(maps).max()
            if not np.isfinite(largest):
                raise InputError("the trunk gave features that are not finite")
            return {"maps": maps.astype(np.float16) if 0.01 < largest < 60_000 else maps}

        return self.cache.fetch(STAGE, self.key(image_hash, mirrored, depth), compute)["maps"]
