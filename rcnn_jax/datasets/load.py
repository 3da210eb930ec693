"""Read a folder of labelled images, in whichever format it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import get_args

import numpy as np

from rcnn_jax.datasets.assembly import Labelled, classes_and_samples, collecting, respelt
from rcnn_jax.datasets.catalogue import Catalogue
from rcnn_jax.datasets.dataset import Dataset, ImageFile, Note
from rcnn_jax.datasets.folders import Tree, path_parts, plain, unique_ids
from rcnn_jax.datasets.formats import Found, recognise, way_to_give
from rcnn_jax.datasets.records import Annotations, Record
from rcnn_jax.datasets.samples import ImageSize
from rcnn_jax.datasets.spelling import usual_spellings
from rcnn_jax.datasets.splits import Splits
from rcnn_jax.errors import InputError

# How far apart, in pixels, a converter's rounding and its way of counting can leave two copies of a box.
_CONVERSION_ERROR = 2.5


def load_dataset(
    path: str | PathLike[str],
    split: str | PathLike[str] | None = None,
    prefer: Sequence[str] = (),
    errors: list[str] | None = None,
    *,
    image_size: ImageSize | None = None,
    keep_missing: bool = False,
) -> Dataset:
    """Read VOC, COCO, YOLO, CVAT, LabelMe, Label Studio or CSV labels, from a folder or its annotation file.

    Args:
        split: A split's name, or a text file of image ids.
        prefer: Without a `split`, the first of these that exists is read. `["train"]` never reads held-out images.
        errors: Given a list, an image whose labels cannot be read is left out, and the message added, not raised.
        image_size: Where a label file states another size than its image's, the one that the boxes were drawn at.
        keep_missing: Keep the labels of images that are not there, which is enough to score saved detections.
    """
    if image_size not in (None, *get_args(ImageSize)):
        raise InputError(f"image_size is {image_size!r}; it must be 'stated' or 'real'")
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    tree = Tree(Path(path))
    reader = _Reader(tree, None if split is None else fspath(split), prefer, errors, image_size, keep_missing)
    found = recognise(tree)
    if len(found) == 1:
        return reader.read(found[0])
    options = ", ".join(f"{way_to_give(one, found)} ({one.format.name})" for one in found)
    try:
        first, *others = [reader.read(found[0]), *(replace(reader, errors=[]).read(one) for one in found[1:])]
        # Tables made from XML files are often all that tells the splits apart.
        if divided := next((other for other in others if other.split and not first.split), None):
            others = [replace(reader, prefer=(), errors=[]).read(one) for one in found[1:]]
    except InputError as error:
        raise InputError(f"{error}. It holds labels in several formats; you can give one of {options}") from error
    if not all(_agree(first, other) for other in others):
        raise InputError(f"{path}: holds labels in several formats, which differ; give one of {options}")
    return _within(first, divided) if divided else first


@dataclass(frozen=True)
class _Reader:
    tree: Tree
    split: str | None
    prefer: Sequence[str]
    errors: list[str] | None
    image_size: ImageSize | None
    keep_missing: bool

    def read(self, found: Found) -> Dataset:
        catalogue = Catalogue(self.tree, found)
        splits = Splits(catalogue)
        split, annotations = (self.split, splits.named(self.split)) if self.split else splits.default(self.prefer)
        notes = list(annotations.notes)
        records = self._with_images(annotations, split, notes, is_one_file=not found.sources[0].files)
        files = _files(records)
        labelled = self._labels(files, records, notes)
        if not annotations.classes:
            labelled = respelt(labelled, usual_spellings(catalogue.class_names), notes)
        classes, samples = classes_and_samples(labelled, annotations.classes, notes, self.image_size, self.errors)
        return Dataset(classes, samples, split, files, annotations.category_ids, annotations.groups, tuple(notes))

    def _with_images(
        self, annotations: Annotations, split: str | None, notes: list[Note], is_one_file: bool
    ) -> list[Record]:
        """The records whose images are there. An annotation file given with no images at all is kept, for scoring."""
        present = [record for record in annotations.records if record.image]
        missing = [record for record in annotations.records if not record.image]
        is_for_scoring = self.keep_missing or (self.tree.given.is_file() and not self.tree.images and not present)
        if is_one_file and is_for_scoring and annotations.records:
            return annotations.records
        if not present:
            cause = "none is listed"
            if missing:
                cause = f"{missing[0].file} labels {missing[0].written}, which is not there"
                cause += "" if self.tree.images else "; give a folder that holds both the labels and the images"
            raise InputError(f"{self.tree.given}: no images{f' in the split {split}' if split else ''}; {cause}")
        if is_one_file:
            notes += [Note("listed images that are not there", _image(record)) for record in missing]
        else:
            notes += [Note("label files with no image", record.file) for record in missing]
        return present

    def _labels(self, files: Sequence[ImageFile], records: Sequence[Record], notes: list[Note]) -> Labelled:
        labelled = []
        for file, record in zip(files, records, strict=True):
            if not record.labels:
                notes.append(Note("unlabelled images skipped", file.path))
                continue
            with collecting(self.errors):
                labelled.append((file, record.labels()))
        return labelled


def _image(record: Record) -> Path:
    """The record's image, or where it would be."""
    return record.image or record.file.parent.joinpath(*path_parts(record.written))


def _files(records: Sequence[Record]) -> tuple[ImageFile, ...]:
    """COCO's ids serve unless they repeat, as they do across Roboflow's splits."""
    given, images = [record.id for record in records if record.id is not None], list(map(_image, records))
    ids: Sequence[str | int] = given if len(set(map(str, given))) == len(records) else unique_ids(images)
    return tuple(map(ImageFile, ids, images))


def _within(whole: Dataset, part: Dataset) -> Dataset:
    """The images of another format's split."""
    paths = {plain(file.path) for file in part.files}
    samples = tuple(sample for sample in whole if plain(sample.path) in paths)
    files = tuple(file for file in whole.files if plain(file.path) in paths)
    return replace(whole, samples=samples, files=files, split=part.split)


def _agree(first: Dataset, second: Dataset) -> bool:
    """Whether two formats give the same images the same boxes. Classes that one only numbers may have any names."""
    # An image that is neither a sample nor the subject of a note has had its error reported.
    accounted = {sample.path for sample in first} | {note.file for note in first.notes}
    failed = {plain(file.path) for file in first.files if file.path not in accounted}
    ours, theirs = ({plain(one.path): one for one in dataset if len(one.boxes)} for dataset in (first, second))
    if ours.keys() != theirs.keys() - failed:
        return False
    is_numbered = all(map(str.isdecimal, second.classes))
    for path, sample in ours.items():
        other = theirs[path]
        same = abs(sample.boxes[:, None] - other.boxes).max(axis=2) <= _CONVERSION_ERROR
        if not is_numbered:
            same &= np.array(first.classes)[sample.labels, None] == np.array(second.classes)[other.labels]
        if not (same.any(axis=0).all() and same.any(axis=1).all()):
            return False
    return True
