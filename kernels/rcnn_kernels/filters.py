"""Gaussian blur and Gaussian derivatives of `float32 (C, H, W)` planes, with the border repeated."""

import math

import numpy as np

from rcnn_kernels.jit import kernel


def gaussian(sigma: float) -> np.ndarray:
    """The weights of a one-dimensional Gaussian filter, cut off at 4 sigma and scaled to sum to 1."""
    radius = math.ceil(4 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    return correlate(planes, gaussian(sigma), gaussian(sigma)) if sigma > 0 else planes


def gradients(planes: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The horizontal and vertical derivatives of the planes, after a Gaussian blur."""
    smooth = gaussian(sigma)
    offsets = np.arange(len(smooth), dtype=np.float32) - len(smooth) // 2
    derivative = smooth * offsets / sigma**2
    return correlate(planes, smooth, derivative), correlate(planes, derivative, smooth)


def correlate(planes: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Filter each plane down its columns and then across its rows, with two filters of one odd length."""
    taps = np.zeros((2, math.ceil(len(down) / 3) * 3), np.float32)  # filled up to whole threes
    taps[:, : len(down)] = down, across
    return _correlate(planes, taps[0], taps[1], len(down) // 2, np.empty_like(planes))


@kernel
def _correlate(planes: np.ndarray, down: np.ndarray, across: np.ndarray, radius: int, result: np.ndarray) -> np.ndarray:
    """Both passes finish one row at a time, so the row never leaves the L1 cache."""
    channels, height, width = planes.shape
    padded, starts = np.empty(width + len(across), np.float32), np.empty(len(down), np.uint64)
    shifts = np.arange(len(across), dtype=np.uint64)
    for channel in range(channels):
        plane = planes[channel].reshape(-1)
        for y in range(height):
            for tap in range(len(down)):
                starts[tap] = width * min(max(y + tap - radius, 0), height - 1)
            _weighted_sum(plane, starts, down, padded[radius : radius + width])
            padded[:radius] = padded[radius]
            padded[radius + width :] = padded[radius + width - 1]
            _weighted_sum(padded, shifts, across, result[channel, y])
    return result


@kernel
def _weighted_sum(values: np.ndarray, starts: np.ndarray, taps: np.ndarray, row: np.ndarray) -> None:
    """row[x] = the sum over i of taps[i] * values[starts[i] + x]. Three terms at a time save reading and writing it."""
    for i in range(0, len(taps), 3):
        a, b, c = taps[i], taps[i + 1], taps[i + 2]
        at_a, at_b, at_c = starts[i], starts[i + 1], starts[i + 2]
        for x in range(np.uint64(len(row))):
            so_far = row[x] if i else np.float32(0)
            row[x] = so_far + a * values[at_a + x] + b * values[at_b + x] + c * values[at_c + x]
