"""The upright box around each shape that labelling tools draw."""

import cmath
import math
from collections.abc import Sequence


def enclosing_box(points: Sequence[float]) -> list[float]:
    """The box around a polygon given as x, y, x, y, ..."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def centred_box(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def rotated_box(box: Sequence[float], degrees: float, pivot: complex | None = None) -> Sequence[float]:
    """The box around one that is turned clockwise about `pivot` (x + iy), by default its centre."""
    if not degrees:
        return box
    corners = [complex(x, y) for x in box[::2] for y in box[1::2]]
    pivot = sum(corners) / 4 if pivot is None else pivot
    turned = [pivot + (corner - pivot) * cmath.rect(1, math.radians(degrees)) for corner in corners]
    return enclosing_box([value for corner in turned for value in (corner.real, corner.imag)])
