"""From regions' scores to detections: the best of each class, regression, NMS and voting."""

from typing import NamedTuple

import numpy as np

from rcnn_jax.boxes import Boxes, clip, decode
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError
from rcnn_jax.own_code import OwnCode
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
    """The position, within the class, of the box that NMS kept in its place: its own if it was kept, and
    -1 if there is no such box, as after a user's NMS."""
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
    if settings.nms and scores.size:
        scores = np.stack([_rescored(settings.nms, *of_class) for of_class in zip(regressed, scores, strict=True)])
        suppressor = np.where(scores > -np.inf, np.arange(scores.shape[1]), -1)
    else:
        suppressor = np.stack([suppressors(boxes, settings.nms_iou) for boxes in regressed])
    decisions = Decisions(regions, scores, regressed, suppressor, regressed.copy())
    if settings.voting_iou is None:
        return decisions
    for label, boxes in enumerate(regressed):
        kept, before = np.flatnonzero(decisions.kept[label]), scored.scores[regions[label], label].astype(float)
        voters = (iou(boxes[kept], boxes) >= settings.voting_iou) | (kept[:, None] == np.arange(len(boxes)))
        decisions.final[label, kept] = vote(boxes, before, kept, voters, settings.vote_temperature)
    return decisions


def vote(boxes: Boxes, scores: Boxes, kept: Boxes, voters: Boxes, temperature: float) -> Boxes:
    """Each kept box as the mean of its `voters`, weighted by their scores (Gidaris & Komodakis, 2015)."""
    weights = voters * boxes.__array_namespace__().exp((scores - scores[kept, None]).clip(max=0) / temperature)
    # Not a matrix product, which an accelerator would round to a pixel or more.
    return (weights[:, None] * boxes.T).sum(axis=2) / weights.sum(axis=1, keepdims=True)


def _rescored(nms: OwnCode, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    new = np.asarray(nms(boxes.copy(), scores.copy()))
    if new.shape != scores.shape or new.dtype.kind != "f" or np.isnan(new).any():
        raise InputError(f"{nms} must give a new score for each of the {len(scores)} boxes, with -inf to remove one")
    return new.astype(np.float32)
