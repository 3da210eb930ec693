"""Precision-recall curves and average precision."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.detections import Detections
from rcnn_jax.evaluation.matching import Outcome, voc_outcomes

ELEVEN_RECALLS = np.arange(11) / 10  # unlike linspace's 0.3, this one is reached by 3 of 10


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

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each detection or after it."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]


class Judged(NamedTuple):
    """What scoring keeps of one image's detections."""

    scores: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray
    """(least IoUs, detections), of `Outcome`."""

    @staticmethod
    def of(detections: Detections, outcomes: np.ndarray) -> "Judged":
        labels = detections.labels.astype(np.min_scalar_type(len(detections.classes)))
        return Judged(detections.scores, labels, outcomes)


class Ranking(NamedTuple):
    """One class's detections in all images, by falling score."""

    scores: np.ndarray
    images: np.ndarray
    """The index of each detection's image."""
    outcomes: np.ndarray
    """(least IoUs, detections), of `Outcome`."""
    object_images: np.ndarray
    """The index of each object's image."""

    def counted(self, level: int) -> np.ndarray:
        return self.outcomes[level] != Outcome.IGNORED

    def curve(self, level: int = 0) -> Curve:
        """The curve at one of the least IoUs."""
        counted = self.counted(level)
        return Curve(self.scores[counted], self.outcomes[level][counted] == Outcome.TRUE, len(self.object_images))


def ranked(scores: np.ndarray, hits: np.ndarray, objects: int) -> Curve:
    order = np.argsort(-scores, kind="stable")
    return Curve(scores[order], hits[order], objects)


def rankings(dataset: Dataset, judged: Sequence[Judged], tie_order: Sequence[int] = ()) -> dict[str, Ranking]:
    """A ranking for each class that has objects. Equal scores follow the images' order, or else `tie_order`."""
    order = np.array(tie_order or range(len(dataset)), np.int32)
    scores, labels, outcomes = (np.hstack(column) for column in zip(*(judged[n] for n in order), strict=True))
    images = np.repeat(order, [len(judged[n].scores) for n in order])
    by_class = {}
    for label, objects in objects_by_class(dataset).items():
        own = np.flatnonzero(labels == label)
        own = own[np.argsort(-scores[own], kind="stable")]
        by_class[dataset.classes[label]] = Ranking(scores[own], images[own], outcomes.take(own, axis=1), objects)
    return by_class


def objects_by_class(dataset: Dataset) -> dict[int, np.ndarray]:
    """For each label that has objects which are not difficult, the index of each one's image."""
    by_image = [sample.labels[~sample.difficult] for sample in dataset]
    labels, images = np.concatenate(by_image), np.repeat(np.arange(len(dataset), dtype=np.int32), [*map(len, by_image)])
    return {label: images[labels == label] for label in np.unique(labels).tolist()}


def voc_rankings(dataset: Dataset, detections: Iterable[Detections], min_iou: float = 0.5) -> dict[str, Ranking]:
    """`rankings` by PASCAL VOC's rule, from each image's detections. Classes are matched by name."""
    pairs = zip((found.with_classes(dataset.classes) for found in detections), dataset, strict=True)
    return rankings(dataset, [Judged.of(found, voc_outcomes(found, sample, min_iou)) for found, sample in pairs])


def curves(dataset: Dataset, detections: Iterable[Detections], min_iou: float = 0.5) -> dict[str, Curve]:
    """A curve for each class that has objects, from each image's detections."""
    return {name: ranking.curve() for name, ranking in voc_rankings(dataset, detections, min_iou).items()}


def interpolated_ap(curve: Curve, recalls: np.ndarray) -> float:
    """The mean, over the given recalls, of the best precision at or past each; 0 where it is never reached."""
    return float(np.append(curve.envelope, 0)[np.searchsorted(curve.recall, recalls)].mean())


def eleven_point_ap(curve: Curve) -> float:
    """VOC2007: the mean of the best precision at recall 0, 0.1 .. 1."""
    return interpolated_ap(curve, ELEVEN_RECALLS)


def area_ap(curve: Curve) -> float:
    """VOC2010 onwards: the area under the curve's envelope."""
    return float(curve.envelope[curve.hits].sum() / curve.objects)
