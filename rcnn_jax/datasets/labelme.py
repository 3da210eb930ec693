"""LabelMe: one JSON file an image."""

import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from rcnn_jax.datasets.folders import Tree, by_folder
from rcnn_jax.datasets.outlines import centred_box, enclosing_box
from rcnn_jax.datasets.parsing import class_name, number, read_json, reading, stated_shape
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source
from rcnn_jax.datasets.words import folded
from rcnn_jax.errors import InputError

_AREAS = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")
_MARKS = ("point", "points", "line", "linestrip")


def find(tree: Tree) -> list[Source]:
    sources = []
    for folder, files in by_folder(tree.json_keys).items():
        if whole := {path for path in files if "shapes[" in tree.json_keys[path]}:
            # A damaged file counts if it is named after an image, so that reading it says what is wrong.
            files = [path for path in files if path in whole or folded(path.stem) in tree.image_names]
            sources.append(Source(folder, partial(_read, tree, files), files=files))
    return sources


def named_in_file(record: Record, images: list[Path]) -> list[Path]:
    """Between `a.jpg` and `a.png`, `imagePath` decides."""
    return [image for image in images if image.name == _image_path(record.file).name]


def _read(tree: Tree, files: list[Path]) -> Annotations:
    """`imagePath` goes stale when files are renamed or moved, so an image beside the file, of its stem, comes first."""
    beside = {image.stem for image in tree.images.get(files[0].parent, ())}
    annotations = Annotations()
    for path in files:
        written = path.stem
        if path.stem not in beside:
            stated = _image_path(path)
            is_own = stated.stem == path.stem or folded(path.stem) not in tree.image_names
            if is_own and not stated.anchor and (path.parent / stated.as_posix()).is_file():
                written = stated.as_posix()
        annotations.records.append(Record(path, written, partial(_read_labels, path)))
    return annotations


def _image_path(path: Path) -> PureWindowsPath:
    with suppress(InputError), reading(path):
        return PureWindowsPath(read_json(path)["imagePath"])
    return PureWindowsPath()


def _read_labels(path: Path) -> Labels:
    """Polygons of one label and group are the parts of one object."""
    document = read_json(path)
    with reading(path):
        areas = [shape for shape in document["shapes"] if _kind(shape) in _AREAS]
        corners: dict[tuple[str, bool, Any], list[float]] = defaultdict(list)
        for index, shape in enumerate(areas):
            is_part = _kind(shape) == "polygon" and shape.get("group_id") is not None
            corners[class_name(shape["label"]), is_part, shape["group_id"] if is_part else index] += _box(shape)
        objects = [Object(name, enclosing_box(points)) for (name, _, _), points in corners.items()]
        size = stated_shape(document.get("imageHeight"), document.get("imageWidth"))
        return Labels(path, objects, size, skipped=len(document["shapes"]) - len(areas))


def _kind(shape: Any) -> str:
    kind = (shape.get("shape_type") or "polygon").strip().lower()
    if kind not in _AREAS + _MARKS:
        raise ValueError(f"the shape_type {kind!r} is none of {', '.join(_AREAS + _MARKS)}")
    return kind


def _box(shape: Any) -> list[float]:
    points = [number(value, "a point") for x, y in shape["points"] for value in (x, y)]
    if _kind(shape) == "circle":  # its centre, and a point on its rim
        diameter = 2 * math.dist(points[:2], points[2:])
        return centred_box(points[0], points[1], diameter, diameter)
    return enclosing_box(points)
