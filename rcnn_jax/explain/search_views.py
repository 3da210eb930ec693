"""Pictures of Selective Search's insides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_jax.images import shrink
from rcnn_jax.pictures import mean_colours, segment_colours
from rcnn_jax.proposals import Hierarchy, Strategy, hierarchies
from rcnn_jax.proposals.presets import preset_of
from rcnn_jax.specification import ProposalSpec
from rcnn_kernels import colour, filters, histograms

Views = list[tuple[str, np.ndarray]]
"""Captions and pictures."""

SMALL, _LARGE = 240, 520
_SEGMENTATIONS = 8


def search_views(image: np.ndarray, search: ProposalSpec) -> dict[str, Any]:
    """What the page shows of a model's own search. It follows the first strategy's merges."""
    working, strategies = shrink(image, search.side), preset_of(search).strategies
    starts = list(dict.fromkeys((one.space, one.k) for one in strategies))
    (tree,) = hierarchies(working, strategies[:1])
    return {
        "working": working,
        "strategies": strategies,
        "spaces": colour_spaces(working, list(dict.fromkeys(space for space, _ in starts))),
        "starts": len(starts),
        "segmentations": segmentations(working, [Strategy(*start) for start in starts[:_SEGMENTATIONS]]),
        "textures": texture_responses(working) if any(one.all_weights[1] for one in strategies) else [],
        "tree": tree,
        "replay": replay(working, tree),
    }


def colour_spaces(image: np.ndarray, spaces: Sequence[str | colour.ColourSpace]) -> Views:
    planes = (np.asarray((colour.SPACES[space] if isinstance(space, str) else space)(image)) for space in spaces)
    pictures = (shrink(_bytes(np.dstack(list(three))), SMALL) for three in planes)
    return list(zip(map(_name, spaces), pictures, strict=True))


def segmentations(image: np.ndarray, strategies: Sequence[Strategy]) -> Views:
    return [
        (
            f"{_name(tree.strategy.space)}, k = {tree.strategy.k}. Segments: {len(tree.segments):,}",
            shrink(mean_colours(image, tree.labels), _LARGE),
        )
        for tree in hierarchies(image, strategies)
    ]


def texture_responses(image: np.ndarray) -> Views:
    d_dx, d_dy = (plane[0] for plane in filters.gradients(colour.intensity(image)[:1], histograms.TEXTURE_SIGMA))
    responses = (histograms.directional_derivative(d_dx, d_dy, n) for n in range(histograms.DIRECTIONS))
    greys = (_bytes(128 + response * (128 / histograms.TEXTURE_RANGE)) for response in responses)
    return [(f"{n * 180 / histograms.DIRECTIONS:g}°", shrink(grey, SMALL)) for n, grey in enumerate(greys)]


def replay(image: np.ndarray, tree: Hierarchy) -> dict[str, Any]:
    """What the page's script needs to redraw any step of the merging. Labels are run-length coded."""
    flat = tree.labels.ravel()
    starts, terms = np.flatnonzero(np.diff(flat, prepend=-1)), _terms(tree)
    return {
        "width": image.shape[1],
        "height": image.shape[0],
        "runLabels": flat[starts].tolist(),
        "runStarts": starts.tolist(),
        "sizes": np.bincount(flat).tolist(),
        "colours": segment_colours(image, tree.labels).tolist(),
        "children": tree.children.tolist(),
        "boxes": tree.boxes.astype(int).tolist(),
        "terms": terms.round(3).tolist(),
        "totals": (terms @ tree.strategy.all_weights).round(3).tolist(),
    }


def _terms(tree: Hierarchy) -> np.ndarray:
    """Each merge's colour, texture, size and fill terms, and then the user's own, or 0."""
    regions, own = tree.regions(), tree.strategy.extra_term
    values = [own(regions[a], regions[b], float(tree.labels.size)) if own else 0 for a, b in tree.children]
    return np.column_stack([tree.similarities(), values])


def _name(space: str | colour.ColourSpace) -> str:
    return space if isinstance(space, str) else f"your own {getattr(space, '__name__', 'space')}"


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)
