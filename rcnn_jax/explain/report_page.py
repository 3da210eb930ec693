"""The page of curves and error analysis for a detector on a data set."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_jax.boxes import areas, sizes
from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Detector, ScoredRegions, decide
from rcnn_jax.detector.model import Threshold
from rcnn_jax.detector.runs import run_detector
from rcnn_jax.detector.tiles import tile_sides
from rcnn_jax.evaluation import diagnosis
from rcnn_jax.evaluation.precision import Curve
from rcnn_jax.evaluation.recall import best_overlaps
from rcnn_jax.evaluation.report import Report, checked_for, score_detections, with_trained_on
from rcnn_jax.explain.mistakes import Mistakes, close_ups
from rcnn_jax.explain.pages import write_page
from rcnn_jax.proposals.sources import GivenProposals
from rcnn_jax.recipe import Protocol
from rcnn_jax.storage import Cache, check_replaceable

_TOPS = np.unique(np.geomspace(1, 10_000, 25).round().astype(int)).tolist()
_AREAS = {
    "under 32²": (0, 32**2),
    "32² to 64²": (32**2, 64**2),
    "64² to 128²": (64**2, 128**2),
    "128² to 256²": (128**2, 256**2),
    "over 256²": (256**2, np.inf),
}
_ASPECTS = {
    "under 1:2": (0, 1 / 2),
    "1:2 to 4:5": (1 / 2, 4 / 5),
    "about square": (4 / 5, 5 / 4),
    "5:4 to 2:1": (5 / 4, 2),
    "over 2:1": (2, np.inf),
}
_WORST = 6
_PICTURES = 500  # with many classes each shows fewer, to keep the page to some megabytes


class _Outcome(NamedTuple):
    """What is kept of one image."""

    detections: Detections
    best_ious: np.ndarray
    """(len(_TOPS) + 1, objects): with each number of proposals, and with all."""
    fates: list[str]


def write_report(
    page: Path,
    detector: Detector,
    dataset: Dataset,
    protocol: Protocol = "voc07",
    similar: Sequence[Sequence[str]] = (),
    proposals: GivenProposals | None = None,
    skip_unreadable: bool = False,
    cache: Cache | None = None,
    threshold: Threshold = "default",
    max_detections: int | None = None,
) -> Report:
    """`evaluate`, and a page that says where the errors are. `similar` lists groups of similar classes."""
    check_replaceable(page)
    alike, asked = diagnosis.similar_classes(dataset, similar), detector.least_score(threshold)
    least = -np.inf if asked is None else asked
    dataset = checked_for(detector, dataset, protocol, max_detections, skip_unreadable)

    def follow(sample: Sample, scored: ScoredRegions, found: Detections) -> _Outcome:
        decisions = decide(scored, detector.recipe.detection)
        fates = diagnosis.fates(sample, dataset.classes, scored, decisions, found.above(least), least)
        return _Outcome(
            found.with_classes(dataset.classes),
            np.array([best_overlaps(sample, scored.boxes[:top]) for top in (*_TOPS, None)]),
            [fate.stage for fate in fates],
        )

    run = run_detector(detector, [sample.file for sample in dataset], cache or Cache(), proposals, keep_regions=True)
    detections, overlaps, fates = zip(*map(follow, dataset, run.regions(), run.detections()), strict=True)
    report = score_detections(dataset, detections, protocol, threshold=asked, max_detections=max_detections)
    report, mistakes = with_trained_on(report, detector, dataset), Mistakes(dataset, detections, fates, least, alike)
    write_page(
        page,
        "report.html",
        report=report,
        detector=detector,
        threshold=least,
        given=proposals is not None,
        large=sum(proposals is None and bool(tile_sides(sample.shape, detector.recipe.tiles)) for sample in dataset),
        unlabelled=[name for name in detector.classes if name not in dataset.classes],
        **_by_class(report, mistakes),
        **_proposal_recall(np.hstack(overlaps)),
        false_counts=mistakes.false_counts(report.curves),
        fates=_fate_counts(dataset, fates),
        by_area=diagnosis.map_by_range(dataset, detections, areas, _AREAS),
        by_aspect=diagnosis.map_by_range(dataset, detections, _aspect_ratios, _ASPECTS),
    )
    return report


def _by_class(report: Report, mistakes: Mistakes) -> dict[str, Any]:
    """The classes by falling AP, with their curves; and the galleries of each class, and of each kind of error."""
    names = sorted(report.confusion.classes, key=lambda name: -report.ap.get(name, -1))
    labels = [mistakes.dataset.classes.index(name) for name in names]
    most = min(max(_PICTURES // (2 * len(names)), 1), _WORST)
    cases = {("kind", kind): mistakes.worst_false("kind", n, _WORST) for n, kind in enumerate(diagnosis.FALSE_KINDS)}
    for name, label in zip(names, labels, strict=True):
        cases["false", name] = mistakes.worst_false("label", label, most)
        cases["missed", name] = mistakes.worst_misses(label, most)
    return {
        "classes": names,
        "curves": {name: _from_recall_0(curve) for name, curve in report.curves.items()},
        "galleries": dict(zip(cases, close_ups(list(cases.values())), strict=True)),
    }


def _from_recall_0(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Recalls and precisions, with the first detection's precision carried back to the axis."""
    return np.append(np.zeros_like(curve.recall[:1]), curve.recall), np.append(curve.precision[:1], curve.precision)


def _proposal_recall(best_ious: np.ndarray) -> dict[str, Any]:
    """The lines of the two charts, with both axes in 0..1."""
    ious, rows = np.linspace(0.5, 1, 26), {"all": -1, "first 1,000": _TOPS.index(1000), "first 100": _TOPS.index(100)}
    return {
        "recall_by_number": {
            f"IoU {least}": (np.log10(_TOPS) / 4, (best_ious[:-1] >= least).mean(axis=1)) for least in (0.5, 0.7, 0.9)
        },
        "recall_by_iou": {
            name: (2 * ious - 1, (best_ious[row, :, None] >= ious).mean(axis=0)) for name, row in rows.items()
        },
    }


def _fate_counts(dataset: Dataset, fates: Sequence[Sequence[str]]) -> list[tuple[str, str, int]]:
    pairs = zip(dataset, fates, strict=True)
    lost = Counter(fate for sample, some in pairs for fate in compress(some, ~sample.difficult))
    rare = "unknown class", "tiles"
    return [(fate, why, lost[fate]) for fate, why in diagnosis.FATES.items() if lost[fate] or fate not in rare]


def _aspect_ratios(boxes: np.ndarray) -> np.ndarray:
    return sizes(boxes)[:, 0] / np.maximum(sizes(boxes)[:, 1], 1e-6)
