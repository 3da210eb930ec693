"""The images that a command is to work on."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rcnn_jax.datasets.dataset import Dataset, ImageFile
from rcnn_jax.datasets.folders import unique_ids, walk
from rcnn_jax.datasets.load import load_dataset
from rcnn_jax.errors import InputError
from rcnn_jax.images import count_pages, is_image_file, load_image

log = logging.getLogger(__name__)

_ANNOTATION_SUFFIXES = {".json", ".yaml", ".yml", ".xml", ".names", ".csv", ".tsv", ".labels"}
_UNREAD_PICTURES = ".jxl .jxr .exr .hdr .dcm .svg .eps .pdf .dng .cr2 .cr3 .nef .arw .raf .orf .rw2"


def list_inputs(paths: Sequence[Path], split: str | None = None) -> Dataset:
    """Every page of image files and folders of them; or a data set's split, with its ids and order. See `files`."""
    if split is not None or any(path.suffix.lower() in _ANNOTATION_SUFFIXES for path in paths):
        if len(paths) != 1:
            raise InputError("a split, or an annotation file, goes with exactly one data set")
        dataset = load_dataset(paths[0], split, errors=[])
    else:
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(f"{missing[0]}: no such file or folder")
        listed = (image for path in paths for image in (_images_in(path) if path.is_dir() else [path]))
        images = list({os.path.normpath(image.absolute()): image for image in listed}.values())
        dataset = Dataset((), (), files=tuple(_pages(images)))
    if not dataset.files:
        raise InputError(f"no images in {', '.join(map(str, paths)) or 'the input'}")
    return dataset


def _images_in(folder: Path) -> list[Path]:
    files, suffixes = list(walk(folder)), _UNREAD_PICTURES.split()
    if unread := [path for path in files if path.suffix.lower() in suffixes]:
        kinds = ", ".join(sorted({path.suffix.lower() for path in unread}))
        log.warning(f"Passed over {len(unread):,} files of formats that are not read ({kinds}), first {unread[0]}.")
    return list(filter(is_image_file, files))


def _pages(images: list[Path]) -> Iterator[ImageFile]:
    """A file's only page has the file's id, and one of several has `ID#PAGE`."""
    ids = unique_ids(images)
    taken = {image_id.casefold() for image_id in ids}
    for image_id, path in zip(ids, images, strict=True):
        pages, page_ids = range(_pages_to_try(path)), [image_id]
        if len(pages) > 1:
            mark = "#"
            while any(f"{image_id}{mark}{page}".casefold() in taken for page in pages):
                mark += "#"
            page_ids = [f"{image_id}{mark}{page}" for page in pages]
            taken.update(map(str.casefold, page_ids))
        yield from (ImageFile(page_ids[page], path, page) for page in pages)


def _pages_to_try(path: Path) -> int:
    """A file's pages; of a damaged file, the good ones and the first bad one, which the run will name."""
    with suppress(InputError):
        return count_pages(path)
    good = 0
    with suppress(InputError):
        while True:
            load_image(path, good)
            good += 1
    return good + 1
