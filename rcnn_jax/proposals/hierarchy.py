"""From an image to its segments, and from segments to merge trees."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter

import numpy as np

from rcnn_jax.errors import InputError
from rcnn_jax.images import ImageLike, as_image
from rcnn_jax.proposals.presets import PresetLike, Strategy, as_preset
from rcnn_jax.stream import Fork, fork_join
from rcnn_kernels import colour, filters, graph, grouping, histograms, segmentation

SIGMA = 0.8


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """One strategy's merge tree. Regions 0..n-1 are the segments, and merge i makes region n + i."""

    strategy: Strategy
    labels: np.ndarray
    """int32 (H, W): each pixel's segment."""
    segments: np.ndarray
    """float32 (n, 320): size, box and histograms, laid out as in `rcnn_kernels.grouping`."""
    children: np.ndarray
    """int32 (n - 1, 2): the two regions of each merge."""
    boxes: np.ndarray
    """float32 (2n - 1, 4): every region's box."""

    def labels_after(self, merges: int) -> np.ndarray:
        """int (H, W): each pixel's region once this many merges are done."""
        holder = np.arange(len(self.boxes))
        for merge in reversed(range(merges)):
            holder[self.children[merge]] = holder[len(self.segments) + merge]
        return holder[self.labels]

    def mask(self, region: int) -> np.ndarray:
        """bool (H, W): the pixels of a region."""
        region = range(len(self.boxes))[region]
        return self.labels_after(max(region + 1 - len(self.segments), 0)) == region

    def regions(self) -> np.ndarray:
        """float32 (2n - 1, 320): `segments`, followed by the region that each merge made."""
        regions = np.resize(self.segments, (len(self.boxes), grouping.REGION_LENGTH))
        for merged, (a, b) in enumerate(self.children, len(self.segments)):
            grouping.merge_regions(regions[a], regions[b], regions[merged])
        return regions

    def similarities(self) -> np.ndarray:
        """(n - 1, 4): each merge's colour, texture, size and fill similarity, unweighted, switched on or not."""
        regions, image_size = self.regions(), np.float64(self.labels.size)
        single_terms = [tuple(row) for row in np.eye(4, 5).tolist()]
        scores = [
            grouping.similarity(regions[a], regions[b], image_size, weights, None)
            for a, b in self.children
            for weights in single_terms
        ]
        return np.reshape(scores, (-1, 4))


def segment(image: ImageLike, k: float = 100, sigma: float = SIGMA, min_size: int = 100) -> np.ndarray:
    """Felzenszwalb and Huttenlocher's segmentation of an RGB image: `int32 (H, W)` labels from 0."""
    if not (k >= 0 and sigma >= 0 and min_size >= 0):
        raise InputError("k, sigma and min_size must not be negative")
    planes = colour.rgb(as_image(image))
    return segmentation.segment_graph(_edges(planes, sigma, k), planes.shape[1:], float(k), int(min_size))


def hierarchies(image: ImageLike, preset: PresetLike = "fast", threads: int | None = None) -> list[Hierarchy]:
    """Segment an image and merge its segments, once for each of the preset's strategies. The image is not shrunk."""
    pixels, strategies = as_image(image), as_preset(preset).strategies
    with fork_join(threads) as fork:
        grown = fork(partial(_grow_in_space, fork, pixels), _alike(strategies, attrgetter("space")))
    by_strategy = {hierarchy.strategy: hierarchy for hierarchy in chain(*grown)}
    return [by_strategy[strategy] for strategy in strategies]


def _grow_in_space(fork: Fork, image: np.ndarray, strategies: Sequence[Strategy]) -> list[Hierarchy]:
    """The hierarchies of strategies that have one colour space.

    They share its edges and histogram bins, and those with the same k also share their segments.
    """
    planes = _planes(image, strategies[0].space)
    by_k = _alike(strategies, attrgetter("k"))
    ks = [same_k[0].k for same_k in by_k]
    edges_of = partial(_edges, sigma=SIGMA, least_k=min(ks))
    edges, bins = fork(lambda prepare: prepare(planes), [edges_of, histograms.pixel_bins])
    segmentations = fork(lambda k: segmentation.segment_graph(edges, planes.shape[1:], float(k), int(k)), ks)
    described = histograms.histograms(bins, segmentations)

    def grow_at_k(index: int) -> list[Hierarchy]:
        labels, same_k = segmentations[index], by_k[index]
        segments, pairs = grouping.survey(labels, *described[index])
        trees = fork(partial(_group, segments, pairs), same_k)
        return [Hierarchy(one, labels, segments, *tree) for one, tree in zip(same_k, trees, strict=True)]

    return list(chain(*fork(grow_at_k, range(len(ks)))))


def _group(segments: np.ndarray, pairs: np.ndarray, strategy: Strategy) -> tuple[np.ndarray, np.ndarray]:
    try:
        return grouping.group(segments, pairs, strategy.all_weights, strategy.extra_term)
    except FloatingPointError:
        name = getattr(strategy.extra_term, "__name__", strategy)
        raise InputError(f"the similarity term {name} returned NaN or infinity; it must be finite") from None


def _alike(strategies: Sequence[Strategy], feature: Callable[[Strategy], Hashable]) -> list[list[Strategy]]:
    """Split strategies into groups that agree in a feature."""
    return [[one for one in strategies if feature(one) == value] for value in dict.fromkeys(map(feature, strategies))]


def _edges(planes: np.ndarray, sigma: float, least_k: float) -> np.ndarray:
    return graph.sorted_edges(filters.blur(planes, sigma), least_k)


def _planes(image: np.ndarray, space: str | colour.ColourSpace) -> np.ndarray:
    if isinstance(space, str):
        return colour.SPACES[space](image)
    planes = np.array(space(image), np.float32, order="C")
    if planes.shape != (3, *image.shape[:2]) or not np.isfinite(planes).all():
        raise InputError(f"a colour space must return finite (3, H, W) planes; got shape {planes.shape}")
    return planes
