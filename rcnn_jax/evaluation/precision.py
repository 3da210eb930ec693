"""Precision-recall curves and PASCAL VOC's average precision."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.detections import Detections
from rcnn_jax.evaluation.matching import Outcome, match


class Curve(NamedTuple):
    """Detections by falling score, and how many objects there were to find."""

    scores: np.ndarray
    hits: np.ndarray
    """bool: whether each detection is true."""
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.hits) / self.objects


def ranked(scores: np.ndarray, hits: np.ndarray, objects: int) -> Curve:
    order = np.argsort(-scores, kind="stable")
    return Curve(scores[order], hits[order], objects)


def curves(dataset: Dataset, detections: Iterable[Detections], min_iou: float = 0.5) -> dict[str, Curve]:
    """A curve for each class that has objects, from each image's detections. Classes are matched by name."""
    scores, hits, labels = [], [], []
    for sample, found in zip(dataset, detections, strict=True):
        found = found.with_classes(dataset.classes)
        outcomes, _ = match(found, sample, min_iou)
        counted = outcomes != Outcome.IGNORED
        scores.append(found.scores[counted])
        hits.append(outcomes[counted] == Outcome.TRUE)
        labels.append(found.labels[counted].astype(np.min_scalar_type(len(dataset.classes))))
    score, hit, label = map(np.concatenate, (scores, hits, labels))
    objects = np.bincount(np.concatenate([sample.labels[~sample.difficult] for sample in dataset]))
    return {
        dataset.classes[c]: ranked(score[label == c], hit[label == c], n) for c, n in enumerate(objects.tolist()) if n
    }


def eleven_point_ap(curve: Curve) -> float:
    """VOC2007: the mean of the best precision at recall 0, 0.1 .. 1. In integers, 3 of 10 does reach 0.3."""
    found, precision = np.cumsum(curve.hits), curve.precision
    return float(np.mean([precision[10 * found >= tenth * curve.objects].max(initial=0) for tenth in range(11)]))


def area_ap(curve: Curve) -> float:
    """VOC2010 onwards: the area under the curve's envelope."""
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    return float(envelope[curve.hits].sum() / curve.objects)
