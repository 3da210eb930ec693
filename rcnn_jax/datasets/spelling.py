"""Class names that were typed by hand, and so in more than one way."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from rcnn_jax.datasets.words import folded


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it only in case or Unicode form."""
    counts = Counter(names)
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (counts[name], name), reverse=True):
        usual.setdefault(_identity(name), name)
    return {name: usual[_identity(name)] for name in counts}


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted; and by value if all are numbers, so that 2 comes before 10."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(map(str.isdecimal, ordered)) else ordered


def _identity(name: str) -> str:
    """`a` and `A` are different classes to someone who labels letters."""
    composed = unicodedata.normalize("NFC", name)
    return composed if len(composed) == 1 else folded(name)
