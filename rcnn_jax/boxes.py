"""Box geometry. A box is float32 `x1, y1, x2, y2` in pixels, 0-based, of width `x2 - x1`.

The functions that take `Boxes` serve NumPy and JAX alike.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rcnn_jax.errors import InputError

if TYPE_CHECKING:
    from jax import Array

Boxes = TypeVar("Boxes", np.ndarray, "Array")

TYPICAL_DELTAS = np.array([0.1, 0.1, 0.2, 0.2], np.float32)
"""About how far a foreground proposal lies from its object, as `encode` measures it."""
# Bounds exp() in `decode`: a regressor may grow a side at most 64-fold.
_MAX_LOG_GROWTH = np.log(np.float32(64))


def as_boxes(boxes: ArrayLike) -> np.ndarray:
    """Check a user's boxes and return them as C-ordered float32 `(N, 4)`."""
    array = np.array(boxes, np.float32, order="C")
    if array.size == 0:
        return array.reshape(0, 4)
    if array.ndim != 2 or array.shape[1] != 4:
        raise InputError(f"boxes must have shape (N, 4), as x1, y1, x2, y2; got {array.shape}")
    if not np.isfinite(array).all() or (sizes(array) < 0).any():
        raise InputError("boxes must be finite, with x1 <= x2 and y1 <= y2")
    return array


def sizes(boxes: Boxes) -> Boxes:
    """Widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Boxes) -> Boxes:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: Boxes) -> Boxes:
    return sizes(boxes).prod(axis=-1)


def with_area(boxes: np.ndarray) -> np.ndarray:
    """The boxes that have both a width and a height."""
    return boxes[(sizes(boxes) > 0).all(axis=1)]


def from_centres(centre: Boxes, size: Boxes) -> Boxes:
    return centre.__array_namespace__().concatenate([centre - size / 2, centre + size / 2], axis=-1, dtype=np.float32)


def grow(boxes: Boxes, factor: float) -> Boxes:
    """Scale each box about its centre."""
    return from_centres(centres(boxes), sizes(boxes) * factor)


def squares(boxes: Boxes) -> Boxes:
    """The tightest square around each box."""
    return from_centres(centres(boxes), sizes(boxes).max(axis=-1, keepdims=True))


def clip(boxes: Boxes, shape: tuple[int, ...]) -> Boxes:
    """Cut boxes to an image of `shape` (height, width, ...)."""
    return boxes.clip(0, _corner(shape))


def rescale(boxes: Boxes, source: tuple[int, ...], target: tuple[int, ...]) -> Boxes:
    """Carry boxes from an image of shape `source` to the same image resized to `target`."""
    return (boxes.astype(float) * _corner(target) / _corner(source)).astype(np.float32)


def mirror(boxes: np.ndarray, width: float) -> np.ndarray:
    """The same boxes in the image flipped left to right."""
    x1, y1, x2, y2 = np.moveaxis(boxes, -1, 0)
    return np.stack([width - x2, y1, width - x1, y2], axis=-1)


def encode(proposals: Boxes, targets: Boxes) -> Boxes:
    """The regression targets `tx, ty, tw, th` that move each proposal onto its target (R-CNN, eq. 6-9)."""
    arrays, shift = proposals.__array_namespace__(), (centres(targets) - centres(proposals)) / sizes(proposals)
    return arrays.concatenate([shift, arrays.log(sizes(targets) / sizes(proposals))], axis=-1)


def decode(proposals: Boxes, deltas: Boxes) -> Boxes:
    """Move proposals by predicted deltas (R-CNN, eq. 1-4): the inverse of `encode`."""
    centre = centres(proposals) + deltas[..., :2] * sizes(proposals)
    growth = deltas.__array_namespace__().exp(deltas[..., 2:].clip(max=_MAX_LOG_GROWTH))
    return from_centres(centre, sizes(proposals) * growth)


def _corner(shape: tuple[int, ...]) -> np.ndarray:
    height, width = shape[:2]
    return np.array([width, height, width, height], np.float32)
