"""Image files: which names are theirs, which reader opens each, and what is said when it cannot."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import Image

from rcnn_jax.errors import InputError, optional_module
from rcnn_jax.images.header import MAX_PIXELS, Header
from rcnn_jax.images.pillow import PillowFile

SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "jpg jpeg jpe jfif mpo png apng webp tif tiff btf bmp dib gif avif avifs heic heif heics hif",
        "jp2 j2k j2c jpc jpf jpx pbm pgm ppm pnm pfm fits",
        "blp bw cur dcx dds flc fli icns ico im msp pcx psd pxr qoi ras rgb rgba sgi tga xbm xpm",
    )
    for suffix in family.split()
)

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class Reader(Protocol):
    """An open image file. Asked for a page that it lacks, it raises EOFError."""

    def count_pages(self) -> int: ...

    def header(self) -> Header: ...

    def load(self, page: int) -> np.ndarray: ...


def load_image(path: str | PathLike[str], page: int = 0) -> np.ndarray:
    """The picture that a viewer shows: upright, with transparency over white.

    `page` chooses among a TIFF's pages or an animation's frames, counting from 0.
    """
    with _opened(path) as reader:
        try:
            if page < 0:
                raise EOFError
            return reader.load(page)
        except EOFError:
            raise InputError(f"{path}: ends before page {page}, counting from 0") from None


def read_header(path: str | PathLike[str]) -> Header:
    """The first page's size and orientation, without decoding the pixels."""
    with _opened(path) as reader:
        return reader.header()


def count_pages(path: str | PathLike[str]) -> int:
    """How many pages or frames a file has, without decoding them. Previews and thumbnails do not count."""
    with _opened(path) as reader:
        return reader.count_pages()


def is_image_file(path: Path) -> bool:
    """Whether the name is an image's. Hidden files, such as macOS's `._1.jpg`, are not."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Turn whatever a damaged image makes a decoder raise into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name}: more than the limit of {MAX_PIXELS:,} pixels; shrink or tile the image") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{name}: empty, or not an image") from None
    except (EOFError, IndexError, struct.error):
        raise InputError(f"{name}: damaged or cut short") from None
    except Exception as error:  # each codec has exceptions of its own
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{name}: {cause or type(error).__name__}") from error


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Reader]:
    with decoding(path), Path(path).open("rb") as file:
        yield reader_for(file)


def reader_for(file: BinaryIO) -> Reader:
    """The reader for a file's first bytes, whatever its name. Those of the rarer formats are imported only now."""
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if start.startswith(_TIFF_STARTS):
        from rcnn_jax.images.tiff import TiffFile

        return TiffFile(file)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start:
        return PillowFile(file, optional_module("pillow_heif", f"{file.name}: a HEIC image").HeifImageFile(file))
    return PillowFile(file, Image.open(file))
