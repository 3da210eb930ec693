"""Warping windows of many images at once, on the host, for fine-tuning.

Bilinear sampling is done across and then down. Most windows are enlarged, so a row that was sampled across serves
several rows of the crop, and the pass down runs in vector registers.
"""

import numpy as np
from numpy import float32

from rcnn_kernels.jit import kernel


@kernel
def warp_window(
    image: np.ndarray, window: np.ndarray, mirrored: bool, mean: np.ndarray, deviation: np.ndarray, crop: np.ndarray
) -> None:
    """Fill `crop (side, side, 3)` from a uint8 `(H, W, 3)` image: normalised, and 0 outside what shows.

    `window (2, 4)` holds the box to warp, and the part of the image that shows.
    """
    height, width, side = image.shape[0], image.shape[1], len(crop)
    rows, down, row_shows = _samples(window[:, 1::2], side, height)
    columns, across, column_shows = _samples(window[:, 0::2], side, width)
    if mirrored:
        columns, across, column_shows = columns[::-1].copy(), across[::-1].copy(), column_shows[::-1].copy()
    scale = (column_shows.reshape(side, 1) / deviation).astype(float32).ravel()
    shift = (column_shows.reshape(side, 1) * mean / deviation).astype(float32).ravel()
    pixels, lines = image.reshape(height, 3 * width), crop.reshape(side, 3 * side)
    # Neighbouring rows of the image differ in parity, so each has its own place.
    sampled, held = np.empty((2, 3 * side), float32), np.full(2, -1)
    for y in range(side):
        for row in rows[y]:
            if held[row % 2] != row:
                _sample_across(pixels[row], columns, across, sampled[row % 2])
                held[row % 2] = row
        above, below, line, share = sampled[rows[y, 0] % 2], sampled[rows[y, 1] % 2], lines[y], down[y]
        for x in range(3 * side):
            line[x] = ((above[x] + (below[x] - above[x]) * share) * scale[x] - shift[x]) * row_shows[y]


@kernel
def warp_windows(
    pixels: np.ndarray,
    places: np.ndarray,
    windows: np.ndarray,
    mirrored: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    crops: np.ndarray,
) -> None:
    """`warp_window` for each crop. `places (N, 3)` holds its image's offset in the flat `pixels`, height and width."""
    for n in range(len(crops)):
        start, height, width = places[n]
        image = pixels[start : start + 3 * height * width].reshape(height, width, 3)
        warp_window(image, windows[n], mirrored[n], mean, deviation, crops[n])


@kernel
def _samples(spans: np.ndarray, side: int, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one axis, for each sample: the pixels before and after it, the second's weight, and 1 if it shows."""
    start, end, first, last = spans[0, 0], spans[0, 1], spans[1, 0], spans[1, 1]
    pairs, weights, shows = np.empty((side, 2), np.int64), np.empty(side, float32), np.empty(side, float32)
    for n in range(side):
        position = start + (n + 0.5) * (end - start) / side
        index = max(min(max(position - 0.5, first), last - 1), 0)
        pairs[n, 0], pairs[n, 1] = min(int(index), length - 1), min(int(index) + 1, length - 1)
        weights[n], shows[n] = index - int(index), first <= position <= last
    return pairs, weights, shows


@kernel
def _sample_across(row: np.ndarray, columns: np.ndarray, across: np.ndarray, sampled: np.ndarray) -> None:
    for x in range(len(columns)):
        for channel in range(3):
            # Unsigned indices spare Numba's check for negative ones.
            left = float32(row[np.uint64(3 * columns[x, 0] + channel)])
            right = float32(row[np.uint64(3 * columns[x, 1] + channel)])
            sampled[3 * x + channel] = left + (right - left) * across[x]
