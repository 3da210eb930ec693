"""What a detector returns."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_PREVIEW = 20


class Names(list[str]):
    """A list of class names. Compared with one name it gives a mask, as an array would."""

    def __eq__(self, other: object) -> Any:
        return np.array([name == other for name in self], bool) if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best first. Index with a slice, mask or index array to select some."""

    boxes: np.ndarray
    """float32 (N, 4), in the image's pixels."""
    scores: np.ndarray
    """float32 (N,)."""
    labels: np.ndarray
    """int32 (N,), indices into `classes`."""
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | np.ndarray) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.classes)

    def __repr__(self) -> str:
        rows = (f"{name} {score:.2f} at {box}" for name, score, box in self._preview())
        return "\n  ".join([f"{len(self)} detections", *rows, *["..."] * (len(self) > _PREVIEW)])

    def _repr_html_(self) -> str:
        rows = (f"<tr><td>{html.escape(name)}<td>{score:.2f}<td>{box}" for name, score, box in self._preview())
        caption = f"{len(self)} detections" + f", the best {_PREVIEW} shown" * (len(self) > _PREVIEW)
        return f"<table><caption>{caption}</caption><tr><th>class<th>score<th>x1, y1, x2, y2{''.join(rows)}</table>"

    def _preview(self) -> Iterator[tuple[str, float, list[int]]]:
        best = self[:_PREVIEW]
        return zip(best.names, best.scores, np.rint(best.boxes).astype(int).tolist(), strict=True)

    @property
    def names(self) -> Names:
        """Each detection's class name, so that `detections[detections.names == "cat"]` selects the cats."""
        return Names(self.classes[label] for label in self.labels)

    def above(self, threshold: float | None) -> "Detections":
        """Those that score at least this; or all, for None."""
        return self if threshold is None else self[self.scores >= threshold]

    def with_classes(self, classes: Sequence[str]) -> "Detections":
        """Labelled with indices into `classes`, by name. Detections of other classes are dropped."""
        labels = relabelling(self.classes, classes)[self.labels]
        return Detections(self.boxes, self.scores, labels, tuple(classes))[labels >= 0]


def relabelling(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """For each old class, its index among the new, or -1."""
    indices = {name: index for index, name in enumerate(new)}
    return np.array([indices.get(name, -1) for name in old], np.int32)
