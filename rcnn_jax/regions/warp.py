"""R-CNN's way: warp each box to the network's input, and run every layer on it (appendix A)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcnn_jax.boxes import clip, grow, rescale, squares
from rcnn_jax.devices import on_cpu, replicate, round_up, shard_rows
from rcnn_jax.errors import InputError
from rcnn_jax.images import shrink
from rcnn_jax.networks import Architecture, Layer
from rcnn_jax.recipe import RegionSettings
from rcnn_jax.regions.extractor import Extractor, Reader

_CANVAS_STEP = 256


class WarpExtractor(Extractor):
    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.network.architecture.layers

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.network.architecture.input_shape

    @property
    def batch_sizes(self) -> tuple[int, int]:
        return (128, 8) if on_cpu() else (512 * jax.local_device_count(), 64)

    def reader(self, image: np.ndarray) -> Reader:
        working = shrink(image, self.settings.image_side or max(image.shape))
        # The image goes to the devices once, as bytes, on a canvas of one of a few sizes.
        margins = [(0, round_up(length, _CANVAS_STEP) - length) for length in working.shape[:2]]
        table = neighbourhoods(replicate(np.pad(working, [*margins, (0, 0)])))
        architecture = self.network.architecture

        def read(boxes: np.ndarray) -> Array | np.ndarray:
            boxes = rescale(boxes, image.shape, working.shape)
            # Powers of two keep the number of compiled shapes small when training asks for a few boxes.
            count = round_up(1 << (len(boxes) - 1).bit_length(), jax.local_device_count())
            windows = crop_windows(np.resize(boxes, (count, 4)), working.shape, architecture.side, self.settings)
            crops = warp(architecture, self.network.precision, table, *shard_rows(windows))
            return crops if count == len(boxes) else np.asarray(crops)[: len(boxes)]

        return read


def crop_windows(
    boxes: np.ndarray, shape: tuple[int, ...], side: int, settings: RegionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """For each box: the window that fills the network's input, and the part of the image that shows in it."""
    if 2 * settings.context >= side:
        raise InputError(f"a context of {settings.context} leaves no room for the box in an input of {side}")
    growth = side / (side - 2 * settings.context)
    windows = grow(boxes if settings.crop == "stretch" else squares(boxes), growth)
    everything = np.tile(np.array([0, 0, shape[1], shape[0]], np.float32), (len(boxes), 1))
    return windows, clip(grow(boxes, growth), shape) if settings.crop == "square-blank" else everything


@jax.jit
def neighbourhoods(image: Array) -> Array:
    """int32 `(H, W, 4)`: each pixel, and those to its right, below and on the diagonal, each packed in one word.

    One look-up then fetches all that a bilinear sample needs.
    """
    red, green, blue = jnp.moveaxis(jnp.pad(image, [(0, 1), (0, 1), (0, 0)]).astype(jnp.int32), -1, 0)
    words = red | green << 8 | blue << 16
    return jnp.stack([words[:-1, :-1], words[:-1, 1:], words[1:, :-1], words[1:, 1:]], axis=-1)


@partial(jax.jit, static_argnums=(0, 1))
def warp(architecture: Architecture, dtype: str, table: Array, windows: Array, visible: Array) -> Array:
    """Normalised `(N, side, side, 3)` crops from an image's `neighbourhoods`.

    They are bilinear, with no antialiasing, and 0 outside what is visible.
    """
    top, down, row_shows = _unfused(_samples(windows[:, 1::2], visible[:, 1::2], architecture.side))
    left, across, column_shows = _unfused(_samples(windows[:, 0::2], visible[:, 0::2], architecture.side))
    places = top[:, :, None] * table.shape[1] + left[:, None, :]
    words = _unfused(table.reshape(-1, 4).at[places].get(mode="promise_in_bounds"))
    down, across = down[:, :, None], across[:, None, :]

    def channel(shift: int) -> Array:
        here, right, below, diagonal = ((words[..., n] >> shift & 255).astype(jnp.float32) for n in range(4))
        return (here * (1 - across) + right * across) * (1 - down) + (below * (1 - across) + diagonal * across) * down

    crops = architecture.normalise(jnp.stack([channel(0), channel(8), channel(16)], axis=-1), dtype)
    return jnp.where(row_shows[:, :, None, None] & column_shows[:, None, :, None], crops, 0)


def _unfused(arrays: Any) -> Any:
    """On a CPU, a look-up fused into the arithmetic is repeated for each channel, and stops its vectorising."""
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays


def _samples(spans: Array, visible: Array, side: int) -> tuple[Array, Array, Array]:
    """Along one axis, for each sample: the pixel before it, the next pixel's weight, and whether it shows."""
    position = spans[:, :1] + (jnp.arange(side) + 0.5) * (spans[:, 1:] - spans[:, :1]) / side
    shows = (position >= visible[:, :1]) & (position <= visible[:, 1:])
    index = jnp.maximum(jnp.clip(position - 0.5, visible[:, :1], visible[:, 1:] - 1), 0)
    return index.astype(jnp.int32), index - jnp.floor(index), shows
