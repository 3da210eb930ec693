"""Choosing the least score to show."""

from collections.abc import Iterable, Sequence

import numpy as np

from rcnn_jax.evaluation.precision import Curve, ranked

_PRIOR_OBJECTS = 20


def best_threshold(by_class: Iterable[Curve]) -> float | None:
    """The score with the best F0.5 over all classes together; None if nothing was found.

    F0.5 weighs precision above recall, as a false box bothers a viewer more than a missing one.
    """
    scores, hits, objects = zip(*by_class, strict=True)
    curve = ranked(np.concatenate(scores), np.concatenate(hits), sum(objects))
    if not curve.hits.any():
        return None
    best = np.argmax(np.cumsum(curve.hits) / (np.arange(1, len(curve.hits) + 1) + curve.objects / 4))
    # Midway to the next score, which leaves the most room on both sides.
    return float(curve.scores[best : best + 2].mean())


def tempered_threshold(by_class: Sequence[Curve], prior: float) -> float:
    """Between `best_threshold` and the prior, which counts as 20 objects: a few objects' best is mostly chance."""
    best, objects = best_threshold(by_class), sum(curve.objects for curve in by_class)
    return prior if best is None else (objects * best + _PRIOR_OBJECTS * prior) / (objects + _PRIOR_OBJECTS)
