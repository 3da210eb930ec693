"""Random weights."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from rcnn_jax.networks.architecture import Architecture, trace_shapes
from rcnn_jax.networks.layers import Shape
from rcnn_jax.storage import Arrays

Scheme = Literal["he", "2012"]

_PIXEL_DEVIATION = 58
# The 2012 paper starts these biases at 1, to switch the ReLUs on; BVLC's replication needed 0.1 to learn.
_POSITIVE_BIASES = {f"{layer}.bias" for layer in ("conv2", "conv4", "conv5", "fc6", "fc7")}


def initialise(
    shapes: Mapping[str, Shape], seed: int, scheme: Scheme = "he", bias: float = 0.1, gain: float = 1
) -> Arrays:
    """Gaussian weights, of variance gain^2 x 2 / fan-in (He et al., 2015) or 0.01^2 (Krizhevsky et al., 2012).

    An output layer's deviation is always 0.01. `bias` is the 2012 scheme's positive bias.
    """
    generator = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes.items():
        if name.endswith(".weight"):
            fan_in = shape[1] if len(shape) == 2 else math.prod(shape[:-1])
            deviation = 0.01 if scheme == "2012" or is_output(name) else gain * math.sqrt(2 / fan_in)
            weights[name] = generator.standard_normal(shape, np.float32) * deviation
        elif scheme == "2012" and name in _POSITIVE_BIASES:
            weights[name] = np.full(shape, bias, np.float32)
        else:
            weights[name] = np.full(shape, name.endswith(".scale"), np.float32)
    return weights


def is_output(weight_name: str) -> bool:
    return weight_name.endswith(("logits.weight", "shifts.weight"))


def initial_weights(architecture: Architecture, seed: int, scheme: Scheme | None = None, bias: float = 0.1) -> Arrays:
    """A whole network's. The default is the 2012 scheme for unscaled input, as it had, and otherwise He's."""
    unscaled = max(architecture.deviation) == 1
    scheme = scheme or ("2012" if unscaled else "he")
    weights = initialise(trace_shapes(architecture.layers, architecture.input_shape)[0], seed, scheme, bias)
    if unscaled and scheme == "he":  # He's rule expects input of unit variance
        weights[next(iter(weights))] /= _PIXEL_DEVIATION
    return weights
