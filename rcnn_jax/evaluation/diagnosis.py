"""Why a detector was wrong: kinds of false positive (Hoiem et al., 2012), and the stage that lost each object."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Decisions
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.intervals import Estimate, image_weights
from rcnn_jax.evaluation.matching import Outcome, match
from rcnn_jax.evaluation.precision import voc_rankings
from rcnn_jax.evaluation.protocols import PROTOCOLS
from rcnn_kernels.overlap import iou

FALSE_KINDS = ("localisation", "similar class", "other class", "background")

FATES = {
    "found": "a detection that reaches the threshold matches it",
    "unknown class": "the model has no such class",
    "proposals": "no proposal overlaps it by 0.5",
    "scores": "its proposals score under the threshold, or are not among the class's best in the image",
    "regression": "a proposal scores well, but is moved off it",
    "NMS": "a good box gives way to a better-scored one, or is counted for a neighbouring object",
}

_VOC_GROUPS = (
    ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    ("bird", "cat", "cow", "dog", "horse", "person", "sheep"),
    ("chair", "diningtable", "sofa"),
)


def similar_classes(dataset: Dataset, groups: Sequence[Sequence[str]] = ()) -> np.ndarray:
    """bool `(classes, classes)`: from the given groups, or COCO's supercategories, or else VOC's groups."""
    if unknown := {name for group in groups for name in group} - set(dataset.classes):
        raise InputError(f"{min(unknown)!r} is not among the classes: {', '.join(dataset.classes)}")
    # One supercategory over every class, as Roboflow writes, says nothing.
    if not groups and len(parents := set(dataset.groups.values())) > 1:
        groups = [[name for name, its in dataset.groups.items() if its == parent] for parent in parents]
    members = np.array([[name in group for group in groups or _VOC_GROUPS] for name in dataset.classes])
    return members @ members.T


def false_kinds(detections: Detections, sample: Sample, similar: np.ndarray) -> np.ndarray:
    """For each detection, its index in `FALSE_KINDS`; -1 unless it is false. The first kind that fits wins."""
    near = iou(detections.boxes, sample.boxes) >= 0.1
    same, alike = detections.labels[:, None] == sample.labels, similar[detections.labels][:, sample.labels]
    fits = [(near & same).any(axis=1), (near & alike).any(axis=1), near.any(axis=1), np.ones(len(detections), bool)]
    return np.where(match(detections, sample)[0] == Outcome.FALSE, np.argmax(fits, axis=0), -1)


def fates(
    sample: Sample,
    classes: Sequence[str],
    proposals: np.ndarray,
    decisions: Decisions,
    shown: Detections,
    threshold: float,
) -> list[str]:
    """For each object, a key of `FATES`. `classes` are the sample's, and `shown` the detections over the threshold."""
    easy = replace(sample, difficult=np.zeros_like(sample.difficult))
    _, found = match(shown.with_classes(classes), easy)

    def fate(index: int) -> str:
        name = classes[sample.labels[index]]
        if index in found or name not in shown.classes:
            return "found" if index in found else "unknown class"

        def cover(boxes: np.ndarray) -> np.ndarray:
            return iou(boxes, sample.boxes[[index]])[:, 0] >= 0.5

        label = shown.classes.index(name)
        confident = decisions.scores[label] >= threshold
        if (confident & cover(decisions.final[label])).any():
            return "NMS"
        if (confident & (cover(proposals[decisions.regions[label]]) | cover(decisions.regressed[label]))).any():
            return "regression"
        return "scores" if cover(proposals).any() else "proposals"

    return [fate(index) for index in range(len(sample.boxes))]


def map_by_range(
    dataset: Dataset,
    detections: Sequence[Detections],
    measure: Callable[[np.ndarray], np.ndarray],
    ranges: Mapping[str, tuple[float, float]],
) -> dict[str, tuple[int, Estimate | None]]:
    """For each range of a measure of boxes: how many objects are in it, and their area mAP.

    As in COCO's protocol, objects outside the range are ignored, and so are false detections outside it.
    """
    matched = [match(found, sample)[0] != Outcome.FALSE for sample, found in zip(dataset, detections, strict=True)]
    results, weights = {}, image_weights(dataset)
    for name, (low, high) in ranges.items():

        def inside(boxes: np.ndarray, low: float = low, high: float = high) -> np.ndarray:
            return (low <= measure(boxes)) & (measure(boxes) < high)

        samples = tuple(replace(sample, difficult=sample.difficult | ~inside(sample.boxes)) for sample in dataset)
        counted = (found[hit | inside(found.boxes)] for found, hit in zip(detections, matched, strict=True))
        by_class = voc_rankings(replace(dataset, samples=samples), counted)
        objects = sum(len(ranking.object_images) for ranking in by_class.values())
        results[name] = objects, PROTOCOLS["voc12"].score(by_class, weights).estimate() if by_class else None
    return results
