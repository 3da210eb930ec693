"""Labelled folders in a line or two. Every image is 100x80, and every box is BOX unless a test says otherwise."""

import io
import json

from annotation_writers import voc_xml
from PIL import Image

from rcnn_jax import load_dataset

BOX = [10, 20, 50, 60]
CAT_ROW, DOG_ROW = "0 0.3 0.5 0.4 0.5\n", "1 0.3 0.5 0.4 0.5\n"
NAMES = "names: [cat, dog]\n"
_JPEG = io.BytesIO()
Image.new("L", (100, 80)).save(_JPEG, "JPEG")


def xml(name, box=BOX, size=(100, 80)):
    return voc_xml([(name, *box)], f"<size><width>{size[0]}</width><height>{size[1]}</height></size>")


CAT, DOG = xml("cat"), xml("dog")


def coco(*entries, **annotation):
    """From a file name and a class for each image."""
    ids = {"cat": 1, "dog": 2}
    return {
        "images": [{"id": n, "file_name": file} for n, (file, _) in enumerate(entries)],
        "categories": [{"id": n, "name": name} for name, n in ids.items()],
        "annotations": [
            {"image_id": n, "category_id": ids[name], "bbox": [10, 20, 40, 40]} | annotation
            for n, (_, name) in enumerate(entries)
        ],
    }


def build(root, images, files):
    """Write the images that `images` names, with spaces between, and the text or JSON of `files`."""
    for name, content in (dict.fromkeys(images.split(), _JPEG.getvalue()) | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict | list) else content
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def boxes(dataset):
    return [box for sample in dataset for box in sample.boxes.astype(float).round(2).tolist()]


def read(root, give="", **options):
    """What is read, as `images/a.jpg:cat images/b.jpg:dog`."""
    dataset = load_dataset(root / give, **options)
    assert all(box == BOX for box in boxes(dataset))
    return " ".join(
        f"{sample.path.resolve().relative_to(root.resolve()).as_posix()}:"
        + "+".join(dataset.classes[label] for label in sample.labels)
        for sample in dataset
    )
