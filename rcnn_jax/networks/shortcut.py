"""A new fc6 and fc7 with a way round them, so that a class's score can be linear in what a box holds.

From a few boxes a class, a linear classifier learns more than two hidden layers do. Those are left to judge the fit.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from rcnn_jax.networks.layers import Dense, Weights


@dataclass(frozen=True)
class ShortcutStart(Dense):
    """Its own outputs, and after them each channel's mean over the inner bins, which the margin does not reach."""

    grid: int = 4

    def __call__(self, weights: Weights, x: Array) -> Array:
        inner = slice(self.grid // 3, self.grid - self.grid // 3)
        bins = x.reshape(len(x), self.grid, self.grid, -1)
        return jnp.hstack([super().__call__(weights, x), bins[:, inner, inner].mean(axis=(1, 2))])


@dataclass(frozen=True)
class ShortcutEnd(Dense):
    """Follows a `ShortcutStart` of the same width, and passes its means on."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        return jnp.hstack([super().__call__(weights, x), x[:, self.width :]])
