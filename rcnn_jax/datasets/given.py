"""A data set from a user's own arrays."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_jax.boxes import as_boxes
from rcnn_jax.datasets.assembly import classes_and_samples, respelt
from rcnn_jax.datasets.dataset import Dataset, ImageFile, Note
from rcnn_jax.datasets.folders import plain, unique_ids
from rcnn_jax.datasets.parsing import class_name, reading
from rcnn_jax.datasets.records import Labels, Object
from rcnn_jax.datasets.spelling import usual_spellings
from rcnn_jax.errors import InputError


def from_boxes(images: Mapping[Any, Any], classes: Sequence[str] | None) -> Dataset:
    """See `Dataset.from_boxes`."""
    paths, declared, notes = _paths(images), _declared(classes), list[Note]()
    files = tuple(map(ImageFile, unique_ids(paths), paths))
    labelled = [(file, _labels(file.path, given, declared)) for file, given in zip(files, images.values(), strict=True)]
    if not declared:
        names = (one.name for _, labels in labelled for one in labels.objects)
        labelled = respelt(labelled, usual_spellings(names), notes)
    return Dataset(*classes_and_samples(labelled, declared, notes), files=files, notes=tuple(notes))


def _paths(images: Mapping[Any, Any]) -> list[Path]:
    if not isinstance(images, Mapping) or not images or not all(isinstance(key, str | PathLike) for key in images):
        raise InputError("give a dictionary from the path of each image file to its (boxes, names)")
    paths = list(map(Path, images))
    if folder := next(filter(Path.is_dir, paths), None):
        raise InputError(f"{folder}: is a folder; name an image file")
    if repeated := [path for path, times in Counter(map(plain, paths)).items() if times > 1]:
        raise InputError(f"{repeated[0]}: is given twice, by different paths")
    return paths


def _declared(classes: Sequence[str] | None) -> list[str]:
    names = [] if classes is None else [str(name).strip() for name in classes]
    if isinstance(classes, str) or len(set(names) - {""}) < len(names):
        raise InputError(f"classes must be a list of different names; got {classes!r}")
    return names


def _labels(path: Path, given: Any, declared: list[str]) -> Labels:
    with reading(path):
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise ValueError("give a pair (boxes, names); for an image with no objects, ([], [])")
        try:
            boxes = as_boxes(given[0]).tolist()
        except InputError as error:  # it does not know the image
            raise ValueError(error) from None
        names = [given[1]] * len(boxes) if isinstance(given[1], str) else np.asarray(given[1], object).tolist()
        if np.shape(names) != (len(boxes),):
            raise ValueError(f"{len(boxes)} boxes need as many names, in a list; got the shape {np.shape(names)}")
        return Labels(path, [Object(_name(name, declared), box) for name, box in zip(names, boxes, strict=True)])


def _name(given: Any, declared: list[str]) -> str:
    """A whole number is an index into the declared classes, if there are any."""
    if not isinstance(given, str | None):
        if not float(given).is_integer():  # as with the NaN of a table's empty cell
            raise ValueError(f"a class is {given!r}, neither a name nor an index")
        given = declared[int(given)] if 0 <= given < len(declared) else int(given)
    if declared and class_name(given) not in declared:
        raise ValueError(f"the class {given!r} is not among the {len(declared)} classes")
    return class_name(given)
