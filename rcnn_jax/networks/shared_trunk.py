"""A trunk run on a whole image, whose maps all regions share."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from rcnn_jax.networks.architecture import Architecture, Normalise, receptive_field, trace_shapes
from rcnn_jax.networks.forward_pass import activations, forward
from rcnn_jax.networks.layers import Layer, Shape, Weights, is_built_in


@dataclass(frozen=True)
class SharedTrunk(Layer):
    """From pixels to the outputs of some of the trunk's layers, side by side."""

    normalise: Normalise
    layers: tuple[Layer, ...]
    maps: tuple[str, ...]
    norm: tuple[Layer, ...]

    @staticmethod
    def of(architecture: Architecture) -> "SharedTrunk":
        layers = architecture.shared_trunk or architecture.trunk
        maps = architecture.shared_maps or (layers[-1].name,)
        return SharedTrunk("trunk", architecture.first_layer, layers, maps, architecture.shared_norm)

    def __call__(self, weights: Weights, x: Array) -> Array:
        outputs = activations(self.layers, weights, self.normalise(weights, x))
        return jnp.concatenate([forward(self.norm, weights, outputs[name]) for name in self.maps], axis=-1)

    def weight_shapes(self, input_shape: Shape) -> dict[str, Shape]:
        return trace_shapes(self.layers, input_shape)[0]

    def parts(self) -> Sequence[Layer]:
        return self.layers

    def cells(self, side: int) -> tuple[float, float]:
        """The maps' stride, and where their first cell starts: a cell is centred on its receptive field."""
        field = receptive_field(self.layers)
        declared = field.stride, (field.size - field.stride) / 2 - field.pad
        if is_built_in(self):
            return declared
        # A user's layer may shrink the maps without saying how. Their sizes then tell.
        small, large = (trace_shapes(self.layers, (1, length, length, 3))[1][-1][1] for length in (side, 2 * side))
        if abs(large - small - side / field.stride) <= 1:
            return declared
        return round(side / max(large - small, 1)), 0
