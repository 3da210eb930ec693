"""Labelled images with their proposals and maps, read one at a time through the cache."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from rcnn_jax.boxes import with_area
from rcnn_jax.datasets import Dataset
from rcnn_jax.images import load_image
from rcnn_jax.model import Model, Reader, fingerprint, prepare
from rcnn_jax.model.caching import STAGE, CachedMaps
from rcnn_jax.networks.layers import Weights
from rcnn_jax.proposals.sources import GivenProposals, Search, SearchJob, given_boxes
from rcnn_jax.storage import Cache, digest, file_digest
from rcnn_jax.stream import feeding_threads, parallel_map
from rcnn_jax.training.views import View, views_of

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Corpus:
    dataset: Dataset
    hashes: tuple[str, ...]
    search: SearchJob | None
    """None if proposals are learned. There are then none until they are `given`."""
    cache: Cache
    given: GivenProposals | None = None

    @staticmethod
    def open(dataset: Dataset, search: Search | None, cache: Cache, given: GivenProposals | None = None) -> "Corpus":
        hashes = tuple(file_digest(sample.path) for sample in dataset)
        return Corpus(dataset, hashes, SearchJob(search) if search else None, cache, given)

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def key(self) -> str:
        """Changes with any image, box, label or proposal, but not with a name or path."""
        labels = [(s.boxes, s.labels, s.crowds, s.crowd_labels) for s in self.dataset]
        proposals = [digest(self.proposals(index)) for index in range(len(self))] if self.given else None
        return digest(self.hashes, labels, len(self.dataset.classes), proposals or (self.search and self.search.search))

    def select(self, indices: Sequence[int]) -> "Corpus":
        dataset = replace(self.dataset, samples=tuple(self.dataset[index] for index in indices))
        return replace(self, dataset=dataset, hashes=tuple(self.hashes[index] for index in indices))

    def proposals(self, index: int) -> np.ndarray:
        sample = self.dataset[index]
        if self.given is not None:
            boxes = given_boxes(self.given, sample.file, self.search.search.settings.top if self.search else None)
            return with_area(boxes)
        if self.search is None:
            return sample.boxes[:0]
        return self.search.fetch(self.cache, self.hashes[index], partial(load_image, sample.path))

    def map(self, function: Callable[..., Result], items: Sequence, label: str | None) -> Iterator[Result]:
        return parallel_map(function, items, feeding_threads(), label=label)


class CorpusView:
    """A corpus as one model sees it."""

    def __init__(self, corpus: Corpus, model: Model, weights: Weights) -> None:
        self.corpus, self.prepared = corpus, prepare(model, weights)
        self.key = corpus.key, fingerprint(model, weights)
        self._maps = CachedMaps(self.prepared, corpus.cache)

    def maps(self, index: int, view: View, depth: int) -> np.ndarray:
        """The output of the first `depth` image layers."""
        return self._maps.fetch(*self._source(index, view), view.mirrored, depth)

    def reader(self, index: int, mirrored: bool = False) -> Reader:
        maps = self._maps.final(*self._source(index, View()), mirrored)
        return self.prepared.reader(maps, self.corpus.dataset[index].shape)

    def learned_proposals(self, index: int) -> np.ndarray:
        maps = self._maps.final(*self._source(index, View()))
        return self.prepared.learned_proposals(maps, self.corpus.dataset[index].shape)

    def features(self, index: int, boxes: np.ndarray, layer: str) -> np.ndarray:
        return self.prepared.features(self.reader(index), boxes, layer)

    def fill_cache(self, mirrored: bool, scales: Sequence[float] = (1,)) -> None:
        """Compute the maps that the cache lacks, on all cores. If the disk has no room for them, refuse first."""
        corpus, depth = self.corpus, self._maps.depth
        views = [(index, view) for index in range(len(corpus)) for view in views_of(mirrored, scales) if depth]

        def is_cached(index: int, view: View, n: int) -> bool:
            return corpus.cache.has(STAGE, self._maps.key(self._source(index, view)[0], view.mirrored, n))

        absent = [[one for one in views if not is_cached(*one, n)] for n in range(1, depth + 1)]
        model = self.prepared.model
        size = cache(lambda canvas, n: 2 * math.prod(model.maps_shape(canvas, n)))
        canvases = [model.roi.canvas.shape(sample.shape) for sample in corpus.dataset]
        corpus.cache.require_space(sum(size(canvases[i], n) for n, some in enumerate(absent, 1) for i, _ in some))
        missing = absent[-1] if absent else []
        for _ in corpus.map(lambda view: self.maps(view[0], view[1], depth), missing, "feature maps"):
            pass

    def _source(self, index: int, view: View) -> tuple[str, Callable[[], np.ndarray]]:
        """A hash of the view's pixels, and how to get them."""
        name = self.corpus.hashes[index] + ("" if view.scale == 1 else f" {view.scale} {_view_code()}")
        return name, lambda: view.pixels(load_image(self.corpus.dataset[index].path))


_view_code = cache(lambda: digest(View.pixels, View.window))
