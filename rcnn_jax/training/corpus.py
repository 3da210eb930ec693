"""Labelled images with their proposals and features, read one at a time through the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from rcnn_jax.boxes import sizes
from rcnn_jax.datasets import Dataset
from rcnn_jax.detector import Detector, ScoredRegions
from rcnn_jax.images import load_image
from rcnn_jax.proposals.sources import GivenProposals, SearchJob, given_boxes
from rcnn_jax.recipe import Recipe
from rcnn_jax.regions import Extractor, Reader
from rcnn_jax.regions.shared import SharedExtractor
from rcnn_jax.storage import Arrays, Cache, digest, file_digest
from rcnn_jax.stream import core_count, parallel_map

Result = TypeVar("Result")

# Each worker holds an image's features, and the devices are busy with far fewer than a server's cores.
_MAX_WORKERS = 8


@dataclass(frozen=True, eq=False)
class Corpus:
    dataset: Dataset
    hashes: tuple[str, ...]
    search: SearchJob
    cache: Cache
    given: GivenProposals | None = None

    @staticmethod
    def open(dataset: Dataset, recipe: Recipe, cache: Cache, given: GivenProposals | None = None) -> "Corpus":
        hashes = tuple(file_digest(sample.path) for sample in dataset)
        return Corpus(dataset, hashes, SearchJob(recipe.proposals, recipe.seed), cache, given)

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def key(self) -> str:
        """Changes with any image, box, label or proposal, but not with a name or path."""
        labels = [(s.boxes, s.labels, s.crowds, s.crowd_labels) for s in self.dataset]
        proposals = [digest(self.proposals(index)) for index in range(len(self))] if self.given else None
        return digest(self.hashes, labels, len(self.dataset.classes), proposals or self.search)

    def select(self, indices: Sequence[int]) -> "Corpus":
        dataset = replace(self.dataset, samples=tuple(self.dataset[index] for index in indices))
        return replace(self, dataset=dataset, hashes=tuple(self.hashes[index] for index in indices))

    def proposals(self, index: int) -> np.ndarray:
        sample = self.dataset[index]
        if self.given is None:
            key = self.search.key(self.hashes[index])
            found = self.cache.fetch(self.search.stage, key, lambda: self.search.compute(load_image(sample.path)))
            return found["boxes"][: self.search.settings.top]
        boxes = given_boxes(self.given, sample.file, self.search.settings.top)
        return boxes[(sizes(boxes) > 0).all(axis=1)]

    def reader(self, extractor: Extractor, index: int, mirrored: bool = False) -> Reader:
        sample = self.dataset[index]

        def image() -> np.ndarray:
            return load_image(sample.path)[:, :: -1 if mirrored else 1]

        if not isinstance(extractor, SharedExtractor):
            return extractor.reader(image())

        def compute() -> Arrays:
            return {"maps": extractor.maps(image()).clip(max=np.finfo(np.float16).max).astype(np.float16)}

        maps = self.cache.fetch("maps", self._maps_key(extractor, index, mirrored), compute)["maps"]
        return extractor.maps_reader(maps, sample.shape)

    def require_room(self, extractor: Extractor, mirrored: bool) -> None:
        """Refuse now if the disk has no room for the shared maps that the cache lacks."""
        if isinstance(extractor, SharedExtractor):
            shapes = (self.dataset[index].shape for index, _ in self._missing_maps(extractor, mirrored))
            self.cache.require_space(sum(2 * extractor.maps_size(shape) for shape in shapes))

    def prepare(self, extractor: Extractor, mirrored: np.ndarray | bool) -> None:
        """Fill the cache with the shared maps of every image, and of the mirror image of those marked."""
        if isinstance(extractor, SharedExtractor):
            missing = self._missing_maps(extractor, mirrored)
            for _ in self.map(lambda view: self.reader(extractor, *view), missing, "feature maps"):
                pass

    def scored(self, detector: Detector, label: str) -> Iterator[ScoredRegions]:
        def score(index: int) -> ScoredRegions:
            read = self.reader(detector.extractor, index)
            return detector.score_regions(read, self.dataset[index].shape, self.proposals(index))

        return self.map(score, range(len(self)), label)

    def map(self, function: Callable[..., Result], items: Sequence, label: str | None) -> Iterator[Result]:
        return parallel_map(function, items, min(core_count(), _MAX_WORKERS), label=label)

    def _missing_maps(self, extractor: SharedExtractor, mirrored: np.ndarray | bool) -> list[tuple[int, bool]]:
        marks = np.broadcast_to(mirrored, len(self)).tolist()
        views = ((index, flip) for index, marked in enumerate(marks) for flip in (False, True)[: 1 + marked])
        return [view for view in views if not self.cache.path("maps", self._maps_key(extractor, *view)).exists()]

    def _maps_key(self, extractor: SharedExtractor, index: int, mirrored: bool) -> tuple[str, str, bool]:
        return self.hashes[index], extractor.maps_key, mirrored
