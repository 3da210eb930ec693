"""An image's maps stretched at random, with its labels. A frozen trunk need not run again, so every step has new ones.

From a few images, a network otherwise learns each object's size by heart, and not how to find its sides.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_jax.datasets import Sample
from rcnn_jax.networks.layers import Shape
from rcnn_jax.training.views import cut_to

_UNSTRETCHED = 0.25


class Stretch(NamedTuple):
    """Of an image on its canvas, in the canvas's pixels."""

    factors: np.ndarray
    """On widths and on heights."""
    window: np.ndarray
    """The part of the stretched image that the canvas shows."""

    @staticmethod
    def drawn(most: float, shape: Shape, canvas: Shape, generator: np.random.Generator) -> "Stretch":
        """Both sides grow or shrink by up to `most` times, and then each by up to its square root."""
        powers = generator.uniform(-1, 1) + generator.uniform(-0.5, 0.5, 2)
        factors = np.float32(most) ** (powers * (generator.random() >= _UNSTRETCHED))
        size = np.ceil(factors * shape[::-1])
        shown = np.minimum(size, canvas[::-1])
        corner = np.rint((size - shown) * generator.random(2))
        return Stretch(factors.astype(np.float32), np.hstack([corner, corner + shown]))

    def labels(self, sample: Sample) -> Sample:
        factors = np.tile(self.factors, 2)
        return cut_to(replace(sample, boxes=sample.boxes * factors, crowds=sample.crowds * factors), self.window)

    def maps(self, maps: np.ndarray, canvas: Shape, offset: float) -> np.ndarray:
        """Read bilinearly, and 0 beyond the canvas. `offset` is where the first cell starts."""

        def shares(axis: int) -> np.ndarray:
            cells, cell = np.arange(maps.shape[1 - axis]), canvas[1 - axis] / maps.shape[1 - axis]
            places = (((cells + 0.5) * cell + offset + self.window[axis]) / self.factors[axis] - offset) / cell - 0.5
            near = 1 - abs(places.clip(0, cells[-1])[:, None] - cells)
            return (near.clip(min=0) * (places < len(cells))[:, None]).astype(np.float32)

        return shares(0) @ np.tensordot(shares(1), maps.astype(np.float32), 1)
