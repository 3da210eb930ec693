"""From regions' scores to detections: the best of each class, regression, NMS and voting."""

from typing import NamedTuple

import numpy as np

from rcnn_jax.boxes import clip, decode
from rcnn_jax.detections import Detections
from rcnn_jax.specification import DetectionSpec
from rcnn_kernels.overlap import iou, suppressors


class ScoredRegions(NamedTuple):
    shape: tuple[int, ...]
    """The shape of the image."""
    boxes: np.ndarray
    """(N, 4): the proposals."""
    scores: np.ndarray
    """(N, classes)."""
    deltas: np.ndarray
    """(N, classes, 4): each class's regression of each box."""


class Decisions(NamedTuple):
    """What became of each class's best regions. Arrays are `(classes, M, ...)`, best first."""

    regions: np.ndarray
    """Indices of the proposals."""
    scores: np.ndarray
    regressed: np.ndarray
    """Their boxes, moved by the regressor and clipped to the image."""
    suppressor: np.ndarray
    """The position, within the class, of the box that NMS kept in its place; its own if it was kept."""
    final: np.ndarray
    """`regressed`, with the kept boxes moved by voting."""

    @property
    def kept(self) -> np.ndarray:
        return self.suppressor == np.arange(self.suppressor.shape[1])

    def detections(self, classes: tuple[str, ...], threshold: float | None = None) -> Detections:
        shown = self.kept if threshold is None else self.kept & (self.scores >= threshold)
        found = Detections(self.final[shown], self.scores[shown], np.nonzero(shown)[0].astype(np.int32), classes)
        return found[np.argsort(-found.scores, kind="stable")]


def decide(scored: ScoredRegions, settings: DetectionSpec) -> Decisions:
    """Take each class's best regions, move them by its regressor, suppress duplicates, and vote."""
    regions = np.argsort(-scored.scores.T, axis=1, kind="stable")[:, : settings.per_class]
    labels = np.arange(len(regions))[:, None]
    scores = scored.scores[regions, labels]
    regressed = clip(decode(scored.boxes[regions], scored.deltas[regions, labels]), scored.shape)
    suppressor = np.stack([suppressors(boxes, settings.nms_iou) for boxes in regressed])
    decisions = Decisions(regions, scores, regressed, suppressor, regressed.copy())
    if settings.voting_iou is not None:
        for label, kept in enumerate(decisions.kept):
            decisions.final[label, kept] = vote(
                regressed[label], scores[label], kept, settings.voting_iou, settings.vote_temperature
            )
    return decisions


def vote(boxes: np.ndarray, scores: np.ndarray, kept: np.ndarray, min_iou: float, temperature: float) -> np.ndarray:
    """Each kept box as the mean of itself and those that overlap it, weighted by score (Gidaris & Komodakis, 2015)."""
    voters = (iou(boxes[kept], boxes) >= min_iou) | np.eye(len(boxes), dtype=bool)[kept]
    weights = voters * np.exp(np.minimum(scores - scores[kept, None], 0) / temperature, dtype=float)
    return weights @ boxes / weights.sum(axis=1, keepdims=True)
