"""One image through the detector, with every intermediate result kept."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcnn_jax.detections import Detections
from rcnn_jax.detector import Decisions, Detector, ScoredRegions, decide
from rcnn_jax.detector.finding import score_regions
from rcnn_jax.images import ImageLike, as_image


@dataclass(frozen=True)
class Trace:
    scored: ScoredRegions
    decisions: Decisions
    detections: Detections
    """Exactly what calling the detector returns."""
    seconds: dict[str, float]
    """By stage, after compilation."""


def trace(detector: Detector, image: ImageLike) -> Trace:
    pixels, prepared, seconds = as_image(image), detector.prepared(), {}

    def timed(stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        seconds[stage] = time.perf_counter() - start
        return result

    # One batch of each size is enough to compile everything.
    detector(pixels, boxes=np.resize(detector.propose(pixels).boxes, (sum(prepared.batch_sizes), 4)))
    boxes = timed("Selective Search", detector.propose, pixels).boxes
    read = timed("work on the whole image", lambda: prepared.reader(prepared.maps(pixels), pixels.shape))
    scored = timed("features and scores of each region", score_regions, prepared, read, pixels.shape, boxes)
    decisions = timed("regression and NMS", decide, scored, detector.recipe.detection)
    return Trace(scored, decisions, decisions.detections(detector.classes, detector.threshold), seconds)
