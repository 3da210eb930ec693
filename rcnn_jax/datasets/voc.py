"""PASCAL VOC: one XML file an image, as the devkit and labelImg write them."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from rcnn_jax.datasets.folders import Tree, by_folder, path_parts
from rcnn_jax.datasets.outlines import rotated_box
from rcnn_jax.datasets.parsing import flag, number, read_xml, reading, stated_shape
from rcnn_jax.datasets.records import Labels, Object, Record, Source, named_after_images
from rcnn_jax.errors import InputError


def find(tree: Tree) -> list[Source]:
    """A file goes with the image of its own stem, as <filename> is often wrong."""
    return [
        Source(folder, partial(named_after_images, files, _read_labels), files=files)
        for folder, files in by_folder(tree.with_suffix(".xml")).items()
        if _is_voc(files)
    ]


def named_in_file(record: Record, images: list[Path]) -> list[Path]:
    """Between `a.jpg` and `a.png`, <filename> decides."""
    named = path_parts(read_xml(record.file).findtext("filename", ""))[-1:]
    return [image for image in images if image.name in named]


def _read_labels(path: Path) -> Labels:
    root = read_xml(path)
    with reading(path):
        if root.tag != "annotation":
            raise ValueError(f"the root element is <{root.tag}>, not VOC's <annotation>")
        shape = stated_shape(root.findtext("size/height"), root.findtext("size/width"))
        return Labels(path, [_object(element) for element in root.findall("object")], shape)


def _object(element: Element) -> Object:
    name = element.findtext("name", "").strip()
    if not name:
        raise ValueError("an <object> has no <name>")
    if element.find("bndbox") is None:
        raise ValueError(f"an <object> has no <bndbox>, only {', '.join(f'<{child.tag}>' for child in element)}")
    x1, y1, x2, y2 = (number(element.findtext(f"bndbox/{tag}"), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax"))
    degrees = number(element.findtext("attributes/attribute[name='rotation']/value", "0"), "a rotation")  # CVAT's
    # VOC counts from 1 and includes the last pixel.
    box = rotated_box((x1 - 1, y1 - 1, x2, y2), degrees)
    return Object(name, box, flag(element.findtext("difficult"), "<difficult>"))


def _is_voc(files: list[Path]) -> bool:
    """A folder of nothing but broken XML counts, so that reading it says what is wrong."""
    tags = set()
    for path in files:
        with suppress(InputError):
            tags.add(read_xml(path).tag)
        if "annotation" in tags:
            return True
    return not tags
