"""The regions that fine-tuning sees (R-CNN, section 2.3)."""

import math

import numpy as np

from rcnn_jax.boxes import decode, mirror
from rcnn_jax.datasets import Sample
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import SamplingSettings
from rcnn_jax.regions import Extractor
from rcnn_jax.training.batches import Examples, shuffled
from rcnn_jax.training.corpus import Corpus
from rcnn_kernels.overlap import coverage, iou

_NEAR_IOU = 0.1
_JITTER_DEVIATION = np.array([0.1, 0.1, 0.2, 0.2], np.float32)


def label_regions(boxes: np.ndarray, sample: Sample, foreground_iou: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each box's label, 0 for background; and the indices of foreground, near background and all background."""
    overlaps = np.column_stack([np.zeros(len(boxes)), iou(boxes, sample.boxes)])
    best = overlaps.max(axis=1)
    labels = np.where(best >= foreground_iou, np.append(0, sample.labels + 1)[overlaps.argmax(axis=1)], 0)
    background = (labels == 0) & (coverage(boxes, sample.crowds) < 0.5).all(axis=1)
    return labels.astype(np.int32), [
        np.flatnonzero(kind) for kind in (labels > 0, background & (best >= _NEAR_IOU), background)
    ]


def quotas(count: int, settings: SamplingSettings) -> list[int]:
    """How many of `count` regions are of each kind: 32, 0 and 96 of the paper's 128."""
    foreground = round(count * settings.foreground_share)
    near = min(round(count * settings.near_share), count - foreground)
    return [foreground, near, count - foreground - near]


class RegionSampler:
    """Makes block `index` from the seed alone, so that a resumed run sees what an unbroken one would."""

    def __init__(
        self, corpus: Corpus, extractor: Extractor, settings: SamplingSettings, seed: int, mirrorable: np.ndarray | bool
    ) -> None:
        self.mirrorable = np.broadcast_to(mirrorable, len(corpus)).tolist()
        self.corpus, self.extractor, self.settings, self.seed = corpus, extractor, settings, seed
        self.block_size = settings.per_image * math.ceil(256 / settings.per_image) if settings.per_image else 128
        if settings.per_image is None:
            regions = (self._regions(index, np.random.default_rng(seed)) for index in range(len(corpus)))
            self.counts = np.array([[len(kind) for kind in kinds] for _, _, kinds in regions])
            if not self.counts.sum(axis=0)[np.array(quotas(self.block_size, settings)) > 0].all():
                raise InputError("the training images have no background regions to learn from; use more proposals")

    @property
    def examples(self) -> Examples:
        return Examples(self.block, self.block_size)

    def block(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        generator = np.random.default_rng([self.seed, index, 1])
        drawn = [self._draw(*visit, generator) for visit in self._visits(index, generator)]
        labels = np.concatenate([labels for _, labels in drawn])
        # Spread the foreground evenly, so that a batch smaller than a block has its share too.
        position = np.empty(len(labels))
        for kind in (labels > 0, labels == 0):
            position[kind] = (generator.permutation(kind.sum()) + 0.5) / max(kind.sum(), 1)
        order = np.argsort(position)
        return np.concatenate([inputs for inputs, _ in drawn])[order], labels[order]

    def _visits(self, index: int, generator: np.random.Generator) -> list[tuple[int, bool, list[int]]]:
        """Which images the block draws from, whether mirrored, and how many regions of each kind."""
        settings, images = self.settings, len(self.corpus)
        if settings.per_image is None:
            wanted = zip(quotas(self.block_size, settings), self.counts.T, strict=True)
            draws = np.stack(
                [generator.multinomial(quota, counts / max(counts.sum(), 1)) for quota, counts in wanted], 1
            )
            chosen = np.flatnonzero(draws.any(axis=1)).tolist()
            return [
                (image, self.mirrorable[image] and bool(generator.integers(2)), draws[image].tolist())
                for image in chosen
            ]
        per_block, visits = self.block_size // settings.per_image, []
        for visit in range(index * per_block, (index + 1) * per_block):
            epoch, place = divmod(visit, images)
            image = int(shuffled(images, self.seed, epoch)[place])
            visits.append(
                (image, self.mirrorable[image] and (epoch + image) % 2 == 1, quotas(settings.per_image, settings))
            )
        return visits

    def _draw(
        self, image: int, mirrored: bool, counts: list[int], generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        boxes, labels, kinds = self._regions(image, generator)
        # An image that lacks a kind, as one without objects does, gives background instead.
        pools = [next(pool for pool in (kind, kinds[-1], np.arange(len(boxes))) if len(pool)) for kind in kinds]
        chosen = np.concatenate(
            [np.resize(generator.permutation(pool), n) for pool, n in zip(pools, counts, strict=True)]
        )
        boxes = mirror(boxes[chosen], self.corpus.dataset[image].shape[1]) if mirrored else boxes[chosen]
        return np.asarray(self.corpus.reader(self.extractor, image, mirrored)(boxes)), labels[chosen]

    def _regions(self, image: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        sample = self.corpus.dataset[image]
        copies = sample.boxes.repeat(self.settings.jitter, axis=0)
        jittered = decode(copies, generator.standard_normal(copies.shape, np.float32) * _JITTER_DEVIATION)
        boxes = np.concatenate([sample.boxes, jittered, self.corpus.proposals(image)])
        if not len(boxes):
            boxes = np.array([[0, 0, *sample.shape[::-1]]], np.float32)
        return boxes, *label_regions(boxes, sample, self.settings.foreground_iou)
