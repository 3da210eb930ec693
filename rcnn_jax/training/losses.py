"""What fine-tuning minimises: a softmax over the classes and the background, and the error of a box regression."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rcnn_jax.boxes import TYPICAL_DELTAS
from rcnn_jax.errors import InputError
from rcnn_jax.networks import Dense, Layer, activations
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Weights
from rcnn_jax.recipe import LossSettings
from rcnn_jax.training.batches import Batch
from rcnn_jax.training.sampling import Targets
from rcnn_jax.training.sgd import Problem

_REGRESSED_IOU = 0.4


def object_share(overlaps: Array, low: float, high: float) -> Array:
    """How much of a region's target is its object's class: 0 below an IoU of `low`, rising evenly to 1 at `high`."""
    return jnp.where(overlaps >= high, overlaps > 0, jnp.clip((overlaps - low) / max(high - low, 1e-6), 0, 1))


def class_targets(labels: Array, share: Array, classes: int) -> Array:
    """`(N, classes)`, background first: so much of each region's target is its label, and the rest background."""
    return share[:, None] * jax.nn.one_hot(labels, classes) + (1 - share[:, None]) * jax.nn.one_hot(0, classes)


def cross_entropy(logits: Array, targets: Array) -> Array:
    """-sum over the classes of target x log p."""
    return -(targets * jax.nn.log_softmax(logits)).sum(axis=1)


def shifts_layer(regressions: int) -> Dense:
    """Regresses boxes from fc7 while fine-tuning: once for all classes, or for each. It gives typical deltas as 1."""
    return Dense("fc7_shifts", 4 * regressions, relu=False)


def box_loss(shifts: Array, targets: Targets) -> Array:
    """Huber's loss on the deltas of regions near an object (Fast R-CNN, equations 2 and 3)."""
    each = shifts.reshape(len(shifts), -1, 4)
    own = each[jnp.arange(len(each)), jnp.clip(targets.labels - 1, 0, each.shape[1] - 1)]
    errors = optax.huber_loss(own, targets.deltas / TYPICAL_DELTAS, delta=0.5)
    return errors.sum(axis=1) * (targets.overlaps >= _REGRESSED_IOU)


@dataclass(frozen=True)
class RegionLoss:
    """Gives a batch's part of the mean loss and accuracy. Its examples are regions, already warped or pooled."""

    settings: LossSettings
    foreground_iou: float
    region_layers: tuple[Layer, ...]
    shifts: Dense

    def __call__(
        self, weights: Weights, frozen: Weights, problem: Problem, batch: Batch, key: Array
    ) -> tuple[Array, Array]:
        weights, (regions, targets, shares) = {**frozen, **weights}, batch
        outputs = activations(for_training(self.region_layers), weights, regions.astype(problem.precision), key)
        logits = outputs["logits"].astype(jnp.float32)
        share = object_share(targets.overlaps, *self.settings.soft_labels or (self.foreground_iou,) * 2)
        wanted = class_targets(targets.labels, share, logits.shape[1])
        losses = (self.settings.function or cross_entropy)(logits, wanted)
        if jnp.shape(losses) != share.shape:
            raise InputError(f"{self.settings.function} must give a loss for each region; got {jnp.shape(losses)}")
        if self.settings.box_weight:
            shifts = self.shifts(weights, outputs["fc7"]).astype(jnp.float32)
            losses += self.settings.box_weight * box_loss(shifts, targets)
        is_right = logits.argmax(axis=1) == jnp.where(share >= 0.5, targets.labels, 0)
        return (shares * losses).sum(), (shares * is_right).sum()
