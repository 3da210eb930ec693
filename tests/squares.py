"""Coloured squares on noise, and a trunk of one layer: a problem that any recipe learns in seconds."""

import numpy as np
from PIL import Image

import rcnn_jax as rcnn
from rcnn_jax.datasets import Sample
from rcnn_jax.networks import Architecture, Conv, GridPool

LIGHT = rcnn.load_network(Architecture("light", (Conv("cells", 16, 8, 8, 0),), (GridPool("pool5"),)), None)
SMALL = {
    "regions": {"image_side": 96, "grid": 3},
    "neck": {"width": 16, "blocks": 1, "dropout": 0},
    "rpn": {"top": 24, "width": 16, "refiner": 32},
    "head.width": 32,
    "sampling.per_image": 16,
    "finetune": {"steps": 400, "batch": 32, "rate": 0.003},
    "detection.threshold": 0.4,
}
COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}


def squares(seed, count, shape=(96, 96), classes=2):
    """An image, its boxes and their labels. Each square has a cell of 32 pixels to itself."""
    generator = np.random.default_rng(seed)
    image = generator.integers(100, 140, (*shape, 3), np.uint8)
    cells = generator.permutation(np.argwhere(np.ones(np.array(shape[::-1]) // 32)))[:count]
    corners = 32 * cells + generator.integers(2, 10, cells.shape)
    boxes = np.hstack([corners, corners + generator.integers(14, 21, (count, 1))])
    labels = (seed + np.arange(count)) % classes
    for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
        image[y1:y2, x1:x2] = list(COLOURS.values())[label]
    return image, boxes.astype(np.float32), labels.astype(np.int32)


def write_squares(folder, counts, shape=(96, 96), classes=2, seed=0):
    samples = []
    for index, count in enumerate(counts):
        image, boxes, labels = squares(seed + index, count, shape, classes)
        Image.fromarray(image).save(folder / f"{index}.png")
        samples.append(Sample(index, folder / f"{index}.png", shape, boxes, labels, np.zeros(count, bool)))
    return rcnn.Dataset(tuple(COLOURS)[:classes], tuple(samples))
