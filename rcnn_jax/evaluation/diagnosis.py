"""Why a detector was wrong: kinds of false positive (Hoiem et al., 2012), and the stage that lost each object."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Decisions, ScoredRegions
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
    "regression": "a proposal scores well, but regression or voting moves it off the object",
    "NMS": "a good box is suppressed, or is counted for a neighbouring object",
    "tiles": "it is found in the whole image, and lost when the tiles' detections are merged in",
}

_VOC_GROUPS = (
    ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    ("bird", "cat", "cow", "dog", "horse", "person", "sheep"),
    ("chair", "diningtable", "sofa"),
)


class Fate(NamedTuple):
    """What became of an object, and the evidence if it was lost."""

    stage: str
    """A key of `FATES`."""
    proposal: int | None = None
    """The proposal that came nearest to finding it."""
    place: int | None = None
    """That proposal's position in its class's `Decisions`, if it scored well."""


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
    scored: ScoredRegions,
    decisions: Decisions,
    shown: Detections,
    threshold: float,
) -> list[Fate]:
    """Each object's fate. `classes` are the sample's.

    `shown` is what the detector returns at the threshold, with its tiles. The stages are those of the whole image.
    """
    easy = replace(sample, difficult=np.zeros_like(sample.difficult))
    views = shown, decisions.detections(shown.classes, threshold)
    found, found_whole = (match(view.with_classes(classes), easy)[1] for view in views)
    confident = peak_scores(scored, decisions) >= threshold

    def fate(index: int) -> Fate:
        name = classes[sample.labels[index]]
        if index in found or name not in shown.classes:
            return Fate("found" if index in found else "unknown class")
        if index in found_whole:
            return Fate("tiles")
        label = shown.classes.index(name)
        return _loss(sample.boxes[[index]], label, scored, decisions, confident[label])

    return [fate(index) for index in range(len(sample.boxes))]


def peak_scores(scored: ScoredRegions, decisions: Decisions) -> np.ndarray:
    """`(classes, M)`: the higher of each region's scores before and after NMS, as a user's own NMS changes them."""
    return np.maximum(np.take_along_axis(scored.scores.T, decisions.regions, axis=1), decisions.scores)


def _loss(box: np.ndarray, label: int, scored: ScoredRegions, decisions: Decisions, confident: np.ndarray) -> Fate:
    """An object is lost by the last stage that was given a good box for it."""
    overlaps, regions = iou(box, scored.boxes)[0], decisions.regions[label]
    regressed, final = (iou(box, boxes[label])[0] >= 0.5 for boxes in (decisions.regressed, decisions.final))
    for stage, is_good in (("NMS", final), ("regression", regressed | (overlaps[regions] >= 0.5))):
        if places := np.flatnonzero(confident & is_good).tolist():
            return Fate(stage, int(regions[places[0]]), places[0])
    if (overlaps >= 0.5).any():
        return Fate("scores", int(np.where(overlaps >= 0.5, scored.scores[:, label], -np.inf).argmax()))
    return Fate("proposals", int(overlaps.argmax()) if overlaps.any() else None)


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
