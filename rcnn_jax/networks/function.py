"""A user's own function of weights and pixels, as a trunk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from rcnn_jax.errors import InputError
from rcnn_jax.networks.architecture import Architecture
from rcnn_jax.networks.layers import GridPool, Layer, Shape, Weights
from rcnn_jax.storage import Arrays

FeatureFunction = Callable[[Any, Array], Array]
"""From any tree of weights and `(N, H, W, 3)` RGB in 0..255, to `(N, rows, columns, channels)` over the same area."""

_GREY = 128.0


@dataclass(frozen=True)
class Function(Layer):
    function: FeatureFunction
    structure: Any
    """How the function's tree of weights is put together from the layer's own."""
    shapes: tuple[tuple[str, Shape], ...]

    def __call__(self, weights: Weights, x: Array) -> Array:
        tree = jax.tree.unflatten(self.structure, [weights[name].astype(x.dtype) for name, _ in self.shapes])
        maps = self.function(tree, x + _GREY)
        if np.ndim(maps) != 4 or len(maps) != len(x):
            raise InputError(f"a feature function must return (N, rows, columns, channels); got {np.shape(maps)}")
        return maps.astype(x.dtype)

    def weight_shapes(self, input_shape: Shape) -> dict[str, Shape]:
        return dict(self.shapes)


def function_trunk(name: str, function: FeatureFunction, tree: Any, side: int) -> tuple[Architecture, Arrays]:
    """An architecture whose trunk is one layer, `features`, and the tree's arrays under that layer's name."""
    found, structure = jax.tree.flatten_with_path(tree)
    weights = {
        f"features.{jax.tree_util.keystr(path, simple=True, separator='.') or 'weight'}": np.array(leaf, np.float32)
        for path, leaf in found
    }
    layer = Function("features", function, structure, tuple((key, array.shape) for key, array in weights.items()))
    return Architecture(name, (layer,), (GridPool("pool5"),), side, (_GREY,) * 3, (1, 1, 1), signed=True), weights
