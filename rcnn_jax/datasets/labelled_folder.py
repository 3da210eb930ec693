"""Detections written as a whole data set, to be corrected and trained on."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rcnn_jax.boxes import clip, sizes
from rcnn_jax.datasets.copies import copy_names, copy_of
from rcnn_jax.datasets.dataset import ImageFile
from rcnn_jax.datasets.writers import IMAGES, WRITERS, Labelled, files_of
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError
from rcnn_jax.images import is_image_file
from rcnn_jax.storage.outputs import DATASET_LEDGER, check_replaceable, output_file
from rcnn_jax.stream import parallel_map, progress

Item = tuple[ImageFile, Detections, np.ndarray | None]
"""An image and what was found in it; and, for a video's frame, its pixels."""


class LabelledFolder:
    """Copies of the images, and their labels in any of the formats of `WRITERS`.

    Once any label or image there has been changed, the data set is the user's, and nothing more is written to it.
    """

    def __init__(self, folder: Path, formats: Collection[str], classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes
        self.writers = [writer for name, writer in WRITERS.items() if name in formats]
        if "voc-dataset" in formats and (odd := [name for name in classes if re.search(r"[\x00-\x08\x0b-\x1f]", name)]):
            raise InputError(f"VOC's XML cannot hold the class name {odd[0]!r}; choose another format")
        self._check_unchanged()

    def write(self, files: Iterable[ImageFile], items: Iterable[Item]) -> None:
        """`items` are those of `files`. The files that describe the whole go last, so a killed run leaves none."""
        names = copy_names(files)
        self._check_unchanged()
        self._check_none_left_over(set(names.values()))
        whole = {path: text for writer in self.writers for path, text in writer.whole.items()}
        for path in whole:
            (self.folder / path).unlink(missing_ok=True)
        images = list(progress(parallel_map(partial(self._write_image, names), items), "labels", len(names)))
        for path, text in whole.items():
            self._store(path, text(images, self.classes).encode())

    def _write_image(self, names: dict[ImageFile, str], item: Item) -> Labelled:
        """The labels go first, as YOLO takes an image without any for background."""
        file, found, frame = item
        content, shape = copy_of(file, frame)
        boxes = clip(found.boxes, shape)
        kept = (sizes(boxes) >= 1).all(axis=1)
        image = Labelled(names[file], shape, boxes[kept], found.labels[kept])
        for writer in self.writers:
            for path, text in files_of(image, writer, self.classes).items():
                self._store(path, text.encode())
        self._store(f"{IMAGES}/{image.name}", content)
        return image

    def _store(self, path: str, content: bytes) -> None:
        with output_file(self.folder / path, DATASET_LEDGER) as file:
            file.write(content)

    def _images(self) -> list[Path]:
        return sorted(filter(is_image_file, (self.folder / IMAGES).rglob("*")))

    def _check_unchanged(self) -> None:
        patterns = [pattern for writer in WRITERS.values() for pattern in (*writer.each, *writer.whole)]
        labels = [path for pattern in patterns for path in self.folder.glob(pattern) if not path.name.startswith(".")]
        places = [self.folder / pattern for pattern in (*patterns, f"{IMAGES}/*")]  # a file may be in a folder's way
        for path in [*labels, *places, *self._images()]:
            check_replaceable(path, DATASET_LEDGER)

    def _check_none_left_over(self, names: set[str]) -> None:
        """Another run's images would stay in the data set, with labels that may count other classes."""
        if other := next((path for path in self._images() if path.name not in names), None):
            raise InputError(f"{other}: is from a run on other images; choose another output, or empty this one")
