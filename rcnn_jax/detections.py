"""What a detector returns."""

import base64
import html
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rcnn_jax.images import ImageLike, as_image
from rcnn_jax.pictures import Preview

_LISTED, _DRAWN = 20, 300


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
    preview: Preview | None = None
    """What a notebook draws the boxes on."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | np.ndarray) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    def __repr__(self) -> str:
        rows = (f"{name} {score:.2f} at {box}" for name, score, box in self._listed())
        return "\n  ".join([f"{len(self)} detections", *rows, *["..."] * (len(self) > _LISTED)])

    def _repr_html_(self) -> str:
        rows = (f"<tr><td>{html.escape(name)}<td>{score:.2f}<td>{box}" for name, score, box in self._listed())
        head = "<tr><th>class<th>score<th>x1, y1, x2, y2" * bool(self)
        table = f"<table>{head}{''.join(rows)}</table>"
        jpeg = base64.b64encode(self.preview.drawn(self[:_DRAWN])).decode() if self.preview else ""
        picture = f'<img alt="the image, with boxes" src="data:image/jpeg;base64,{jpeg}">' * bool(jpeg)
        return f"<div><p>{html.escape(self._caption())}</p>{picture}{table}</div>"

    def _caption(self) -> str:
        counts = ", ".join(f"{name} ({count})" for name, count in Counter(self.names).most_common(_LISTED))
        listed = f"; the best {_LISTED} are listed" * (len(self) > _LISTED)
        drawn = f", and {_DRAWN} drawn" * bool(self.preview and len(self) > _DRAWN)
        return f"{len(self)} detections: {counts}{listed}{drawn}" if self else "Nothing found"

    def _listed(self) -> Iterator[tuple[str, float, list[int]]]:
        best = self[:_LISTED]
        return zip(best.names, best.scores, np.rint(best.boxes).astype(int).tolist(), strict=True)

    @property
    def names(self) -> Names:
        """Each detection's class name, so that `detections[detections.names == "cat"]` selects the cats."""
        return Names(self.classes[label] for label in self.labels)

    def above(self, threshold: float | None) -> "Detections":
        """Those that score at least this; or all, for None."""
        return self if threshold is None else self[self.scores >= threshold]

    def rows(self) -> Iterator[tuple[str, float, list[float]]]:
        """Each detection's class, score and box, as plain Python values."""
        # The fewest digits that give the same float32 back: rounding would tie small scores, and change their ranks.
        scores = self.scores.astype(str).astype(float).tolist()
        return zip(self.names, scores, self.boxes.astype(float).round(3).tolist(), strict=True)

    def records(self, **columns: Any) -> list[dict[str, Any]]:
        """A dictionary for each detection, as `pandas.DataFrame` and `csv.DictWriter` take them.

        The keys are those of `columns`, as in `records(image=path)`, then class, score, x1, y1, x2 and y2.
        """
        keys = "class", "score", "x1", "y1", "x2", "y2"
        return [columns | dict(zip(keys, (name, score, *box), strict=True)) for name, score, box in self.rows()]

    def with_image(self, image: ImageLike) -> "Detections":
        """The same detections, which a notebook now shows on a small copy of this image."""
        return replace(self, preview=Preview.of(as_image(image)))

    def with_classes(self, classes: Sequence[str]) -> "Detections":
        """Labelled with indices into `classes`, by name. Detections of other classes are dropped."""
        labels = relabelling(self.classes, classes)[self.labels]
        return replace(self, labels=labels, classes=tuple(classes))[labels >= 0]


def relabelling(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """For each old class, its index among the new, or -1."""
    indices = {name: index for index, name in enumerate(new)}
    return np.array([indices.get(name, -1) for name in old], np.int32)
