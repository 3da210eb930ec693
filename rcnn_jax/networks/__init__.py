"""Networks in plain JAX, with named layers."""

from rcnn_jax.networks.architecture import Architecture
from rcnn_jax.networks.forward_pass import activations, forward
from rcnn_jax.networks.layers import Conv, Dense, GridPool, Layer, LocalResponseNorm, MaxPool
from rcnn_jax.networks.network import ARCHITECTURES, Network, load_network
from rcnn_jax.networks.resnet import Residual

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Conv",
    "Dense",
    "GridPool",
    "Layer",
    "LocalResponseNorm",
    "MaxPool",
    "Network",
    "Residual",
    "activations",
    "forward",
    "load_network",
]
