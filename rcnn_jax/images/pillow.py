"""Every format but TIFF, through Pillow; and through imagecodecs where Pillow would drop the low byte of a colour."""

import io
import struct
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from rcnn_jax.images.colours import picture_to_rgb, samples_to_rgb
from rcnn_jax.images.header import Header, make_header, upright

# Their further frames are previews, depth maps or layers of the first.
_ONE_PICTURE = ("MPO", "PSD")


class PillowFile:
    """An open image file, and the Pillow image that has read its header."""

    def __init__(self, file: BinaryIO, picture: ImageFile.ImageFile) -> None:
        self.file, self.picture = file, picture
        # An animated PNG may start with a still for viewers that cannot play it, which is not one of its frames.
        self.skipped = int(picture.info.get("default_image", False))

    def count_pages(self) -> int:
        return 1 if self.picture.format in _ONE_PICTURE else getattr(self.picture, "n_frames", 1) - self.skipped

    def header(self) -> Header:
        if self.picture.format == "PNG":
            self.picture.info.update(_png_metadata(self.file))
        return header_of(self.picture)

    def load(self, page: int) -> np.ndarray:
        if page and self.picture.format in _ONE_PICTURE:
            raise EOFError
        orientation, frame = self.header().orientation, self._frame(page)
        samples = self._deep_samples(frame)
        if samples is not None:
            return upright(samples_to_rgb(samples), orientation)
        self.picture.seek(frame)
        make_header(self.picture.height, self.picture.width, orientation)  # a later page may be over the limit
        return upright(picture_to_rgb(self.picture), orientation)

    def _frame(self, page: int) -> int:
        """Pillow's number for a page. A HEIC file opens at its main picture, wherever that is; it is page 0."""
        main = self.picture.tell()
        return self.skipped + (main if page == 0 else page - (page <= main))

    def _deep_samples(self, frame: int) -> np.ndarray | None:
        """All the bits of a file that has more than Pillow keeps; None for any other."""
        if self.picture.format == "PNG" and str(self.picture.tile[0].args).endswith(";16B"):
            import imagecodecs

            if self.count_pages() + self.skipped <= frame:
                raise EOFError
            content = self._content()
            return (
                imagecodecs.apng_decode(content)[frame] if self.count_pages() > 1 else imagecodecs.png_decode(content)
            )
        if self.picture.format == "JPEG2000" and self.picture.mode in ("LA", "RGB", "RGBA") and not frame:
            import imagecodecs

            samples = imagecodecs.jpeg2k_decode(self._content(), planar=False)
            return None if samples.dtype == np.uint8 else samples
        if self.picture.format == "PPM" and self.picture.mode == "RGB" and not frame:
            return self._deep_pixmap()
        return None

    def _deep_pixmap(self) -> np.ndarray | None:
        """Pillow keeps 16 bits only of grey, so a colour PPM is read as a grey one three times as wide."""
        codec, _, start, arguments = self.picture.tile[0]
        if not isinstance(arguments, tuple) or arguments[1] < 256:
            return None
        width, height = self.picture.size
        header = f"{'P2' if codec == 'ppm_plain' else 'P5'} {3 * width} {height} 65535\n"
        grey = type(self.picture)(io.BytesIO(header.encode() + self._content(start)))
        return np.asarray(grey).reshape(height, width, 3)

    def _content(self, start: int = 0) -> bytes:
        self.file.seek(start)
        return self.file.read()


def header_of(picture: Image.Image) -> Header:
    """A Pillow image's header, from the metadata that it has read so far."""
    tag = None
    with suppress(SyntaxError, ValueError, struct.error):  # damaged EXIF
        # Not the PNG class's own method, which decodes the pixels to see what follows them.
        tag = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return make_header(picture.height, picture.width, tag)


def _png_metadata(file: BinaryIO) -> dict:
    """A PNG's EXIF and text, which may follow its pixels. Those are skipped, not decoded."""
    position, chunks = file.tell(), PngImagePlugin.PngStream(file)
    next_chunk = 8
    with suppress(SyntaxError, OSError, struct.error):  # the end of the file
        while True:
            file.seek(next_chunk)
            kind, start, length = chunks.read()
            if kind in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
                chunks.call(kind, start, length)
            next_chunk = start + length + 4
    file.seek(position)
    return chunks.im_info
