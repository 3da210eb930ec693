"""Images are upright `uint8 (H, W, 3)` RGB. This module brings files and arrays to that form."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps

from rcnn_jax.errors import InputError

MAX_PIXELS = 170_000_000
SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"})

# Pillow warns from 89 megapixels, which phones exceed; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    """An image's upright size, and the EXIF orientation (1..8) that makes it upright."""

    height: int
    width: int
    orientation: int


def load_image(path: str | PathLike[str], page: int = 0) -> np.ndarray:
    """The picture that a viewer shows: upright, with transparency over white."""
    with _opened(path) as picture:
        picture.seek(page)
        ImageOps.exif_transpose(picture, in_place=True)
        return np.asarray(_to_rgb(picture))


def read_header(path: str | PathLike[str]) -> Header:
    """Size and orientation, without decoding the pixels."""
    with _opened(path) as picture:
        tag = picture.getexif().get(ExifTags.Base.Orientation)
        orientation = int(tag) if tag and tag in range(1, 9) else 1
        width, height = picture.size
        # Pillow reports a TIFF's size upright already.
        if orientation > 4 and picture.format != "TIFF":
            width, height = height, width
        return Header(height, width, orientation)


def is_image_file(path: Path) -> bool:
    """Whether the name is an image's. Hidden files, such as macOS's `._1.jpg`, are not."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def as_image(image: ArrayLike) -> np.ndarray:
    """Check a user's array and return it as C-ordered `uint8 (H, W, 3)`."""
    array = np.asarray(image)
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


def shrink(image: np.ndarray, side: int) -> np.ndarray:
    """The image at a working size: its longer side at most `side`."""
    return image if max(image.shape[:2]) <= side else resize(image, fitted_shape(image.shape, side))


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    too_large = f"{path}: more than the limit of {MAX_PIXELS:,} pixels; shrink or tile the image"
    try:
        with Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: empty, or not an image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F" or picture.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0).clip(min=0)
        picture = Image.fromarray(np.rint(values * (255 / (values.max() or 1))).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
