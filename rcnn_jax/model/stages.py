"""The model: five stages over one tree of weights. All but a search for proposals are pure JAX functions."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rcnn_jax.model.rpn import ProposalNetwork
from rcnn_jax.networks import Layer, activations, forward
from rcnn_jax.networks.architecture import trace_shapes, up_to
from rcnn_jax.networks.layers import Neck, Shape, Weights, affine, flatten
from rcnn_jax.proposals.sources import Search
from rcnn_jax.recipe import Precision
from rcnn_jax.regions.roi import Roi

_ANY_IMAGE = 480, 640

Proposer = Search | ProposalNetwork
"""One reads the pixels, on the host; the other reads the maps."""


@dataclass(frozen=True)
class Heads:
    """From regions' features to `(N, classes)` scores, and `(N, classes, 4)` deltas for `boxes.decode`."""

    svm_layer: str | None
    """None if the softmax gives the scores."""
    regression_layer: str | None
    """None if boxes stay as they are."""

    @property
    def inputs(self) -> tuple[str, ...]:
        scored = self.svm_layer or "logits"
        return scored, self.regression_layer or scored

    def linear_maps(self, classes: int) -> list[tuple[str, str, int]]:
        """Each head's name among the weights, the layer that it reads, and its number of outputs."""
        both = ("svms", self.svm_layer, classes), ("regressors", self.regression_layer, 4 * classes)
        return [(name, layer, outputs) for name, layer, outputs in both if layer]

    def __call__(self, weights: Weights, to_score: Array, to_regress: Array) -> tuple[Array, Array]:
        if self.svm_layer:
            scores = affine(to_score, weights["svms.weight"], weights["svms.bias"])
        else:
            scores = jax.nn.softmax(to_score)[:, 1:]
        if not self.regression_layer:
            return scores, jnp.zeros((*scores.shape, 4))
        deltas = affine(to_regress, weights["regressors.weight"], weights["regressors.bias"])
        return scores, deltas.reshape(*scores.shape, 4)


@dataclass(frozen=True)
class Features:
    """Stands in for the heads, to give one layer's output as it is."""

    layer: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.layer,)

    def linear_maps(self, classes: int) -> list[tuple[str, str, int]]:
        return []

    def __call__(self, weights: Weights, features: Array) -> Array:
        return features


@dataclass(frozen=True)
class Model:
    image_layers: tuple[Layer, ...]
    """Run once for an image: none if regions are warped, or else a trunk and what follows it."""
    proposer: Proposer
    roi: Roi
    region_layers: tuple[Layer, ...]
    """Run once for each region."""
    heads: Heads | Features
    precision: Precision = "float32"

    def __call__(self, weights: Weights, pixels: Array, boxes: Array) -> Any:
        """The heads' output for `(N, 4)` boxes in an image of `(H, W, 3)` RGB in 0..255."""
        if not len(boxes):  # layers need not take an empty batch
            return jax.tree.map(lambda output: output[:0], self(weights, pixels, jnp.ones((1, 4))))
        maps = image_maps(self.image_layers, self.precision, weights, self.roi.canvas(pixels))
        regions = self.roi(maps, self.roi.windows(boxes, pixels.shape))
        return region_outputs(self.layers_for(self.heads), self.heads, self.precision, weights, regions)

    @property
    def proposer_layers(self) -> tuple[Layer, ...]:
        return self.proposer.layers if isinstance(self.proposer, ProposalNetwork) else ()

    @property
    def search(self) -> Search | None:
        """The proposer, if it needs no maps."""
        return None if isinstance(self.proposer, ProposalNetwork) else self.proposer

    @property
    def trunk_depth(self) -> int:
        """How many image layers stay as they are if the trunk is frozen: it, and its principal components."""
        return len(self.image_layers[:1]) + sum(isinstance(layer, Neck) for layer in self.image_layers[1:2])

    def layers_for(self, heads: Heads | Features) -> tuple[Layer, ...]:
        """The region layers up to the last that the heads read."""
        return max((up_to(self.region_layers, name) for name in heads.inputs), key=len)

    def maps_shape(self, image_shape: Shape, depth: int = -1) -> Shape:
        """The shape of an image's maps after all image layers, or after the first `depth`."""
        return trace_shapes(self.image_layers, (1, *self.roi.canvas.shape(image_shape), 3))[1][depth][1:]

    @property
    def region_shape(self) -> Shape:
        """The shape of the region layers' input, for one region."""
        return jax.eval_shape(self.roi, _abstract(*self.maps_shape(_ANY_IMAGE)), _abstract(1, 2, 4)).shape

    def weight_shapes(self, classes: int = 0) -> dict[str, Shape]:
        """The shape of every layer's weights; and, given the number of classes, of the heads'."""
        for_image, _ = trace_shapes(self.image_layers, (1, *self.roi.canvas.shape(_ANY_IMAGE), 3))
        for_regions, _ = trace_shapes(self.region_layers, self.region_shape)
        shapes = for_image | for_regions
        if isinstance(self.proposer, ProposalNetwork):
            shapes |= self.proposer.weight_shapes(self.maps_shape(_ANY_IMAGE))
        for name, layer, outputs in self.heads.linear_maps(classes) if classes else ():
            shapes |= {f"{name}.weight": (outputs, math.prod(self.feature_shape(layer))), f"{name}.bias": (outputs,)}
        return shapes

    def feature_shape(self, layer: str) -> Shape:
        """The shape of a region layer's output, for one region."""
        return trace_shapes(self.region_layers, self.region_shape)[1][len(up_to(self.region_layers, layer))]


def image_maps(layers: tuple[Layer, ...], precision: str, weights: Weights, canvas: Array) -> Array:
    """float32 `(rows, columns, channels)`: the image layers' output. With no layers, the canvas is its own maps."""
    return forward(layers, weights, canvas[None].astype(precision))[0].astype(jnp.float32) if layers else canvas


def region_outputs(
    layers: tuple[Layer, ...], heads: Heads | Features, precision: str, weights: Weights, regions: Array
) -> Any:
    """The heads' output. They get their layers' outputs as float32 `(N, D)`."""
    outputs = activations(layers, weights, regions.astype(precision))
    return heads(weights, *(flatten(outputs[name]).astype(jnp.float32) for name in heads.inputs))


def _abstract(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)
