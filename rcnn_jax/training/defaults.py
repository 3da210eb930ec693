"""The settings that a recipe leaves to the data."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from rcnn_jax.boxes import areas, sizes
from rcnn_jax.datasets import Dataset
from rcnn_jax.devices import round_up
from rcnn_jax.proposals.presets import as_preset
from rcnn_jax.recipe import WORKING_SIDE, Recipe

_VOC_BOXES = 7500
_TRUNK_RATE = 0.001


def fitted_to(dataset: Dataset, recipe: Recipe) -> Recipe:
    """The recipe with a value for every setting that was None "to suit the data".

    Values are coarse, so that a small change to the data seldom changes them and voids the cache.
    """
    longer = np.concatenate([np.full(len(sample.boxes), max(sample.shape)) for sample in dataset])
    boxes = np.concatenate([sample.boxes for sample in dataset])
    narrow, typical = sizes(boxes).min(axis=1) / longer, np.median(np.sqrt(areas(boxes)) / longer)
    crowding = np.percentile([np.bincount(sample.labels).max() for sample in dataset if len(sample.labels)], 95)
    scarcity = 2.0 ** np.round(np.log2(_VOC_BOXES / len(boxes)))

    # Selective Search finds objects of about 20 pixels and up.
    side = recipe.proposals.side or min(round_up(int(20 / np.percentile(narrow, 25)) + 1, WORKING_SIDE), 2000)
    searched = narrow * np.minimum(longer, side)
    suited = {
        "proposals.side": side,
        "proposals.min_side": float(
            np.clip(np.percentile(searched, 10) * 0.8 // 4 * 4, 4, as_preset(recipe.proposals.preset).min_side)
        ),
        # Where the image has no more pixels to give, the least segment shrinks with the objects' area.
        "proposals.k_scale": float(2 ** np.clip(np.round(2 * np.log2(np.percentile(searched, 25) / 20)), -2, 0)),
        # ImageNet's networks know objects of about 160 pixels best.
        "regions.image_side": int(np.clip(round(160 / typical / 320), 1, 4)) * 320
        if recipe.regions.method == "shared"
        else 1024,
        "finetune.steps": int(np.clip(round(8000 / scarcity**0.75, -2), 300, 40_000)),
        "svm.c": 0.001 * float(scarcity),
        "regression.ridge": 300.0,
        "detection.per_class": round_up(int(12 * crowding), 200),
    }
    return recipe.updated({name: value for name, value in suited.items() if attrgetter(name)(recipe) is None})


def with_gentle_trunk(recipe: Recipe, trunk: Sequence[str]) -> Recipe:
    """A new head's rate would wreck a pretrained trunk, so that gets a small part of it, unless rates are set."""
    if recipe.regions.method == "shared" or recipe.head.width is None or recipe.finetune.layer_rates:
        return recipe
    return recipe.updated({"finetune.layer_rates": [(name, _TRUNK_RATE) for name in trunk]})


def held_out(dataset: Dataset, seed: int) -> list[int]:
    """Images to choose thresholds on: a tenth, at most 150, that leave each class three quarters of its boxes."""
    spare = dataset.box_counts() // 4
    chosen: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(dataset)).tolist():
        counts = np.bincount(dataset[index].labels, minlength=len(spare))
        if len(chosen) < min(len(dataset) // 10, 150) and (counts <= spare).all():
            spare -= counts
            chosen.append(index)
    return sorted(chosen)
