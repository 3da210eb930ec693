"""R-CNN's way: warp each box to the network's input, and run every layer on it (appendix A)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rcnn_jax.boxes import Boxes, as_boxes, clip, grow, rescale, squares
from rcnn_jax.devices import on_cpu, replicate, round_up
from rcnn_jax.errors import InputError
from rcnn_jax.images import ImageLike, as_image
from rcnn_jax.networks import Network
from rcnn_jax.networks.architecture import Normalise
from rcnn_jax.networks.layers import Shape
from rcnn_jax.recipe import Crop
from rcnn_jax.regions.canvas import FULL_SIZE
from rcnn_jax.regions.roi import Roi, paired
from rcnn_jax.settings import Count, checked

_TABLE_STEP = 256


@dataclass(frozen=True)
class Warp(Roi):
    """Gives normalised `(N, side, side, 3)` crops: bilinear, with no antialiasing, and 0 outside what shows."""

    normalise: Normalise
    side: int
    context: int
    crop: Crop

    def __post_init__(self) -> None:
        checked("crop", self.crop, Crop)
        if 2 * checked("context", self.context, Count) >= self.side:
            raise InputError(f"a context of {self.context} leaves no room for the box in an input of {self.side}")

    def windows(self, boxes: Boxes, shape: Shape) -> Boxes:
        height, width = working = self.canvas.fitted(shape)
        boxes, growth = rescale(boxes, shape, working), self.side / (self.side - 2 * self.context)
        visible = clip(grow(boxes, growth), working) if self.crop == "square-blank" else (0, 0, width, height)
        return paired(grow(boxes if self.crop == "stretch" else squares(boxes), growth), visible)

    def __call__(self, maps: Array, windows: Array) -> Array:
        top, down, row_shows = self._samples(windows[..., 1::2])
        left, across, column_shows = self._samples(windows[..., 0::2])
        crops = self._interpolate(maps, top[:, :, None], left[:, None], down[:, :, None], across[:, None])
        return jnp.where(row_shows[:, :, None, None] & column_shows[:, None, :, None], self.normalise({}, crops), 0)

    def pictures(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        crops = TableWarp(**vars(self)).reader(self.canvas.on_host(image))(self.windows(boxes, image.shape))
        return np.rint(np.asarray(crops) * self.normalise.deviation + self.normalise.mean).clip(0, 255).astype(np.uint8)

    def _samples(self, spans: Array) -> tuple[Array, Array, Array]:
        """Along one axis, for each sample: the pixel before it, the next pixel's weight, and whether it shows."""
        (start, end), (first, last) = spans.transpose(1, 2, 0)[..., None]
        position = start + (jnp.arange(self.side) + 0.5) * (end - start) / self.side
        index = jnp.maximum(jnp.clip(position - 0.5, first, last - 1), 0)
        return index.astype(jnp.int32), index - jnp.floor(index), (position >= first) & (position <= last)

    def _interpolate(self, image: Array, top: Array, left: Array, down: Array, across: Array) -> Array:
        corners = [image.at[top + i, left + j].get(mode="clip") for i in (0, 1) for j in (0, 1)]
        return bilinear(corners, down[..., None], across[..., None])


def bilinear(corners: list[Array], down: Array, across: Array) -> Array:
    """The value at a point among four pixels, which are listed row by row."""
    here, right, below, diagonal = corners
    return (here * (1 - across) + right * across) * (1 - down) + (below * (1 - across) + diagonal * across) * down


@dataclass(frozen=True)
class TableWarp(Warp):
    """`Warp` for inference. It reads a table of `neighbourhoods`, so that a sample is one look-up, not twelve."""

    def reader(self, maps: np.ndarray) -> Callable[[np.ndarray], Any]:
        # Padded to one of a few sizes, each of which compiles once.
        margins = [(0, round_up(length, _TABLE_STEP) - length) for length in maps.shape[:2]]
        return super().reader(neighbourhoods(replicate(np.pad(maps, [*margins, (0, 0)]))))

    def _samples(self, spans: Array) -> tuple[Array, Array, Array]:
        return _unfused(super()._samples(spans))

    def _interpolate(self, image: Array, top: Array, left: Array, down: Array, across: Array) -> Array:
        words = _unfused(image.reshape(-1, 4).at[top * image.shape[1] + left].get(mode="promise_in_bounds"))
        channels = ([(words[..., n] >> shift & 255).astype(jnp.float32) for n in range(4)] for shift in (0, 8, 16))
        return jnp.stack([bilinear(corners, down, across) for corners in channels], axis=-1)


@jax.jit
def neighbourhoods(image: Array) -> Array:
    """int32 `(H, W, 4)`: each pixel, and those to its right, below and on the diagonal, each packed in one word."""
    red, green, blue = jnp.moveaxis(jnp.pad(image, [(0, 1), (0, 1), (0, 0)]).astype(jnp.int32), -1, 0)
    words = red | green << 8 | blue << 16
    return jnp.stack([words[:-1, :-1], words[:-1, 1:], words[1:, :-1], words[1:, 1:]], axis=-1)


def _unfused(arrays: Any) -> Any:
    """On a CPU, a look-up fused into the arithmetic is repeated for each channel, and stops its vectorising."""
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays


def warp_regions(
    network: Network, image: ImageLike, boxes: ArrayLike, context: int = 16, crop: Crop = "stretch"
) -> np.ndarray:
    """uint8 `(N, side, side, 3)`: the boxes as the network sees them."""
    architecture = network.architecture
    warp = Warp(FULL_SIZE, architecture.first_layer, architecture.side, context, crop)
    return warp.pictures(as_image(image), as_boxes(boxes))
