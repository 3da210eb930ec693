"""A detector's score on a data set."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.datasets.verify import verified
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError, optional_module
from rcnn_jax.evaluation.coco import coco_precisions
from rcnn_jax.evaluation.precision import area_ap, curves, eleven_point_ap
from rcnn_jax.proposals.sources import GivenProposals
from rcnn_jax.recipe import Protocol
from rcnn_jax.storage import Cache

if TYPE_CHECKING:
    from rcnn_jax.detector import Detector

_DESCRIPTIONS = {"voc07": "11-point AP at IoU 0.5", "voc12": "area AP at IoU 0.5", "coco": "AP over IoU 0.5 to 0.95"}


@dataclass(frozen=True)
class Report:
    protocol: Protocol
    split: str | None
    images: int
    ap: dict[str, float]
    """In 0..1, for each class that has objects."""
    trained_on: int = 0
    """How many of the images the model was trained on."""
    extras: dict[str, float] = field(default_factory=dict)
    """COCO's `ap50` and `ap75`."""

    @property
    def map(self) -> float:
        return float(np.mean(list(self.ap.values())))

    def as_json(self) -> dict[str, Any]:
        about = {"protocol": self.protocol, "split": self.split, "images": self.images, "trained_on": self.trained_on}
        return about | {"map": self.map, **self.extras, "ap": self.ap}

    @property
    def heading(self) -> str:
        return (
            f"{self.protocol} ({_DESCRIPTIONS[self.protocol]}) on {self.images:,} images, split: {self.split or 'all'}"
        )

    def __str__(self) -> str:
        figures = [*self.ap.items(), ("mAP", self.map), *((name.upper(), ap) for name, ap in self.extras.items())]
        width = max(len(name) for name, _ in figures)
        lines = [self.heading, *(f"{name:<{width}}  {value:.3f}" for name, value in figures)]
        if self.trained_on:
            lines.append(f"The model was trained on {self.trained_on:,} of these images, so the figures flatter it.")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def evaluate(
    detector: "Detector",
    dataset: Dataset,
    protocol: Protocol = "voc07",
    *,
    proposals: GivenProposals | None = None,
    cache: Cache | None = None,
    skip_unreadable: bool = False,
) -> Report:
    """Run the detector on every labelled image, and score it. Classes are matched by name."""
    from rcnn_jax.detector.runs import run_detector

    dataset = checked_for(detector, dataset, protocol, skip_unreadable)
    run = run_detector(detector, [sample.file for sample in dataset], cache or Cache(), proposals)
    return report_on(detector, dataset, run.detections(), protocol)


def report_on(detector: "Detector", dataset: Dataset, detections: Iterable[Detections], protocol: Protocol) -> Report:
    """`score_detections`, with how many of the images the detector was trained on."""
    report = score_detections(dataset, detections, protocol)
    return replace(report, trained_on=detector.count_trained_on(sample.path for sample in dataset))


def checked_for(detector: "Detector", dataset: Dataset, protocol: Protocol, skip_unreadable: bool) -> Dataset:
    """Refuse, before the long work, what could not be scored after it."""
    _check(dataset, protocol)
    if not set(detector.classes) & set(dataset.classes):
        raise InputError(f"none of the model's classes ({', '.join(detector.classes)}) is in the data; see --model")
    return verified(dataset, skip_unreadable)


def score_detections(dataset: Dataset, detections: Iterable[Detections], protocol: Protocol = "voc07") -> Report:
    """Score any detector's output: one `Detections` for each sample."""
    _check(dataset, protocol)
    if protocol == "coco":
        by_iou = coco_precisions(dataset, detections)
        ap50, _, _, _, _, ap75, *_ = np.mean(list(by_iou.values()), axis=0).tolist()
        ap = {name: float(values.mean()) for name, values in by_iou.items()}
        return Report(protocol, dataset.split, len(dataset), ap, extras={"ap50": ap50, "ap75": ap75})
    average = eleven_point_ap if protocol == "voc07" else area_ap
    return Report(
        protocol, dataset.split, len(dataset), {name: average(c) for name, c in curves(dataset, detections).items()}
    )


def _check(dataset: Dataset, protocol: str) -> None:
    if protocol not in get_args(Protocol):
        raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(get_args(Protocol))}")
    if protocol == "coco":
        optional_module("pycocotools", "the COCO protocol")
    if all(sample.difficult.all() for sample in dataset):
        raise InputError(f"no labelled objects to score against in the split: {dataset.split or 'all'}")
