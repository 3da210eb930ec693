"""Selective Search: one ranked list of boxes from several hierarchies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_jax.boxes import rescale, sizes
from rcnn_jax.errors import InputError
from rcnn_jax.images import ImageLike, as_image, shrink
from rcnn_jax.proposals.hierarchy import Hierarchy, hierarchies
from rcnn_jax.proposals.presets import Preset, PresetLike, as_preset
from rcnn_jax.recipe import MAX_WORKING_SIDE, WORKING_SIDE
from rcnn_kernels.overlap import nms


class Proposals(NamedTuple):
    """Boxes that may hold objects, and where in the search each came from."""

    boxes: np.ndarray
    """float32 (N, 4), best first."""
    origins: np.ndarray
    """int (N, 2): each box's strategy, and its region in that strategy's hierarchy."""


def propose(
    image: ImageLike,
    preset: PresetLike = "fast",
    top: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    side: int = WORKING_SIDE,
    min_side: float | None = None,
    max_side: float | None = None,
) -> Proposals:
    """Boxes that may hold objects, best first, in the image's own pixels.

    The search runs with the image's longer side shrunk to at most `side`. At that size, boxes narrower than
    `min_side` or longer than `max_side` are dropped; each overrides the preset's.
    """
    if (top is not None and top < 1) or seed < 0 or not 1 <= side <= MAX_WORKING_SIDE:
        raise InputError(f"top must be at least 1, seed at least 0, and side from 1 to {MAX_WORKING_SIDE}")
    pixels, preset = as_image(image), as_preset(preset)
    preset = replace(
        preset,
        min_side=preset.min_side if min_side is None else min_side,
        max_side=preset.max_side if max_side is None else max_side,
    )
    working = shrink(pixels, side)
    boxes, origins = select(hierarchies(working, preset, threads), preset, seed)
    return Proposals(rescale(boxes[:top], working.shape, pixels.shape), origins[:top])


def select(trees: Sequence[Hierarchy], preset: Preset, seed: int) -> Proposals:
    """Rank all regions, then drop boxes by their size, and duplicates. Only `max_side` can drop the whole image."""
    boxes, origins = rank(trees, seed)
    size = sizes(boxes)
    whole = (size == trees[0].labels.shape[::-1]).all(axis=1)
    narrower, longer = np.minimum(*size.T), np.maximum(*size.T)
    kept = np.flatnonzero((whole | (narrower >= preset.min_side)) & (longer <= (preset.max_side or np.inf)))
    _, first = np.unique(boxes[kept].astype(np.uint16).view(np.uint64), return_index=True)
    kept = kept[np.sort(first)]
    if preset.duplicate_iou < 1:
        kept = np.sort(kept[nms(boxes[kept], np.where(whole[kept], 1, -kept), preset.duplicate_iou)])
    return Proposals(boxes[kept], origins[kept])


def rank(trees: Sequence[Hierarchy], seed: int) -> Proposals:
    """Order regions by their position from the top of the hierarchy, times a uniform number.

    The noise keeps large regions from filling the head of the list (Uijlings et al., section 3.3).
    """
    boxes, origins, positions = [], [], []
    entered = set()
    for index, tree in enumerate(trees):
        segmentation = tree.strategy.space, tree.strategy.k
        regions = np.arange(len(tree.segments) if segmentation in entered else 0, len(tree.boxes))
        entered.add(segmentation)
        boxes.append(tree.boxes[regions])
        origins.append(np.stack([np.full_like(regions, index), regions], axis=1))
        positions.append(np.minimum(len(tree.boxes) - regions, len(tree.segments)))
    position = np.concatenate(positions)
    order = np.argsort(position * np.random.default_rng(seed).random(len(position)))
    return Proposals(np.concatenate(boxes)[order], np.concatenate(origins)[order])
