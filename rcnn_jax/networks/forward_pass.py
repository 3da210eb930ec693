"""The forward pass through a sequence of layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax import Array

from rcnn_jax.networks.layers import Layer, Weights
from rcnn_jax.networks.transformer import as_maps


def forward(layers: Sequence[Layer], weights: Weights, x: Any, key: Array | None = None) -> Any:
    """The last layer's output. A random `key` switches dropout on."""
    return [x, *_outputs(layers, weights, x, key)][-1]


def activations(layers: Sequence[Layer], weights: Weights, x: Any, key: Array | None = None) -> dict[str, Array]:
    """Every layer's output, by name. Of a transformer's tokens, it keeps the patches."""
    return {layer.name: as_maps(y) for layer, y in zip(layers, _outputs(layers, weights, x, key), strict=True)}


def _outputs(layers: Sequence[Layer], weights: Weights, x: Any, key: Array | None) -> Iterator[Any]:
    for index, layer in enumerate(layers):
        with jax.named_scope(layer.name):
            x = layer(weights, x if layer.takes_tokens else as_maps(x))
            if key is not None and layer.dropout:
                x = layer.dropped(x, jax.random.fold_in(key, index))
        yield x
