"""What is known of a picture before it is decoded: its size, and which way is up."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

MAX_PIXELS = 170_000_000

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """An image's upright size, and the EXIF orientation (1..8) that makes it upright."""

    height: int
    width: int
    orientation: int


def make_header(height: int, width: int, orientation_tag: Any) -> Header:
    """The header of a picture that is stored at this size. A junk orientation means no rotation."""
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if height * width == 0:
        raise ValueError("has no pixels")
    orientation = int(orientation_tag) if orientation_tag in range(1, 9) else 1
    return Header(width, height, orientation) if orientation > 4 else Header(height, width, orientation)


def upright(picture: Image.Image, orientation: int) -> np.ndarray:
    """The picture's pixels, turned as an EXIF orientation says."""
    return np.asarray(picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture)
