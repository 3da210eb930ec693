"""SPPnet's way (He et al., 2014): run the trunk once on the image, and pool each box from its maps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rcnn_jax.boxes import Boxes, centres, from_centres, grow, rescale, sizes
from rcnn_jax.devices import aligned_empty
from rcnn_jax.networks.architecture import Normalise
from rcnn_jax.networks.layers import Shape
from rcnn_jax.networks.products import EXACT
from rcnn_jax.networks.shared_trunk import Cells
from rcnn_jax.regions.canvas import FULL_SIZE
from rcnn_jax.regions.roi import Roi, paired
from rcnn_jax.regions.warping import Warp
from rcnn_kernels.pooling import LEAST_AREA, as_float32, integral_image, pool_boxes

_PICTURE_SIDE, _GREY = 224, (120, 120, 120)


class Frame(NamedTuple):
    """Where an image and its maps' cells lie on the canvas. It is data, so one compiled function serves any image."""

    size: Any
    """The image's width and height."""
    cell: Any
    """A cell's."""
    offset: Any
    """Where the first cell starts."""
    visible: Any
    """How many columns and rows of cells the image covers."""

    def showing(self, shape: Shape) -> "Frame":
        """With an image of this height and width on the canvas."""
        size = np.array(shape[::-1], np.float32)
        return self._replace(size=size, visible=np.ceil((size - self.offset) / self.cell - 1e-4).clip(min=1))

    def cells(self, maps_shape: Shape) -> tuple[Array, Array]:
        """Row by row, each cell's centre, and whether it lies on the image."""
        places = jnp.stack(jnp.meshgrid(jnp.arange(maps_shape[1]), jnp.arange(maps_shape[0])), -1).reshape(-1, 2)
        return (places + 0.5) * self.cell + self.offset, (places < self.visible).all(axis=1)

    def clip(self, boxes: Array) -> Array:
        return boxes.clip(0, jnp.tile(self.size, 2))

    def fit(self, boxes: Array) -> Array:
        """Clipped, but to no less than half a pixel."""
        inside = self.clip(boxes)
        return self.clip(from_centres(centres(inside), sizes(inside).clip(min=1)))

    def windows(self, boxes: Boxes) -> Boxes:
        """Each box in units of cells, with the part of the maps that shows."""
        tile = boxes.__array_namespace__().tile
        return paired((boxes - self.offset) / tile(self.cell, 2), tile(self.visible, 2) * np.array([0, 0, 1, 1]))


@dataclass(frozen=True)
class Pool(Roi):
    """Gives `(N, grid x grid x channels)`: the mean of the maps over each bin, as if they were 0 outside the image."""

    grid: int
    margin: float
    cells: tuple[tuple[tuple[int, int], Cells], ...]
    """How the maps lie on each shape of canvas."""

    def windows(self, boxes: Boxes, shape: Shape) -> Boxes:
        return self.frame(shape).windows(rescale(grow(boxes, self.margin), shape, self.canvas.fitted(shape)))

    def windows_on_canvas(self, boxes: Array, frame: Frame) -> Array:
        """`windows`, for boxes in the canvas's pixels."""
        return frame.windows(grow(boxes, self.margin))

    def frame(self, shape: Shape) -> Frame:
        """Where an image of this shape, and its maps, lie on the canvas."""
        cells = dict(self.cells)[self.canvas.shape(shape)]
        cell = np.array([cells.width, cells.height], np.float32)
        return Frame(None, cell, np.float32(cells.offset), None).showing(self.canvas.fitted(shape))

    def __call__(self, maps: Array, windows: Array) -> Array:
        rows = bin_overlaps(windows[..., 1::2], self.grid, maps.shape[0])
        columns = bin_overlaps(windows[..., 0::2], self.grid, maps.shape[1])
        area = jnp.prod(windows[:, 0, 2:] - windows[:, 0, :2], axis=1, keepdims=True) / self.grid**2
        return weighted_sums(maps, rows, columns) / jnp.maximum(area, LEAST_AREA)

    def pictures(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        warp = Warp(FULL_SIZE, Normalise("input", _GREY, (1, 1, 1)), _PICTURE_SIDE, 0, "stretch")
        return warp.pictures(image, grow(boxes, self.margin))


def weighted_sums(maps: Array, rows: Array, columns: Array) -> Array:
    """`(N, grid x grid x channels)`, from each row's and each column's share in each bin, `(N, grid, cells)`."""
    # One product pools every bin, and so its gradient is one product too.
    shares = rows[:, :, None, :, None] * columns[:, None, :, None, :]
    sums = jnp.einsum("nijyx,yxc->nijc", shares, maps.astype(shares.dtype), precision=EXACT)
    return sums.reshape(len(sums), math.prod(sums.shape[1:]))


def bin_overlaps(spans: Array, grid: int, cells: int) -> Array:
    """`(N, grid, cells)`: along one axis, how much of each cell lies in each of a window's bins."""
    (start, end), (first, last) = spans.transpose(1, 2, 0)[..., None]
    edges = jnp.clip(start + (end - start) * jnp.arange(grid + 1) / grid, first, last)
    return jnp.diff(jnp.clip(edges[..., None] - jnp.arange(cells), 0, 1), axis=1)


@dataclass(frozen=True)
class IntegralPool(Pool):
    """`Pool` for inference on a CPU. A kernel reads an integral image, so that a box's size costs nothing."""

    def reader(self, maps: np.ndarray) -> Callable[[np.ndarray], Any]:
        integral = integral_image(as_float32(np.asarray(maps)))

        def read(windows: np.ndarray) -> np.ndarray:
            pooled = aligned_empty((len(windows), self.grid, self.grid, maps.shape[-1]))
            pool_boxes(integral, windows, self.grid, pooled)
            return pooled.reshape(len(windows), math.prod(pooled.shape[1:]))

        return read
