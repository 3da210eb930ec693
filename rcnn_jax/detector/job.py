"""Detection over many image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from rcnn_jax.datasets import ImageFile
from rcnn_jax.detections import Detections
from rcnn_jax.detector.model import Detector
from rcnn_jax.jobs import Results, Workers, run_job
from rcnn_jax.proposals.sources import GivenProposals
from rcnn_jax.storage import Arrays, Cache, digest


@dataclass(frozen=True)
class DetectionJob:
    detector: Detector
    origin: tuple[str, str | None] | None = None
    """The model and base weights to load it from, on a cluster's workers."""
    stage: ClassVar[str] = "detections"

    @property
    def bytes_each(self) -> int:
        return 4096 + 1000 * len(self.detector.classes)

    def key(self, image_hash: str, boxes: np.ndarray | None) -> str:
        return digest(image_hash, self.detector.fingerprint, boxes)

    def compute(self, image: np.ndarray, boxes: np.ndarray | None, threads: int | None) -> Arrays:
        found = self.detector.detections(self.detector.score(image, boxes, threads), threshold=None)
        return {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_job, (self.origin, self.detector.fingerprint)


@dataclass(frozen=True)
class FileDetections:
    """Iterates, any number of times, over each readable image and its detections."""

    results: Results
    classes: tuple[str, ...]
    threshold: float | None = None

    def __iter__(self) -> Iterator[tuple[ImageFile, Detections]]:
        for file, arrays in self.results:
            found = Detections(arrays["boxes"], arrays["scores"], arrays["labels"], self.classes)
            yield file, found if self.threshold is None else found[found.scores >= self.threshold]


def detect_files(
    job: DetectionJob,
    files: Sequence[ImageFile],
    cache: Cache,
    threshold: float | None = None,
    proposals: GivenProposals | None = None,
    workers: Workers | None = None,
    collect_only: bool = False,
) -> FileDetections:
    boxes_for = partial(job.detector.boxes_for, given=proposals)
    return FileDetections(run_job(job, files, cache, workers, boxes_for, collect_only), job.detector.classes, threshold)


@cache
def _load_job(origin: tuple[str, str | None], fingerprint: str) -> DetectionJob:
    """Once in each worker. The fingerprint keeps a retrained model from being taken for the old."""
    return DetectionJob(Detector.load(*origin), origin)
