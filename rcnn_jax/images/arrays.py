"""Images in memory: checking what a user gives, and resizing."""

from os import PathLike
from typing import BinaryIO, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from rcnn_jax.errors import InputError
from rcnn_jax.images.colours import picture_to_rgb
from rcnn_jax.images.files import decoding, load_image, reader_for
from rcnn_jax.images.header import upright
from rcnn_jax.images.pillow import header_of

ImageLike: TypeAlias = ArrayLike | Image.Image | str | PathLike[str]


def as_image(image: ImageLike) -> np.ndarray:
    """A user's array, Pillow image or file as C-ordered `uint8 (H, W, 3)`. Of a file, the first page."""
    if isinstance(image, str | PathLike):
        return load_image(image)
    if isinstance(image, Image.Image):
        with decoding(getattr(image, "filename", None) or "the Pillow image"):
            return _from_pillow(image)
    return _checked(np.asarray(image))


def _from_pillow(picture: Image.Image) -> np.ndarray:
    # Pillow would drop the low byte of these formats' deep colours, and garble a turned grey TIFF.
    undecoded = getattr(picture, "tile", None) and not getattr(picture, "is_animated", False)
    if undecoded and picture.format in ("PNG", "PPM", "TIFF") and (file := getattr(picture, "fp", None)):
        return reader_for(cast(BinaryIO, file)).load(0)
    picture.load()
    return upright(picture_to_rgb(picture), header_of(picture).orientation)


def _checked(array: np.ndarray) -> np.ndarray:
    accepted = "an image is an (H, W, 3) RGB or (H, W) grey array, uint8 or float in 0..1"
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,)) or array.size == 0:
        raise InputError(f"{accepted}; got shape {array.shape}")
    if array.dtype.kind == "f":
        if not (array.min() >= 0 and array.max() <= 1):
            raise InputError(f"{accepted}; got floats from {array.min():g} to {array.max():g}")
        array = np.rint(array * 255).astype(np.uint8)
    if array.dtype != np.uint8:
        raise InputError(f"{accepted}; got {array.dtype}")
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(array), (*array.shape[:2], 3)))


def fitted_shape(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """Height and width once the longer side is scaled to `side`."""
    scale = side / max(shape[:2])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Antialiased bilinear resize to (height, width)."""
    if image.shape[:2] == shape:
        return image
    return np.asarray(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR, reducing_gap=2))


def crop(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The pixels in a box of whole numbers. Where it reaches past the image, they are grey."""
    x1, y1, x2, y2 = window.tolist()
    inside = image[max(y1, 0) : y2, max(x1, 0) : x2]
    border = [(max(-y1, 0), max(y2 - image.shape[0], 0)), (max(-x1, 0), max(x2 - image.shape[1], 0)), (0, 0)]
    return np.pad(inside, border, constant_values=120)


def shrink(image: np.ndarray, side: int) -> np.ndarray:
    """The image at a working size: its longer side at most `side`."""
    return image if max(image.shape[:2]) <= side else resize(image, fitted_shape(image.shape, side))
