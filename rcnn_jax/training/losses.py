"""What fine-tuning minimises: a softmax over the classes and the background, and the error of a box regression."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rcnn_jax.networks import Dense, Layer, activations, forward
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Weights
from rcnn_jax.recipe import LossSettings
from rcnn_jax.regions import Roi
from rcnn_jax.training.batches import Batch
from rcnn_jax.training.sampling import TYPICAL_DELTAS, Targets
from rcnn_jax.training.sgd import Problem

SHIFTS = Dense("fc7_shifts", 4, relu=False)
"""Regresses boxes from fc7 while fine-tuning, so that fc7 learns where objects are. The detector does not keep it."""

_REGRESSED_IOU = 0.4


def object_share(overlaps: Array, low: float, high: float) -> Array:
    """How much of a region's target is its object's class: 0 below an IoU of `low`, rising evenly to 1 at `high`."""
    return jnp.where(overlaps >= high, overlaps > 0, jnp.clip((overlaps - low) / max(high - low, 1e-6), 0, 1))


def cross_entropy(logits: Array, labels: Array, share: Array) -> Array:
    """-share log p(label) - (1 - share) log p(background)."""
    log_p = jax.nn.log_softmax(logits)
    return -share * jnp.take_along_axis(log_p, labels[:, None], axis=1)[:, 0] - (1 - share) * log_p[:, 0]


def box_loss(shifts: Array, targets: Targets) -> Array:
    """Huber's loss on the deltas of regions near an object (Fast R-CNN, equations 2 and 3)."""
    errors = optax.huber_loss(shifts, targets.deltas / TYPICAL_DELTAS, delta=0.5)
    return errors.sum(axis=1) * (targets.overlaps >= _REGRESSED_IOU)


@dataclass(frozen=True)
class RegionLoss:
    """Gives a batch's part of the mean loss and accuracy. Its examples are regions, or images with windows on them."""

    settings: LossSettings
    foreground_iou: float
    image_layers: tuple[Layer, ...]
    """Those that the examples have yet to go through."""
    roi: Roi
    region_layers: tuple[Layer, ...]

    def __call__(
        self, weights: Weights, frozen: Weights, problem: Problem, batch: Batch, key: Array
    ) -> tuple[Array, Array]:
        weights = {**frozen, **weights}
        regions, targets, shares = self._pooled(weights, batch, problem.precision) if self.image_layers else batch
        outputs = activations(for_training(self.region_layers), weights, regions.astype(problem.precision), key)
        logits = outputs["logits"].astype(jnp.float32)
        share = object_share(targets.overlaps, *self.settings.soft_labels or (self.foreground_iou,) * 2)
        losses = cross_entropy(logits, targets.labels, share)
        if self.settings.box_weight:
            losses += self.settings.box_weight * box_loss(SHIFTS(weights, outputs["fc7"]).astype(jnp.float32), targets)
        is_right = logits.argmax(axis=1) == jnp.where(share >= 0.5, targets.labels, 0)
        return (shares * losses).sum(), (shares * is_right).sum()

    def _pooled(self, weights: Weights, images: Batch, precision: str) -> Batch:
        """From a batch of images to the batch of their regions."""
        inputs, windows = images.inputs
        maps = forward(for_training(self.image_layers), weights, inputs.astype(precision))
        regions = Batch(jax.vmap(self.roi)(maps, windows), images.labels, None)
        flat = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), regions)
        return flat._replace(shares=images.shares.repeat(windows.shape[1]) / windows.shape[1])
