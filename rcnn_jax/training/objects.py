"""An image's objects in a fixed number of slots, so that a compiled step can match boxes to them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rcnn_jax.boxes import areas, encode
from rcnn_jax.datasets import Sample
from rcnn_jax.model.overlaps import intersection, iou
from rcnn_jax.training.sampling import Targets

_CROWD = -1


class Objects(NamedTuple):
    boxes: Any
    """An empty slot holds a unit box, as a box of no size would give NaN gradients."""
    labels: Any
    """A class, counted from 1; 0 in an empty slot; or -1 for a crowd."""

    @staticmethod
    def of(sample: Sample, slots: int) -> "Objects":
        empty = slots - len(sample.boxes) - len(sample.crowds)
        boxes = np.vstack([sample.boxes, sample.crowds, np.tile([0, 0, 1, 1], (empty, 1))])
        labels = np.hstack([sample.labels + 1, np.full(len(sample.crowds), _CROWD), np.zeros(empty)])
        return Objects(boxes.astype(np.float32), labels.astype(np.int32))

    def overlaps(self, boxes: Array) -> Array:
        """`(N, slots)`: each box's IoU with each object, and 0 with the other slots."""
        return iou(boxes[:, None], self.boxes) * (self.labels > 0)

    def in_crowd(self, boxes: Array) -> Array:
        """Whether half of a box lies in a crowd. Such a box is no background, so training passes it over."""
        return ((intersection(boxes[:, None], self.boxes) >= areas(boxes)[:, None] / 2) & (self.labels < 0)).any(axis=1)

    def targets(self, boxes: Array) -> Targets:
        overlaps = self.overlaps(boxes)
        best = overlaps.argmax(axis=1)
        return Targets(jnp.maximum(self.labels[best], 0), overlaps.max(axis=1), encode(boxes, self.boxes[best]))
