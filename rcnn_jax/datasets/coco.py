"""COCO: one JSON file of images, categories and annotations."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rcnn_jax.datasets.folders import Tree
from rcnn_jax.datasets.outlines import enclosing_box, rotated_box
from rcnn_jax.datasets.parsing import OPENING_BYTES, class_name, flag, number, opening, read_json, reading, stated_shape
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source

_CORNERS, _XYWH = 0, 1  # Detectron2's values of bbox_mode
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")


def find(tree: Tree) -> list[Source]:
    files = [path for path, keys in tree.json_keys.items() if _looks_like_coco(path, keys)]
    files = [path for path in files if not path.name.startswith(_OTHER_TASKS)] or files
    return [Source(path, partial(_read, path)) for path in files]


def from_xywh(bbox: Any) -> tuple[float, float, float, float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"a bbox is {bbox!r}, not [x, y, width, height]")
    x, y, width, height = (number(value, "a bbox's value") for value in bbox)
    return x, y, x + width, y + height


def id_text(value: Any) -> str:
    """The same for 7, "7" and 7.0, which a trip through a spreadsheet or a data frame mixes up."""
    return str(value).removesuffix(".0")


def to_xywh(box: Sequence[float]) -> list[float]:
    """To a thousandth of a pixel, which undoes float32's rounding of the file's decimals."""
    x1, y1, x2, y2 = box
    return [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]


def _looks_like_coco(path: Path, keys: set[str]) -> bool:
    if not keys:  # An export that failed still counts, so that reading it says what is wrong.
        return bool(re.search("coco|annotation|instances", path.name.lower())) and not opening(path)
    long_categories = "categories[" in keys and path.stat().st_size > OPENING_BYTES
    return "images[" in keys or {"annotations[", "image_id"} <= keys or long_categories


def _read(path: Path) -> Annotations:
    document = read_json(path)
    with reading(path):
        images = _by_id(document["images"], "file_name", "images")
        categories = _by_id(document["categories"], "name", "categories")
        objects: dict[str, list[Object]] = {image_id: [] for image_id in images}
        used = set()
        for annotation in document.get("annotations", []):
            image_id, category_id = id_text(annotation["image_id"]), id_text(annotation["category_id"])
            if image_id not in images:
                raise ValueError(f"an annotation has the unknown image id {image_id}")
            if category_id not in categories:
                raise ValueError(f"an annotation has the unknown category id {category_id}")
            used.add(category_id)
            name, crowd = class_name(categories[category_id]["name"]), flag(annotation.get("iscrowd"), "iscrowd")
            objects[image_id].append(Object(name, _box(annotation), crowd=crowd))
        annotations = _declare(categories, used)
        for image_id, image in images.items():
            labels = partial(Labels, path, objects[image_id], stated_shape(image.get("height"), image.get("width")))
            own_id = int(image_id) if isinstance(image["id"], float) else image["id"]
            name = image["file_name"].strip()
            annotations.records.append(Record(path, name, labels if "annotations" in document else None, own_id))
    return annotations


def _by_id(entries: list[Any], name: str, what: str) -> dict[str, Any]:
    """An entry may be repeated, as VIA repeats its categories, but an id has one meaning."""
    found: dict[str, Any] = {}
    for entry in entries:
        first = found.setdefault(id_text(entry["id"]), entry)
        if first[name] != entry[name]:
            raise ValueError(f"the {what} {first[name]!r} and {entry[name]!r} have the same id, {entry['id']}")
    return found


def _box(annotation: Any) -> Sequence[float]:
    polygons = annotation.get("segmentation")
    if not annotation.get("bbox") and polygons and isinstance(polygons, list):
        return enclosing_box([number(value, "a point") for polygon in polygons for value in polygon])
    mode = annotation.get("bbox_mode", _XYWH)
    if mode not in (_CORNERS, _XYWH):
        raise ValueError(f"a bbox_mode is {mode!r}; {_CORNERS} (corners) and {_XYWH} (corner and size) are read")
    if mode == _CORNERS:
        return [number(value, "a bbox's value") for value in annotation["bbox"]]
    attributes = annotation.get("attributes")  # CVAT's
    degrees = attributes.get("rotation", 0) if isinstance(attributes, dict) else 0
    return rotated_box(from_xywh(annotation["bbox"]), number(degrees, "a rotation"))


def _declare(categories: dict[str, Any], used: set[str]) -> Annotations:
    """Roboflow adds an unused category 0 as the parent of the real ones; it is no class."""
    parents = {category.get("supercategory") for category in categories.values()}
    real = [c for key, c in categories.items() if key in used or not (key == "0" and c["name"] in parents)]
    real.sort(key=lambda category: int(id_text(category["id"])))
    ids = {class_name(category["name"]): int(id_text(category["id"])) for category in real}
    groups = {class_name(one["name"]): str(one["supercategory"]) for one in real if one.get("supercategory")}
    return Annotations(classes=list(ids), category_ids=ids, groups=groups)
