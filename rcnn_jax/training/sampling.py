"""The regions that fine-tuning sees, and what it is to learn of each (R-CNN, section 2.3)."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from rcnn_jax.boxes import TYPICAL_DELTAS, decode, encode, mirror
from rcnn_jax.datasets import Sample
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import SamplingSettings
from rcnn_jax.training.batches import Examples, join_rows, shuffled, take_rows
from rcnn_jax.training.corpus import Corpus, CorpusView
from rcnn_kernels.overlap import coverage, iou

_NEAR_IOU = 0.1
_KEPT_IMAGES, _KEPT_BYTES = 200, 400e6


class Targets(NamedTuple):
    """Of each region, by the object that it overlaps most."""

    labels: Any
    """That object's class, counted from 1; or 0 if the image has none."""
    overlaps: Any
    deltas: Any
    """What would move the region onto it."""


def targets_of(boxes: np.ndarray, sample: Sample) -> Targets:
    if not len(sample.boxes):
        return Targets(np.zeros(len(boxes), np.int32), np.zeros(len(boxes), np.float32), np.zeros_like(boxes))
    overlaps = iou(boxes, sample.boxes)
    best = overlaps.argmax(axis=1)
    return Targets(sample.labels[best] + 1, overlaps.max(axis=1).astype(np.float32), encode(boxes, sample.boxes[best]))


def label_regions(boxes: np.ndarray, sample: Sample, foreground_iou: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each box's label, 0 for background; and the indices of foreground, near background and all background."""
    nearest, overlaps, _ = targets_of(boxes, sample)
    labels = np.where((overlaps >= foreground_iou) & (overlaps > 0), nearest, 0).astype(np.int32)
    background = (labels == 0) & (coverage(boxes, sample.crowds) < 0.5).all(axis=1)
    return labels, [np.flatnonzero(kind) for kind in (labels > 0, background & (overlaps >= _NEAR_IOU), background)]


def quotas(count: int, settings: SamplingSettings) -> list[int]:
    """How many of `count` regions are of each kind: 32, 0 and 96 of the paper's 128."""
    foreground = round(count * settings.foreground_share)
    near = min(round(count * settings.near_share), count - foreground)
    return [foreground, near, count - foreground - near]


class Candidates(NamedTuple):
    """Regions of one image to draw from."""

    boxes: np.ndarray
    kinds: list[np.ndarray]
    """As `label_regions` gives them."""

    @staticmethod
    def of(boxes: np.ndarray, sample: Sample, settings: SamplingSettings) -> "Candidates":
        return Candidates(boxes, label_regions(boxes, sample, settings.foreground_iou)[1])


def with_objects(
    sample: Sample, proposals: Candidates, settings: SamplingSettings, generator: np.random.Generator
) -> Candidates:
    """The objects, their jittered copies, and then the proposals."""
    copies = sample.boxes.repeat(settings.jitter, axis=0)
    jittered = decode(copies, generator.standard_normal(copies.shape, np.float32) * TYPICAL_DELTAS)
    added = np.concatenate([sample.boxes, jittered])
    if not len(added) + len(proposals.boxes):
        added = np.array([[0, 0, *sample.shape[::-1]]], np.float32)
    pairs = zip(Candidates.of(added, sample, settings).kinds, proposals.kinds, strict=True)
    return Candidates(np.vstack([added, proposals.boxes]), [np.append(own, len(added) + rest) for own, rest in pairs])


def draw_regions(
    sample: Sample, proposals: Candidates, settings: SamplingSettings, counts: list[int], generator: np.random.Generator
) -> np.ndarray:
    """So many boxes of each kind from one image; or as many in all, as the user's sampler chooses."""
    boxes, kinds = with_objects(sample, proposals, settings, generator)
    if settings.function:
        chosen = np.asarray(settings.function(targets_of(boxes, sample).overlaps, sum(counts), generator))
        if chosen.shape != (sum(counts),) or chosen.dtype.kind not in "iu":
            raise InputError(f"{settings.function} must give {sum(counts)} indices; got {chosen.dtype} {chosen.shape}")
        return boxes[chosen]
    # An image that lacks a kind, as one without objects does, gives background instead.
    pools = [next(pool for pool in (kind, kinds[-1], np.arange(len(boxes))) if len(pool)) for kind in kinds]
    return boxes[np.concatenate([np.resize(generator.permutation(p), n) for p, n in zip(pools, counts, strict=True)])]


def _labelled_proposals(corpus: Corpus, settings: SamplingSettings, image: int) -> Candidates:
    return Candidates.of(corpus.proposals(image), corpus.dataset[image], settings)


class Sampler:
    """Makes block `index` from the seed alone, so that a resumed run sees what an unbroken one would."""

    def __init__(self, view: CorpusView, settings: SamplingSettings, seed: int) -> None:
        self.view, self.corpus, self.settings, self.seed = view, view.corpus, settings, seed
        # In a crowded image, labelling the proposals takes several times as long as a step.
        self.proposals = lru_cache(_KEPT_IMAGES)(partial(_labelled_proposals, view.corpus, settings))

    def draw(
        self, image: int, mirrored: bool, counts: list[int], generator: np.random.Generator
    ) -> tuple[np.ndarray, Targets]:
        """So many boxes of each kind from one image, and their targets."""
        sample = self.corpus.dataset[image]
        boxes = draw_regions(sample, self.proposals(image), self.settings, counts, generator)
        targets = targets_of(boxes, sample)
        if mirrored:
            targets.deltas[:, 0] *= -1
        return mirror(boxes, sample.shape[1]) if mirrored else boxes, targets

    def candidates(self, image: int, generator: np.random.Generator) -> Candidates:
        return with_objects(self.corpus.dataset[image], self.proposals(image), self.settings, generator)

    def is_mirrored(self, image: int, epoch: int) -> bool:
        return self.settings.mirror and (epoch + image) % 2 == 1


class RegionSampler(Sampler):
    """Its examples are regions, already warped or pooled. They serve when no image layer is to move."""

    def __init__(self, view: CorpusView, settings: SamplingSettings, seed: int) -> None:
        super().__init__(view, settings, seed)
        self.block_size = settings.per_image * math.ceil(256 / settings.per_image) if settings.per_image else 128
        # Making an image's maps ready takes longer than a step does, so a small data set's stay in memory.
        model, readers = view.prepared.model, len(self.corpus) * (1 + settings.mirror)
        is_small = model.image_layers and readers * 4 * math.prod(model.maps_shape((3, 4))) <= _KEPT_BYTES
        self.reader = lru_cache(readers if is_small else 0)(view.reader)
        if settings.per_image is None:
            kinds = (self.candidates(index, np.random.default_rng(seed)).kinds for index in range(len(self.corpus)))
            self.counts = np.array([list(map(len, some)) for some in kinds])
            if not self.counts.sum(axis=0)[np.array(quotas(self.block_size, settings)) > 0].all():
                raise InputError("the training images have no background regions to learn from; use more proposals")

    @property
    def examples(self) -> Examples:
        return Examples(self.block, self.block_size)

    def block(self, index: int) -> tuple[np.ndarray, Targets]:
        generator, drawn = np.random.default_rng([self.seed, index, 1]), []
        for image, mirrored, counts in self._visits(index, generator):
            boxes, targets = self.draw(image, mirrored, counts, generator)
            drawn.append((np.asarray(self.reader(image, mirrored)(boxes)), targets))
        regions, targets = join_rows(drawn)
        # Spread the foreground evenly, so that a batch smaller than a block has its share too.
        position, is_foreground = np.empty(len(regions)), targets.overlaps >= self.settings.foreground_iou
        for kind in (is_foreground, ~is_foreground):
            position[kind] = (generator.permutation(kind.sum()) + 0.5) / max(kind.sum(), 1)
        return take_rows((regions, targets), np.argsort(position))

    def _visits(self, index: int, generator: np.random.Generator) -> list[tuple[int, bool, list[int]]]:
        """Which images the block draws from, whether mirrored, and how many regions of each kind."""
        settings, images = self.settings, len(self.corpus)
        if settings.per_image is None:
            wanted = zip(quotas(self.block_size, settings), self.counts.T, strict=True)
            draws = np.stack(
                [generator.multinomial(quota, counts / max(counts.sum(), 1)) for quota, counts in wanted], 1
            )
            chosen = np.flatnonzero(draws.any(axis=1)).tolist()
            return [(image, settings.mirror and bool(generator.integers(2)), draws[image].tolist()) for image in chosen]
        per_block, visits = self.block_size // settings.per_image, []
        for visit in range(index * per_block, (index + 1) * per_block):
            epoch, place = divmod(visit, images)
            image = int(shuffled(images, self.seed, epoch)[place])
            visits.append((image, self.is_mirrored(image, epoch), quotas(settings.per_image, settings)))
        return visits
