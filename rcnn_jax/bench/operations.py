"""Counting a network's floating-point operations: two for each multiply-add of a convolution or matrix product."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rcnn_jax.networks import Conv, Layer, Network, winograd
from rcnn_jax.networks.architecture import trace_shapes
from rcnn_jax.networks.cpu_layers import WinogradConv
from rcnn_jax.networks.layers import ResidualBlock, Shape, leaves
from rcnn_jax.networks.transformer import Block


class Operations(NamedTuple):
    direct: float
    """By the textbook algorithm."""
    executed: float
    """Fewer, where inference uses Winograd's."""


def forward_operations(layers: tuple[Layer, ...], input_shape: Shape, fast: Sequence[Layer] = ()) -> Operations:
    """`fast` is the layers as they were prepared, which tells where Winograd's algorithm runs."""
    weights, shapes = trace_shapes(layers, input_shape)
    by_winograd = {layer.name for layer in leaves(fast) if isinstance(layer, WinogradConv)}
    direct = saved = 0.0
    for layer, given, made in zip(layers, shapes, shapes[1:], strict=False):
        for part, output in _outputs(layer, given, made):
            matrices = (shape for name, shape in weights.items() if _is_matrix_of(part, name))
            count = 2.0 * math.prod(output[:-1]) * sum(map(math.prod, matrices))
            direct += count
            if isinstance(part, Conv) and part.name in by_winograd:
                saved += count - count / winograd.saving(part.size, part.stride, part.dilation, output[1:3])
        if isinstance(layer, Block):  # attention's two products between tokens
            direct += 4.0 * math.prod(made) * math.prod(made[1:3])
    return Operations(direct, direct - saved)


def _outputs(layer: Layer, given: Shape, made: Shape) -> list[tuple[Layer, Shape]]:
    """A layer's parts and their outputs' shapes. A bottleneck's first convolution comes before its stride."""
    if not isinstance(layer, ResidualBlock):
        return [(layer, made)]
    return [
        *zip(layer.path, trace_shapes(layer.path, given)[1][1:], strict=True),
        *((one, made) for one in layer.shortcut),
    ]


def _is_matrix_of(layer: Layer, weight_name: str) -> bool:
    return weight_name.startswith(f"{layer.name}.") and weight_name.endswith(".weight")


def step_operations(network: Network, input_shape: tuple[int, ...]) -> Operations:
    """Forward, and a product each for the weights' and the inputs' gradients; the image needs none."""
    layers = network.architecture.layers
    count = 3 * forward_operations(layers, input_shape).direct - forward_operations(layers[:1], input_shape).direct
    return Operations(count, count)
