"""The built-in detectors, and two trained on five images a class, on VOC `val`, at loose and strict overlaps."""

import argparse
from dataclasses import replace

import numpy as np
from harness import publish

import rcnn_jax as rcnn
from rcnn_jax.detector.runs import run_detector
from rcnn_jax.evaluation.precision import curves, eleven_point_ap


def few_of_each_class(dataset, count=5):
    """For each class in turn, its first images that no earlier class took."""
    chosen = []
    for label in range(len(dataset.classes)):
        chosen += [one for one in dataset if label in one.labels[~one.difficult] and one not in chosen][:count]
    return replace(dataset, samples=tuple(chosen))


def detections(detector, test, cache):
    return list(run_detector(detector, [sample.file for sample in test], cache, keep_stages=True).detections())


def loose_and_strict(test, found):
    by_iou = [np.mean(list(map(eleven_point_ap, curves(test, found, t).values()))) for t in np.linspace(0.5, 0.95, 10)]
    return {"mAP at IoU 0.5": f"{100 * by_iou[0]:.1f}", "mean over 0.5 to 0.95": f"{100 * np.mean(by_iou):.1f}"}


def row(name, detector, test, cache):
    scores = loose_and_strict(test, detections(detector, test, cache))
    return {"detector": name, "training images": f"{len(detector.trained_on):,}", **scores}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    train, val = (rcnn.load_dataset(options.voc, split) for split in ("train", "val"))
    cache = rcnn.Cache()
    rows = [row(f"the built-in `{name}`", rcnn.Detector.load(name), val, cache) for name in ("voc", "voc-faster")]
    for name in ("voc", "voc-faster"):
        detector = rcnn.Detector.load(name)
        rounded = replace(detector, recipe=detector.recipe.updated({"precision": "bfloat16"}))
        rows.append(row(f"`{name}` in bfloat16", rounded, val, cache))
    for recipe in ("quick", "faster-rcnn"):
        detector = rcnn.train(few_of_each_class(train), recipe, cache=cache)
        rows.append(row(f"`{recipe}`, five images a class", detector, val, cache))
    publish(rows, "accuracy", options.write)
