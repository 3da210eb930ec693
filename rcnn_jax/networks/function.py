"""A user's own function of weights and pixels, as a trunk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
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
    function: Callable[[Weights, Array], Array]
    """The user's function, made to take this layer's weights."""
    shapes: tuple[tuple[str, Shape], ...]

    def __call__(self, weights: Weights, x: Array) -> Array:
        maps = self.function({name: weights[name].astype(x.dtype) for name, _ in self.shapes}, x + _GREY)
        if np.ndim(maps) != 4 or len(maps) != len(x):
            raise InputError(f"a feature function must return (N, rows, columns, channels); got {np.shape(maps)}")
        return maps.astype(x.dtype)

    def weight_shapes(self, input_shape: Shape) -> dict[str, Shape]:
        return dict(self.shapes)


def function_trunk(name: str, function: FeatureFunction, tree: Any, side: int) -> tuple[Architecture, Arrays]:
    """An architecture whose trunk is one layer, `features`, and the tree's arrays under that layer's name."""
    found, structure = jax.tree.flatten_with_path(tree)
    names = [f"features.{jax.tree_util.keystr(path, simple=True, separator='.') or 'weight'}" for path, _ in found]
    leaves = dict(zip(names, (leaf for _, leaf in found), strict=True))
    weights = {key: np.array(leaf, np.float32) for key, leaf in leaves.items() if _is_float(leaf)}
    # Such as tables of indices. They are part of the function, and neither train nor are saved.
    constants = {key: leaf for key, leaf in leaves.items() if key not in weights}

    def with_flat_weights(flat: Weights, pixels: Array) -> Array:
        return function(jax.tree.unflatten(structure, [(constants | dict(flat))[key] for key in names]), pixels)

    layer = Function("features", with_flat_weights, tuple((key, array.shape) for key, array in weights.items()))
    return Architecture(name, (layer,), (GridPool("pool5"),), side, (_GREY,) * 3, (1, 1, 1), signed=True), weights


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(np.asarray(leaf).dtype, jnp.floating)
