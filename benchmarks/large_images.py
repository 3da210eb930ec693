"""How many of separate images' detections come back when the images are joined into one, or one is enlarged."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import publish
from trial_data import lettered

import rcnn_jax as rcnn
from rcnn_jax.images import resize
from rcnn_kernels.overlap import iou


def joined(images, across):
    """The images side by side, and the corner of each."""
    height, width, _ = images[0].shape
    rows = [np.hstack(images[start : start + across]) for start in range(0, len(images), across)]
    return np.vstack(rows), [np.array([n % across * width, n // across * height] * 2) for n in range(len(images))]


def row(name, detector, trials):
    """A trial is a large image, and its parts with the function that carries each one's boxes into it."""
    wanted = back = boxes = 0
    for large, parts in trials:
        found = detector(large)
        boxes += len(found)
        for (_, carry), alone in zip(parts, detector.stream(image for image, _ in parts), strict=True):
            same = (iou(carry(alone.boxes).astype("f"), found.boxes) >= 0.5) & (alone.labels[:, None] == found.labels)
            wanted, back = wanted + len(alone), back + same.any(axis=1).sum()
    result = {"image": name, "detections": wanted, "come back": back / wanted, "boxes for each": boxes / wanted}
    print(result, flush=True)
    return result


def side_by_side(images, across):
    large, corners = joined(images, across)
    return large, [(image, corner.__add__) for image, corner in zip(images, corners, strict=True)]


def slide(photographs):
    """A model of small glyphs, trained on fields of 16 each; and 16 other fields as one slide."""
    with tempfile.TemporaryDirectory() as scratch:
        fields = lettered(photographs, Path(scratch, "fields"), glyphs="OX", count=16, sizes=(45, 60))
        recipe = rcnn.QUICK.updated({"network": "resnet18", "regions.image_side": 640, "finetune.steps": 300})
        detector = rcnn.train(replace(fields, samples=fields.samples[16:]), recipe)
        return detector, [side_by_side([rcnn.load_image(one.path) for one in fields.samples[:16]], 4)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--model", default="voc")
    parser.add_argument("--split", default="val")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    dataset, detector = rcnn.load_dataset(options.voc, options.split), rcnn.Detector.load(options.model)
    alike = [sample for sample in dataset if sample.shape == (375, 500)]
    images = [rcnn.load_image(sample.path) for sample in alike[:64]]
    enlarged = ((resize(image, (3000, 4000)), [(image, lambda boxes: 8 * boxes)]) for image in images[52:])
    rows = [
        row("2 panoramas of 8 photographs", detector, [side_by_side(images[n : n + 8], 8) for n in (36, 44)]),
        row("a mosaic of 6 x 6", detector, [side_by_side(images[:36], 6)]),
        row("12 photographs, each enlarged 8 times", detector, enlarged),
        row("a slide of 16 fields of glyphs", *slide(replace(dataset, samples=tuple(alike[64:92])))),
    ]
    publish(rows, "large_images", options.write)
