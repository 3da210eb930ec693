"""COCO's rule for which detections are right. Tests hold the resulting APs equal to pycocotools'."""

import numpy as np

from rcnn_jax.datasets import Sample
from rcnn_jax.detections import Detections
from rcnn_jax.evaluation.matching import Outcome
from rcnn_kernels.overlap import coverage, iou
from rcnn_kernels.scoring import assign

LEAST_IOUS = np.linspace(0.5, 0.95, 10)


def coco_outcomes(detections: Detections, sample: Sample) -> np.ndarray:
    """`(10, detections)`: each detection's `Outcome` at IoU 0.5, 0.55 .. 0.95.

    By falling score, a detection takes the free object of its class that it overlaps most. Failing that, it may
    take a difficult object or a crowd, and is then ignored.
    """
    easy_first, easy = np.argsort(sample.difficult, kind="stable"), int((~sample.difficult).sum())
    overlaps = np.hstack([iou(detections.boxes, sample.boxes[easy_first]), coverage(detections.boxes, sample.crowds)])
    overlaps *= detections.labels[:, None] == np.append(sample.labels[easy_first], sample.crowd_labels)
    order = np.argsort(-detections.scores, kind="stable")
    close = order[overlaps.max(axis=1, initial=0)[order] >= LEAST_IOUS[0]]
    taken = assign(overlaps[close], LEAST_IOUS, easy, len(sample.boxes))
    outcomes = np.full((len(LEAST_IOUS), len(detections)), Outcome.FALSE, np.int8)
    outcomes[:, close] = np.where(taken < 0, Outcome.FALSE, np.where(taken < easy, Outcome.TRUE, Outcome.IGNORED))
    return outcomes
