"""A first, small box regression, which tightens proposals before they are scored (after Cai & Vasconcelos, 2018)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from rcnn_jax.boxes import TYPICAL_DELTAS, decode
from rcnn_jax.networks import Conv, Dense, Layer, forward
from rcnn_jax.networks.architecture import trace_shapes
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Shape, Weights
from rcnn_jax.regions.pooling import Frame, Pool

_CHANNELS = 64


@dataclass(frozen=True)
class Refiner:
    """A cell guesses a box from afar. This looks at the guess's own bins, which reach its sides."""

    roi: Pool
    width: int

    @property
    def layers(self) -> tuple[Layer, ...]:
        """One for the maps, and then those for each box."""
        narrow = Conv("refiner_maps", _CHANNELS, size=1, pad=0, relu=False)
        return narrow, Dense("refiner", self.width), Dense("refiner_shifts", 4, relu=False)

    def weight_shapes(self, maps_shape: Shape) -> dict[str, Shape]:
        for_boxes, _ = trace_shapes(self.layers[1:], (1, self.roi.grid**2 * _CHANNELS))
        return self.layers[0].weight_shapes(maps_shape) | for_boxes

    def shifts(self, weights: Weights, maps: Array, boxes: Array, frame: Frame) -> Array:
        """`(N, 4)`: each box's deltas, in units of typical ones."""
        narrow = forward(for_training(self.layers[:1]), weights, maps[None])[0]
        bins = self.roi(narrow, self.roi.windows_on_canvas(boxes, frame))
        return forward(self.layers[1:], weights, bins.astype(maps.dtype)).astype(jnp.float32)

    def moved(self, boxes: Array, shifts: Array, frame: Frame) -> Array:
        return frame.fit(decode(boxes, shifts * TYPICAL_DELTAS))
