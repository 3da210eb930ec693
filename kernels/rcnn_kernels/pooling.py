"""Average pooling of boxes from a feature map, at a cost that does not depend on their size."""

import numpy as np
from numpy import float32

from rcnn_kernels.jit import kernel

LEAST_AREA = 1e-2
"""In cells. It keeps the mean over a bin of no size finite."""


def as_float32(maps: np.ndarray) -> np.ndarray:
    """Finite maps, C-ordered. NumPy widens float16 one number at a time, far slower than the pooling itself."""
    if maps.dtype != np.float16:
        return np.ascontiguousarray(maps, float32)
    return _widen(maps.ravel().view(np.uint16)).reshape(maps.shape)


@kernel
def integral_image(maps: np.ndarray) -> np.ndarray:
    """`(H + 1, W + 1, C)`: at each corner of a cell, the sum of all cells above and to the left."""
    height, width, channels = maps.shape
    integral = np.empty((height + 1, width + 1, channels), float32)
    integral[0] = integral[:, 0] = 0
    row_sum = np.empty(channels, float32)
    for y in range(height):
        row_sum[:] = 0
        for x in range(width):
            for c in range(channels):
                row_sum[c] += maps[y, x, c]
                integral[y + 1, x + 1, c] = integral[y, x + 1, c] + row_sum[c]
    return integral


@kernel
def pool_boxes(integral: np.ndarray, windows: np.ndarray, grid: int, pooled: np.ndarray) -> None:
    """Fill `pooled (N, grid, grid, C)` with each bin's mean.

    `windows (N, 2, 4)` holds, in cells, each box and the part of the map that shows; the map counts as 0 outside
    that. Interpolating the integral image is exact for bins that cover parts of cells.
    """
    channels = integral.shape[2]
    corners = np.empty((grid + 1, grid + 1, channels), float32)
    boxes = windows[:, 0]
    for n in range(len(boxes)):
        left, top, right, bottom = windows[n, 1]
        bin_width, bin_height = (boxes[n, 2] - boxes[n, 0]) / grid, (boxes[n, 3] - boxes[n, 1]) / grid
        for i in range(grid + 1):
            y, down = _cell(min(max(boxes[n, 1] + i * bin_height, top), bottom), integral.shape[0] - 1)
            for j in range(grid + 1):
                x, across = _cell(min(max(boxes[n, 0] + j * bin_width, left), right), integral.shape[1] - 1)
                for c in range(channels):
                    upper = integral[y, x, c] + across * (integral[y, x + 1, c] - integral[y, x, c])
                    lower = integral[y + 1, x, c] + across * (integral[y + 1, x + 1, c] - integral[y + 1, x, c])
                    corners[i, j, c] = upper + down * (lower - upper)
        scale = float32(1 / max(bin_width * bin_height, LEAST_AREA))
        for i in range(grid):
            for j in range(grid):
                for c in range(channels):
                    total = corners[i + 1, j + 1, c] - corners[i + 1, j, c] - corners[i, j + 1, c] + corners[i, j, c]
                    pooled[n, i, j, c] = scale * total


@kernel
def _widen(halves: np.ndarray) -> np.ndarray:
    """Move each float16's bits to their float32 places, and multiply away the difference in the exponents' bias."""
    singles = np.empty(len(halves), float32)
    for i in range(len(halves)):
        bits = np.uint32((np.uint32(halves[i]) & 0x8000) << 16 | (np.uint32(halves[i]) & 0x7FFF) << 13)
        singles[i] = bits.view(float32) * float32(2.0 ** (127 - 15))
    return singles


@kernel
def _cell(position: float, cells: int) -> tuple[int, float32]:
    """The cell that holds a position, and how far into it that lies."""
    inside = min(max(position, 0.0), cells)
    cell = min(int(inside), cells - 1)
    return cell, float32(inside - cell)
