"""CVAT for images: one `annotations.xml`."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from rcnn_jax.datasets.folders import Tree
from rcnn_jax.datasets.outlines import enclosing_box, rotated_box
from rcnn_jax.datasets.parsing import class_name, number, opening, read_xml, reading, stated_shape
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source
from rcnn_jax.datasets.words import folded
from rcnn_jax.errors import InputError


def find(tree: Tree) -> list[Source]:
    sources = []
    for path in tree.with_suffix(".xml"):
        if folded(path.stem) not in tree.image_names and "<annotations" in opening(path):
            root = read_xml(path)
            subsets = dict.fromkeys(image.get("subset") for image in root.findall("image")) or [None]
            sources += [Source(path, partial(_read, path, root, subset), subset) for subset in subsets]
    return sources


def _read(path: Path, root: Element, subset: str | None) -> Annotations:
    if root.find("track") is not None:
        raise InputError(f"{path}: holds video tracks; export it as 'CVAT for images'")
    annotations = Annotations(classes=[(name.text or "").strip() for name in root.iterfind("meta//labels/label/name")])
    with reading(path):
        for image in root.findall("image"):
            if image.get("subset") == subset:
                shapes = [shape for shape in image if shape.tag in ("box", "polygon")]
                objects = [Object(class_name(shape.get("label")), _box(shape)) for shape in shapes]
                others = sum(shape.tag not in ("box", "polygon", "tag") for shape in image)
                size = stated_shape(image.get("height"), image.get("width"))
                labels = partial(Labels, path, objects, size, skipped=others)
                annotations.records.append(Record(path, image.attrib["name"].strip(), labels, subset=subset or ""))
    return annotations


def _box(shape: Element) -> Sequence[float]:
    if shape.tag == "polygon":
        return enclosing_box([number(value, "a point") for value in re.split("[;,]", shape.attrib["points"])])
    corners = [number(shape.get(name), name) for name in ("xtl", "ytl", "xbr", "ybr")]
    return rotated_box(corners, number(shape.get("rotation", 0), "rotation"))
