"""Making a report: scoring a detector, or any detector's output, on a data set."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.datasets.verify import verified
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.confusion import Confusion, image_row, pair_up
from rcnn_jax.evaluation.intervals import image_weights
from rcnn_jax.evaluation.matching import Outcome, beyond_cap
from rcnn_jax.evaluation.precision import Judged, rankings
from rcnn_jax.evaluation.protocols import PROTOCOLS
from rcnn_jax.evaluation.summary import Cap, Report
from rcnn_jax.proposals.sources import GivenProposals
from rcnn_jax.recipe import Protocol
from rcnn_jax.storage import Cache

if TYPE_CHECKING:
    from rcnn_jax.detector import Detector
    from rcnn_jax.detector.model import Threshold


def evaluate(
    detector: "Detector",
    dataset: Dataset,
    protocol: Protocol = "voc07",
    *,
    threshold: "Threshold" = "default",
    max_detections: int | None = None,
    proposals: GivenProposals | None = None,
    cache: Cache | None = None,
    skip_unreadable: bool = False,
) -> Report:
    """Run the detector on every labelled image, and score it. Classes are matched by name.

    Precision, recall and the confusion matrix count the scores that reach `threshold`, by default the model's.
    AP counts all scores, but only `max_detections` of a class in an image: by default 100 for COCO, and all for VOC.
    """
    from rcnn_jax.detector.runs import run_detector

    least = detector.least_score(threshold)
    dataset = checked_for(detector, dataset, protocol, max_detections, skip_unreadable)
    run = run_detector(detector, [sample.file for sample in dataset], cache or Cache(), proposals)
    report = score_detections(dataset, run.detections(), protocol, threshold=least, max_detections=max_detections)
    return with_trained_on(report, detector, dataset)


def with_trained_on(report: Report, detector: "Detector", dataset: Dataset) -> Report:
    return replace(report, trained_on=detector.count_trained_on(sample.path for sample in dataset))


def checked_for(
    detector: "Detector", dataset: Dataset, protocol: Protocol, max_detections: int | None, skip_unreadable: bool
) -> Dataset:
    """Refuse, before the long work, what could not be scored after it."""
    _check(dataset, protocol, max_detections)
    if not set(detector.classes) & set(dataset.classes):
        raise InputError(f"none of the model's classes ({', '.join(detector.classes)}) is in the data; see --model")
    return verified(dataset, skip_unreadable)


def score_detections(
    dataset: Dataset,
    detections: Iterable[Detections],
    protocol: Protocol = "voc07",
    *,
    threshold: float | None = None,
    max_detections: int | None = None,
) -> Report:
    """Score any detector's output: one `Detections` for each sample. The options are those of `evaluate`."""
    _check(dataset, protocol, max_detections, threshold)
    rules, judged, pairs = PROTOCOLS[protocol], [], []
    cap = Cap(max_detections or rules.cap)
    for sample, found in zip(dataset, detections, strict=True):
        found = found.with_classes(dataset.classes)
        outcomes, cap = _capped(found, rules.outcomes(found, sample), cap)
        judged.append(Judged.of(found, outcomes))
        pairs.append(pair_up(found.above(threshold), sample))
    by_class = rankings(dataset, judged, rules.tie_order(dataset))
    scores = rules.score(by_class, image_weights(dataset))
    return Report(
        protocol,
        dataset.split,
        ap=dict(zip(by_class, scores.aps.mean(axis=1).tolist(), strict=True)),
        ap_by_iou=dict(zip(by_class, scores.aps.tolist(), strict=True)),
        by_image=list(map(image_row, dataset, pairs)),
        cap=cap,
        confusion=Confusion.of(pairs, dataset.classes, threshold),
        curves={name: ranking.curve() for name, ranking in by_class.items()},
        estimate=scores.estimate(),
        extra_estimates={name: scores.estimate(level) for name, level in rules.extras},
    )


def _capped(found: Detections, outcomes: np.ndarray, cap: Cap) -> tuple[np.ndarray, Cap]:
    """The outcomes with those beyond the cap ignored, and the cap with them counted.

    A detection's outcome depends only on better ones, so this equals dropping them before the matching.
    """
    if cap.most is None or len(found) <= cap.most:
        return outcomes, cap
    beyond = beyond_cap(found, cap.most)
    dropped, true = int(beyond.sum()), int((outcomes[0, beyond] == Outcome.TRUE).sum())
    kept = np.where(beyond, np.int8(Outcome.IGNORED), outcomes)
    return kept, Cap(cap.most, cap.dropped + dropped, cap.dropped_true + true)


def _check(dataset: Dataset, protocol: str, max_detections: int | None, threshold: float | None = None) -> None:
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    if max_detections is not None and not (isinstance(max_detections, int | np.integer) and max_detections > 0):
        raise InputError(f"max_detections must be a whole number, 1 or more; got {max_detections!r}")
    if threshold is not None and math.isnan(threshold):
        raise InputError("threshold must be a number; got nan")
    if all(sample.difficult.all() for sample in dataset):
        raise InputError(f"no labelled objects to score against in the split: {dataset.split or 'all'}")
