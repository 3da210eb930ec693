"""The small layers between a trunk and its regions that training moves, even if the trunk stays frozen."""

from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
from jax import Array, nn

from rcnn_jax.networks.layers import Conv, Layer, ResidualBlock, Shape, Weights, affine, dropout
from rcnn_jax.networks.transformer import LayerNorm

# What a new branch adds to the maps starts small, so that training begins from the trunk's own features.
_BRANCH = 0.5


def trainable_neck(width: int, blocks: int, zoom: int, channel_dropout: float) -> tuple[Layer, ...]:
    def context(number: int) -> Context:
        name, reach = f"context{number + 1}", 2 ** (number % 3)
        narrow = Conv(f"{name}.narrow", min(width, 64), size=1, pad=0)
        gather = Conv(f"{name}.gather", narrow.channels, pad=reach, dilation=reach)
        return Context(name, (narrow, gather, Conv(f"{name}.spread", width, size=1, pad=0, relu=False)))

    return (
        ChannelDropout("neck_dropout", dropout=channel_dropout),
        Conv("lateral", width, size=1, pad=0, relu=False),
        *map(context, range(blocks)),
        *[Zoom("zoom", zoom)] * (zoom > 1),
        LayerNorm("neck_norm"),
    )


@dataclass(frozen=True)
class ChannelDropout(Layer):
    """Does nothing, but in training it zeroes some of an image's channels in all of its cells."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        return x

    def dropped(self, y: Array, key: Array) -> Array:
        return y * dropout(jnp.ones((len(y), 1, 1, y.shape[-1]), y.dtype), self.dropout, key)


@dataclass(frozen=True)
class Context(ResidualBlock):
    """x + path(standardised x), with no ReLU. Dilated convolutions tell each cell where it lies in its object."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        standard = nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=1e-6)
        return x + _BRANCH * reduce(lambda y, conv: conv(weights, y), self.path, standard)


@dataclass(frozen=True)
class Zoom(Layer):
    """Finer maps: splits each cell into `factor` x `factor`. A cell's features know what lies where inside it."""

    factor: int

    def __call__(self, weights: Weights, x: Array) -> Array:
        count, rows, columns, _ = x.shape
        own = affine(x, weights[f"{self.name}.weight"], weights[f"{self.name}.bias"])
        own = own.reshape(count, rows, columns, self.factor, self.factor, -1).swapaxes(2, 3)
        return (x[:, :, None, :, None] + _BRANCH * own).reshape(count, rows * self.factor, columns * self.factor, -1)

    def weight_shapes(self, input_shape: Shape) -> dict[str, Shape]:
        outputs = self.factor**2 * input_shape[-1]
        return {f"{self.name}.weight": (outputs, input_shape[-1]), f"{self.name}.bias": (outputs,)}
