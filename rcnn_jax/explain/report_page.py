"""The page of curves and error analysis for a detector on a data set."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_jax.boxes import areas, clip, grow, sizes, squares
from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Detector, ScoredRegions, decide
from rcnn_jax.detector.runs import run_detector
from rcnn_jax.evaluation import diagnosis
from rcnn_jax.evaluation.precision import Curve, curves
from rcnn_jax.evaluation.recall import best_overlaps
from rcnn_jax.evaluation.report import Report, checked_for, report_on
from rcnn_jax.explain.pages import write_page
from rcnn_jax.images import load_image
from rcnn_jax.pictures import GREEN, RED, thumbnail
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


class _Outcome(NamedTuple):
    """What is kept of one image."""

    detections: Detections
    best_ious: np.ndarray
    """(len(_TOPS), objects)."""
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
) -> Report:
    """`evaluate`, and a page that says where the errors are. `similar` lists groups of similar classes."""
    check_replaceable(page)
    alike = diagnosis.similar_classes(dataset, similar)
    dataset = checked_for(detector, dataset, protocol, skip_unreadable)

    def follow(sample: Sample, scored: ScoredRegions) -> _Outcome:
        decisions = decide(scored, detector.recipe.detection)
        shown = decisions.detections(detector.classes, detector.threshold)
        fates = diagnosis.fates(sample, dataset.classes, scored.boxes, decisions, shown, detector.threshold)
        return _Outcome(
            decisions.detections(detector.classes).with_classes(dataset.classes),
            np.array([best_overlaps(sample, scored.boxes[:top]) for top in _TOPS]),
            [fate for fate, difficult in zip(fates, sample.difficult, strict=True) if not difficult],
        )

    run = run_detector(detector, [sample.file for sample in dataset], cache or Cache(), proposals, keep_regions=True)
    detections, overlaps, fates = zip(*map(follow, dataset, run.regions()), strict=True)
    report = report_on(detector, dataset, detections, protocol)
    by_class, best_ious, thresholds = curves(dataset, detections), np.hstack(overlaps), np.linspace(0.5, 1, 26)
    lost = Counter(fate for some in fates for fate in some)
    write_page(
        page,
        "report.html",
        report=report,
        detector=detector,
        curves=by_class,
        recall_by_number={f"IoU {t}": (np.log10(_TOPS) / 4, (best_ious >= t).mean(axis=1)) for t in (0.5, 0.7, 0.9)},
        recall_by_iou={
            name: (2 * thresholds - 1, (best_ious[_TOPS.index(top), :, None] >= thresholds).mean(axis=0))
            for name, top in (("all", 10_000), ("first 1,000", 1000), ("first 100", 100))
        },
        false_positives=_false_positives(dataset, detections, by_class, alike),
        fates=[
            (fate, reason, lost[fate])
            for fate, reason in diagnosis.FATES.items()
            if lost[fate] or fate != "unknown class"
        ],
        by_area=diagnosis.map_by_range(dataset, detections, areas, _AREAS),
        by_aspect=diagnosis.map_by_range(dataset, detections, _aspect_ratios, _ASPECTS),
    )
    return report


def _aspect_ratios(boxes: np.ndarray) -> np.ndarray:
    return sizes(boxes)[:, 0] / np.maximum(sizes(boxes)[:, 1], 1e-6)


def _false_positives(
    dataset: Dataset, detections: Sequence[Detections], by_class: dict[str, Curve], alike: np.ndarray
) -> dict[str, dict[str, Any]]:
    """By kind, those among each class's N best detections, where N is its number of objects."""
    cutoffs = {name: curve.scores[: curve.objects].min(initial=np.inf) for name, curve in by_class.items()}
    least = np.array([cutoffs.get(name, np.inf) for name in dataset.classes])
    cases: list[list[tuple[Detections, Sample]]] = [[] for _ in diagnosis.FALSE_KINDS]
    for sample, found in zip(dataset, detections, strict=True):
        kinds = diagnosis.false_kinds(found, sample, alike)
        for index in np.flatnonzero((kinds >= 0) & (found.scores >= least[found.labels])).tolist():
            cases[kinds[index]].append((found[index], sample))
    return {
        kind: {
            "count": len(some),
            "worst": [_close_up(*case) for case in sorted(some, key=lambda c: -c[0].scores[0])[:_WORST]],
        }
        for kind, some in zip(diagnosis.FALSE_KINDS, cases, strict=True)
    }


def _close_up(false: Detections, sample: Sample) -> tuple[str, np.ndarray]:
    around = clip(grow(squares(false.boxes), 1.8) + np.array([-8, -8, 8, 8], np.float32), sample.shape)
    x1, y1, x2, y2 = around[0].astype(int).tolist()
    boxes = np.vstack([false.boxes, sample.boxes]) - np.array([x1, y1, x1, y1], np.float32)
    picture = thumbnail(load_image(sample.path)[y1:y2, x1:x2], 260, boxes, [RED] + [GREEN] * len(sample.boxes))
    return f"{false.names[0]} {false.scores[0]:.2f} in {sample.path.name}", picture
