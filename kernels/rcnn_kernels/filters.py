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


@kernel
def correlate(planes: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Filter each plane down its columns and then across its rows.

    Both passes finish one row at a time, so the row never leaves the L1 cache.
    """
    channels, height, width = planes.shape
    radius = len(across) // 2
    result = np.zeros_like(planes)
    padded = np.empty(width + 2 * radius, np.float32)
    for channel in range(channels):
        for y in range(height):
            padded[:] = 0
            for tap in range(len(down)):
                source = min(max(y + tap - len(down) // 2, 0), height - 1)
                _add_scaled(padded[radius : radius + width], planes[channel, source], down[tap])
            padded[:radius] = padded[radius]
            padded[radius + width :] = padded[radius + width - 1]
            for tap in range(len(across)):
                _add_scaled(result[channel, y], padded[tap : tap + width], across[tap])
    return result


@kernel
def _add_scaled(total: np.ndarray, row: np.ndarray, factor: float) -> None:
    for x in range(len(total)):
        total[x] += factor * row[x]
