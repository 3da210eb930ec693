"""The output of a model's frozen image layers, through the cache."""

from collections.abc import Callable

import numpy as np

from rcnn_jax.images import load_image
from rcnn_jax.model.inference import Prepared
from rcnn_jax.storage import Arrays, Cache, digest

STAGE = "maps"
_LARGEST = np.finfo(np.float16).max


class CachedMaps:
    """Keeps each prefix of the layers apart, so that a change to a later layer reuses the trunk's maps."""

    def __init__(self, prepared: Prepared, cache: Cache) -> None:
        self.prepared, self.cache = prepared, cache
        code = digest(CachedMaps, load_image)
        self._keys = [digest(code, key) for key in prepared.maps_keys]
        self.depth = len(prepared.model.image_layers)

    def key(self, image_hash: str, mirrored: bool, depth: int) -> tuple[str, str, bool]:
        return self._keys[depth], image_hash, mirrored

    def fetch(self, image_hash: str, load: Callable[[], np.ndarray], mirrored: bool, depth: int) -> np.ndarray:
        """float16: the output of the first `depth` image layers. At depth 0 it is the canvas, which is not kept."""
        if depth == 0:
            return self.prepared.model.roi.canvas.on_host(load()[:, :: -1 if mirrored else 1])

        def compute() -> Arrays:
            maps = self.prepared.advance(self.fetch(image_hash, load, mirrored, depth - 1), depth - 1, depth)
            return {"maps": maps.clip(-_LARGEST, _LARGEST).astype(np.float16)}

        return self.cache.fetch(STAGE, self.key(image_hash, mirrored, depth), compute)["maps"]
