"""TIFF files, through tifffile: Pillow knows few of the sample types and layouts that instruments write."""

import copy
import struct
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from rcnn_jax.images.colours import opacity_of, over_white, picture_to_rgb, to_bytes
from rcnn_jax.images.header import Header, make_header, upright

_PLAIN_MODELS = {PHOTOMETRIC[name] for name in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED")}
_CONVERTED_MODELS = {PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB}


class TiffFile:
    """An open TIFF file. Its pages are its full pictures: not thumbnails, a pyramid's levels or masks."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.tiff = file, tifffile.TiffFile(file)

    def count_pages(self) -> int:
        count = sum(1 for _ in self._pages())
        # tifffile stops without an error at a page that lies past the end of the file.
        self.file.seek(self.tiff.pages.next_page_offset or 0)
        (following,) = struct.unpack(self.tiff.tiff.offsetformat, self.file.read(self.tiff.tiff.offsetsize))
        if following >= self.tiff.filehandle.size:
            raise EOFError
        return count

    def header(self) -> Header:
        return _header_of(self._page(0))

    def load(self, page: int) -> np.ndarray:
        found = self._page(page)
        orientation = _header_of(found).orientation
        if found.photometric not in _PLAIN_MODELS | _CONVERTED_MODELS:
            raise ValueError("holds raw sensor data or an unusual colour model; save it as grey or RGB")
        if found.photometric in _PLAIN_MODELS and found.bitspersample >= 8:
            return upright(_to_rgb(found), orientation)
        # YCbCr, Lab and faxes are left to Pillow, which turns a TIFF as it decodes it.
        picture = Image.open(self.file, formats=["TIFF"])
        picture.seek(found.index)
        picture.getexif()[ExifTags.Base.Orientation] = orientation
        return np.asarray(picture_to_rgb(picture))

    def _pages(self) -> Iterator[TiffPage]:
        for page in (frame.aspage() for frame in self.tiff.pages):
            alone = not self.tiff.pages.is_multipage and not page.subifds
            if alone or not (page.is_reduced or page.is_mask):
                yield page
            if alone and self.tiff.imagej_metadata:
                # Of a stack over 4 GB, ImageJ describes only the first page; the others' pixels follow its own.
                yield from (_following(page, n) for n in range(1, self.tiff.imagej_metadata.get("images", 1)))

    def _page(self, number: int) -> TiffPage:
        for page in islice(self._pages(), number, None):
            return page
        raise EOFError


def _following(first: TiffPage, number: int) -> TiffPage:
    page = copy.copy(first)
    page.dataoffsets = tuple(offset + number * first.nbytes for offset in first.dataoffsets)
    return page


def _header_of(page: TiffPage) -> Header:
    return make_header(page.imagelength, page.imagewidth, page.tags.valueof(ExifTags.Base.Orientation))


def _to_rgb(page: TiffPage) -> Image.Image:
    colours, opacity = _colours_and_opacity(page, _samples(page))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        inks = np.rint(colours * (255 / (1 if colours.dtype.kind == "f" else 2**page.bitspersample - 1)))
        cmyk = Image.frombytes("CMYK", (page.imagewidth, page.imagelength), inks.astype(np.uint8).tobytes())
        return over_white(np.asarray(cmyk.convert("RGB")), opacity)
    if page.photometric == PHOTOMETRIC.PALETTE:
        return over_white((np.asarray(page.colormap).T >> 8).astype(np.uint8)[colours[..., 0]], opacity)
    if "GDAL_NODATA" in page.tags and colours.dtype != np.uint8:
        colours = np.where(colours == page.nodata, np.nan, colours)
    colours = to_bytes(colours)
    return over_white(255 - colours if page.photometric == PHOTOMETRIC.MINISWHITE else colours, opacity)


def _samples(page: TiffPage) -> np.ndarray:
    """`(H, W, samples)`, whether the file stores them pixel by pixel or plane by plane."""
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise ValueError("holds a volume or complex numbers, not a picture; save it as grey or RGB pages")
    if any(a + n > page.parent.filehandle.size for a, n in zip(page.dataoffsets, page.databytecounts, strict=False)):
        raise ValueError("image file is truncated")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _colours_and_opacity(page: TiffPage, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Of many bands, the first three are shown as red, green and blue, as map viewers do."""
    first_extra = samples.shape[2] - len(page.extrasamples)
    kinds = dict(enumerate(page.extrasamples, first_extra))
    alpha = next((band for band, kind in kinds.items() if kind != EXTRASAMPLE.UNSPECIFIED), None)
    bands = 4 if page.photometric == PHOTOMETRIC.SEPARATED else 3 if (alpha or samples.shape[2]) >= 3 else 1
    colours = samples[..., :bands]
    if alpha is None:
        return colours, None
    opacity = opacity_of(samples[..., alpha, None], samples)
    if kinds[alpha] == EXTRASAMPLE.ASSOCALPHA:  # stored already multiplied by their opacity
        plain = colours / np.where(opacity > 0, opacity, 1)
        whole = colours.dtype.kind != "f"
        colours = np.rint(plain).clip(max=np.iinfo(colours.dtype).max).astype(colours.dtype) if whole else plain
    return colours, opacity
