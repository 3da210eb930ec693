"""The images and videos that a command is to work on."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rcnn_jax.datasets.dataset import Dataset, ImageFile
from rcnn_jax.datasets.folders import by_folder, plain, unique_ids, walk
from rcnn_jax.datasets.load import load_dataset
from rcnn_jax.datasets.writers import IMAGES
from rcnn_jax.errors import InputError
from rcnn_jax.images import count_pages, is_image_file, load_image
from rcnn_jax.storage.outputs import DATASET_LEDGER

log = logging.getLogger(__name__)

_ANNOTATION_SUFFIXES = {".json", ".yaml", ".yml", ".xml", ".names", ".csv", ".tsv", ".labels"}
_UNREAD_PICTURES = ".jxl .jxr .exr .hdr .dcm .svg .eps .pdf .dng .cr2 .cr3 .nef .arw .raf .orf .rw2"
_VIDEOS = ".mp4 .m4v .mov .mkv .webm .avi .wmv .flv .mpg .mpeg .ts .mts .m2ts .3gp .ogv .mxf .vob .dv .y4m .h264 .hevc"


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


def videos_apart(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The videos, and the other inputs. A folder stands for its videos only if it has no images."""
    videos, others = list[Path](), []
    for path in paths:
        found = _originals(list(walk(path))) if path.is_dir() else [path]
        if found and all(_is_video(one) and one.exists() for one in found):
            videos += found
        else:
            others.append(path)
    return list({plain(video): video for video in videos}.values()), others


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS.split()


def _images_in(folder: Path) -> list[Path]:
    """The copies in a data set that we wrote count only if the folder holds nothing else to work on."""
    files, suffixes = list(walk(folder)), _UNREAD_PICTURES.split()
    if unread := [path for path in files if path.suffix.lower() in suffixes]:
        kinds = ", ".join(sorted({path.suffix.lower() for path in unread}))
        log.warning(f"Passed over {len(unread):,} files of formats that are not read ({kinds}), first {unread[0]}.")
    if videos := list(filter(_is_video, files)):
        log.warning(f"Passed over {len(videos):,} videos, first {videos[0]}; `rcnn detect` reads those that you name.")
    images, chosen = (list(filter(is_image_file, some)) for some in (files, _originals(files) or files))
    if len(chosen) < len(images):
        log.info(f"Passed over {len(images) - len(chosen):,} images in a data set that `rcnn detect` wrote.")
    return chosen


def _originals(files: list[Path]) -> list[Path]:
    """The images and videos that are not in a data set that we wrote."""
    ours = {folder for folder in by_folder(files) if folder.name == IMAGES and (folder / DATASET_LEDGER).exists()}
    return [path for path in files if _is_video(path) or (is_image_file(path) and path.parent not in ours)]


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
