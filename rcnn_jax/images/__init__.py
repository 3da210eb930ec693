"""Images are upright `uint8 (H, W, 3)` RGB. This package brings files, Pillow images and arrays to that form."""

from rcnn_jax.images.arrays import ImageLike, as_image, crop, fitted_shape, resize, shrink
from rcnn_jax.images.files import SUFFIXES, count_pages, is_image_file, load_image, read_header
from rcnn_jax.images.header import MAX_PIXELS, Header

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "Header",
    "ImageLike",
    "as_image",
    "count_pages",
    "crop",
    "fitted_shape",
    "is_image_file",
    "load_image",
    "read_header",
    "resize",
    "shrink",
]
