"""From an image to all its detections, with a model that is ready to run."""

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import jax
import numpy as np

from rcnn_jax.boxes import rescale
from rcnn_jax.detections import Detections
from rcnn_jax.detector.decisions import Decisions, ScoredRegions, decide
from rcnn_jax.detector.end_to_end import is_end_to_end, locate, locate_in_maps
from rcnn_jax.detector.tiles import with_tiles
from rcnn_jax.devices import on_cpu
from rcnn_jax.model import Prepared, Reader
from rcnn_jax.model.rpn import ProposalNetwork
from rcnn_jax.regions import Pool
from rcnn_jax.specification import DetectionSpec, TileSpec
from rcnn_jax.stream import fork_join

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finder:
    prepared: Prepared
    classes: tuple[str, ...]
    settings: DetectionSpec
    tiles: TileSpec
    _warned: set[str] = field(default_factory=set, repr=False, compare=False)

    def __call__(self, image: np.ndarray, boxes: np.ndarray | None, threads: int | None) -> Detections:
        """Given boxes are scored on the whole image. Otherwise, a large one is seen in tiles too."""
        if boxes is not None:
            return self.decided(score(self.prepared, image, boxes, threads))
        return self.with_tiles(image, self.in_view(image, threads), threads)

    def in_view(self, image: np.ndarray, threads: int | None = 1) -> Detections:
        """What shows in the image at the model's one size."""
        fast = self.prepared.fast
        if not is_end_to_end(fast, self.settings):
            return self.decided(score(self.prepared, image, None, threads))
        roi = cast(Pool, fast.roi)
        # A CPU runs the image layers apart, as it loads their small programs far sooner than one large one.
        function, given = (locate_in_maps, self.prepared.maps) if on_cpu() else (locate, roi.canvas.on_host)
        program = partial(function, fast, self.settings)
        located = self.prepared.run(self.settings, program, given(image), roi.frame(image.shape))
        decisions, fitted = jax.device_get(located), roi.canvas.fitted(image.shape)
        return self._shown(decisions._replace(final=rescale(decisions.final, fitted, image.shape)))

    def with_tiles(self, image: np.ndarray, whole: Detections, threads: int | None = None) -> Detections:
        settings = self.settings
        return with_tiles(image, whole, self.in_view, self.tiles, settings.threshold, settings.nms_iou, threads)

    def decided(self, scored: ScoredRegions) -> Detections:
        return self._shown(decide(scored, self.settings))

    def _shown(self, decisions: Decisions) -> Detections:
        """Say so if the last regions that a cap lets through hold more than a stray object: more may lie beyond."""
        model, per_class = self.prepared.model, self.settings.per_class
        shown = decisions.kept & (decisions.scores >= self.settings.threshold)
        ranks = {"detection.per_class": (np.nonzero(shown)[1], per_class)}
        if isinstance(model.proposer, ProposalNetwork):
            top = model.proposer.settings.top
            ranks = (ranks if per_class < top else {}) | {"rpn.top": (_first_proposals(decisions)[shown], top)}
        for name, (found, cap) in ranks.items():
            if len(found) > cap / 10 and np.mean(found >= 0.9 * cap) > 0.02 and name not in self._warned:
                self._warned.add(name)
                log.warning(f"An image may hold more objects than {name} ({cap}) lets through; raise it.")
        return decisions.detections(self.classes)


def _first_proposals(decisions: Decisions) -> np.ndarray:
    """For each kept box, the first among its own proposal and its duplicates'. A later one may well score higher."""
    first, (labels, places) = decisions.regions.copy(), np.nonzero(decisions.suppressor >= 0)
    np.minimum.at(first, (labels, decisions.suppressor[labels, places]), decisions.regions[labels, places])
    return first


def score(prepared: Prepared, image: np.ndarray, boxes: np.ndarray | None, threads: int | None) -> ScoredRegions:
    """Every box's score and regression for every class. Without boxes, a search runs beside the image layers."""
    if boxes is None and (search := prepared.model.search):
        stages = partial(prepared.maps, image), lambda: search(image, threads).boxes
        with fork_join(threads and min(threads, 2)) as fork:
            maps, proposals = fork(lambda stage: stage(), stages)
    else:
        maps = prepared.maps(image)
        proposals = prepared.learned_proposals(maps, image.shape) if boxes is None else boxes
    return score_regions(prepared, prepared.reader(maps, image.shape), image.shape, proposals)


def score_regions(prepared: Prepared, read: Reader, shape: tuple[int, ...], boxes: np.ndarray) -> ScoredRegions:
    """`score`, for an image whose shared work is done."""
    return ScoredRegions(shape, boxes, *prepared.outputs(read, boxes, prepared.model.heads))
