"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in per cent of the image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from rcnn_jax.datasets.folders import Tree
from rcnn_jax.datasets.outlines import enclosing_box, rotated_box
from rcnn_jax.datasets.parsing import class_name, number, read_json, reading, stated_shape
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source
from rcnn_jax.datasets.words import folded
from rcnn_jax.images import is_image_file

_NAME_KEYS = ("rectanglelabels", "polygonlabels", "labels")

# A shape's `value`, with the image's `original_width` and `original_height`.
Region = dict[str, Any]


def find(tree: Tree) -> list[Source]:
    return [Source(path, partial(_read, tree, path)) for path, keys in tree.json_keys.items() if _is_export(keys)]


def _is_export(keys: set[str]) -> bool:
    has_tasks = "data" in keys and bool(keys & {"annotations[", "completions["})
    return "images[" not in keys and (has_tasks or bool(keys & {"result[", "rectanglelabels[", "polygonlabels["}))


def _read(tree: Tree, path: Path) -> Annotations:
    document = read_json(path)
    with reading(path):
        versions: dict[str, list[list[Region]]] = defaultdict(list)
        for task in document if isinstance(document, list) else [document]:
            versions[_image_path(task)] += _versions(task)
    names = _local_names(tree, list(versions))
    return Annotations(
        [
            Record(path, name, partial(_labels, path, name, found) if found else None)
            for name, found in zip(names, versions.values(), strict=True)
        ]
    )


def _image_path(task: Any) -> str:
    """The task's image is a URL, under a key that the project chose."""
    images: dict[str, str] = {}
    for key, value in task.get("data", task).items():
        if isinstance(value, str):
            url = urlsplit(value)
            for path in (*parse_qs(url.query).get("d", ()), unquote(url.path), value):
                if is_image_file(Path(path)):
                    images.setdefault(key, re.sub(r"^/data/upload/(\d+/)?", "", path))
    if not images:
        raise ValueError(f"the task {task.get('id')} names no image file")
    first = images.get("image") or next(iter(images.values()))
    if "image" not in images and not all(first.endswith(Path(path).name) for path in images.values()):
        raise ValueError(f"the task {task.get('id')} names several images; call the labelled one `image`")
    return first


def _local_names(tree: Tree, paths: list[str]) -> list[str]:
    """Uploading tidies a name and puts eight hex digits before it. That is undone if the files need it, and can be."""
    tidied = defaultdict(set)
    for name in (image.name for images in tree.images.values() for image in images):
        tidied[re.sub(r"[^-\w.]", "", name.replace(" ", "_"))].add(name)
    originals = [re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", path) for path in paths]
    originals = [min(tidied[path]) if len(tidied[path]) == 1 else path for path in originals]
    uploads = defaultdict(list)
    for path, original in zip(paths, originals, strict=True):
        uploads[original].append(path)
    return [
        path if folded(PurePosixPath(path).name) in tree.image_names or len(uploads[original]) > 1 else original
        for path, original in zip(paths, originals, strict=True)
    ]


def _versions(task: Any) -> list[list[Region]]:
    """The regions of each annotation of a task. Predictions and cancelled annotations are not labels."""
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [item for items in lists for item in items if isinstance(item, dict) and "original_width" in item]
        return [regions] if regions or task.get("annotation_id") else []
    done = [one for one in task.get("annotations", task.get("completions", [])) if not one.get("was_cancelled")]
    return [_regions(one["result"]) for one in [one for one in done if one.get("ground_truth")] or done]


def _regions(results: list[Any]) -> list[Region]:
    """A shape and its label may be two results with one id."""
    regions: dict[object, Region] = defaultdict(dict)
    for index, result in enumerate(results):
        if "original_width" in result or result.get("type", "").startswith(("rectangle", "polygon")):
            size = {key: result.get(key) for key in ("original_width", "original_height")}
            regions[result.get("id", index)] |= result["value"] | size
    return list(regions.values())


def _labels(path: Path, image: str, versions: list[list[Region]]) -> Labels:
    with reading(path):
        regions = versions[0]
        if any(version != regions for version in versions):
            raise ValueError(f"{image} has {len(versions)} annotations that differ; keep one, or make it ground truth")
        areas = [region for region in regions if "points" in region or {"width", "height"} <= region.keys()]
        objects = [Object(name, _box(region)) for region in areas for name in _names(region, image)]
        size = stated_shape(areas[0]["original_height"], areas[0]["original_width"]) if areas else None
        return Labels(path, objects, size, fractions=True, skipped=len(regions) - len(areas))


def _names(region: Region, image: str) -> list[str]:
    if names := [class_name(name) for key in _NAME_KEYS for name in region.get(key, ())]:
        return names
    raise ValueError(f"a shape in {image} has no label")


def _box(region: Region) -> Sequence[float]:
    if "points" in region:
        return enclosing_box([number(value, "a point") / 100 for point in region["points"] for value in point])
    x, y, width, height = (number(region.get(key), key) / 100 for key in ("x", "y", "width", "height"))
    if not (degrees := number(region.get("rotation") or 0, "rotation")):
        return x, y, x + width, y + height
    # It turns about its first corner, and a turn needs the same unit along both axes.
    aspect = number(region["original_width"], "original_width") / number(region["original_height"], "original_height")
    x1, y1, x2, y2 = rotated_box((x * aspect, y, (x + width) * aspect, y + height), degrees, complex(x * aspect, y))
    return x1 / aspect, y1, x2 / aspect, y2
