"""Train with the default settings on data unlike VOC's, and score on images that training never saw."""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import detections, loose_and_strict
from harness import publish
from trial_data import GLYPHS, close_ups, holding, in_grey, lettered, mosaics

import rcnn_jax as rcnn
from rcnn_jax.evaluation.precision import curves
from rcnn_jax.recipe import RECIPES
from rcnn_jax.training import run_stages

ANIMALS = ["bird", "cat", "dog", "horse"]

# The VOC classes to keep (None: every image), the images to train and to test on, and how they are changed.
TRIALS = {
    "20 images, 1 class": (["cat"], 20, 100, None),
    "20 images, 4 classes": (ANIMALS, 20, 100, None),
    "1 class": (["car"], 150, 100, None),
    "4 classes": (ANIMALS, 150, 100, None),
    "the same, grey": (ANIMALS, 150, 100, in_grey),
    "the same, filling the frame": (ANIMALS, 150, 100, close_ups),
    "mosaics of 16 photographs": (["car", "person"], 640, 240, mosaics),
    "40 glyphs of 10 to 16 pixels an image": (None, 40, 20, partial(lettered, glyphs="AEKS", count=40, sizes=(14, 22))),
    "b, d, p and q": (None, 60, 40, partial(lettered, glyphs="bdpq", count=6, sizes=(50, 120))),
    "80 glyphs": (None, 300, 150, partial(lettered, glyphs=GLYPHS, count=8, sizes=(50, 120))),
}


def data_of(trial, photographs, folder):
    classes, *counts, change = TRIALS[trial]
    for name, dataset, count in zip(("train", "test"), photographs, counts, strict=True):
        part = holding(dataset, classes, count) if classes else replace(dataset, samples=dataset.samples[:count])
        yield change(part, folder / name) if change else part


def run(trial, train, test, cache, recipe):
    training = run_stages(train, recipe, cache=cache)
    detector = training.detector
    found = detections(detector, test, cache)
    by_class = curves(test, found).values()
    shown = np.concatenate([curve.hits[curve.scores >= detector.threshold] for curve in by_class])
    return {
        "data": trial,
        "images": len(train),
        "boxes": int(train.box_counts().sum()),
        "proposals' recall": training.proposals.recall(),
        **loose_and_strict(test, found),
        "precision": shown.sum() / max(len(shown), 1),
        "recall": shown.sum() / sum(curve.objects for curve in by_class),
    }


def photographs_of(voc, tuning):
    train = rcnn.load_dataset(voc, "train")
    last = replace(train, samples=train.samples[-700:])
    return replace(train, samples=train.samples[:-700]), last if tuning else rcnn.load_dataset(voc, "val")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--recipe", choices=RECIPES, default="quick")
    parser.add_argument("--tuning", action="store_true", help="test on the end of `train`, and leave `val` unseen")
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=TRIALS, metavar="TRIAL")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    photographs, rows = photographs_of(options.voc, options.tuning), []
    for trial in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(run(trial, *data_of(trial, photographs, Path(scratch)), rcnn.Cache(), RECIPES[options.recipe]))
        print(*rows[-1].values(), flush=True)
    publish(rows, f"other_data_{options.recipe}", options.write)
