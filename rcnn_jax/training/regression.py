"""The box regressors' training pairs: proposals, and the objects near them (R-CNN, appendix C)."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from rcnn_jax.datasets import Sample
from rcnn_jax.heads import Linear, fit_ridge
from rcnn_jax.recipe import RegressionSettings
from rcnn_jax.storage import Arrays, digest
from rcnn_jax.stream import progress
from rcnn_jax.training.corpus import CorpusView
from rcnn_jax.training.sampling import targets_of
from rcnn_jax.training.scale import layer_scale


def pairs_of(boxes: np.ndarray, sample: Sample, labels: Sequence[int], min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The boxes whose best object is of one of these classes and overlaps them enough, and their targets."""
    targets = targets_of(boxes, sample)
    paired = (targets.overlaps > min_iou) & np.isin(targets.labels - 1, labels)
    return boxes[paired], targets.deltas[paired]


def train_regressors(view: CorpusView, settings: RegressionSettings, seed: int) -> Linear:
    """Four outputs for each class. One regression's features are held at a time."""
    corpus, key = view.corpus, digest(train_regressors, view.key, settings, seed)
    scale, classes = cache(partial(layer_scale, view, settings.layer)), range(len(corpus.dataset.classes))

    def fit(labels: Sequence[int], start: Linear | None) -> Linear:
        def compute() -> Arrays:
            features, targets = _examples(view, settings, labels, np.random.default_rng([seed, *labels]))
            if start:
                targets = targets - (np.einsum("nd,od->no", features, start.weight) + start.bias)
            features *= scale()
            fitted = fit_ridge(features, targets, settings.ridge).on_unscaled(scale())
            return (Linear(*map(np.add, start, fitted)) if start else fitted)._asdict()

        return Linear(**corpus.cache.fetch("regressors", (key, list(labels)), compute))

    # A class with few boxes then falls back on what all classes have in common, not on leaving boxes as they are.
    common = fit(classes, None) if settings.shared and len(classes) > 1 else None
    fitted = [fit([label], common) for label in progress(classes, "box regression", len(classes))]
    return Linear(*map(np.concatenate, zip(*fitted, strict=True)))


def _examples(
    view: CorpusView, settings: RegressionSettings, labels: Sequence[int], generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    corpus, images, boxes, targets = view.corpus, [], [], []
    for index, sample in enumerate(corpus.dataset):
        if np.isin(sample.labels, labels).any():
            # The objects' own boxes are among the regions, as in the authors' release, so no class has no pair.
            regions = np.concatenate([sample.boxes, corpus.proposals(index)])
            near, moves = pairs_of(regions, sample, labels, settings.min_iou)
            images.append(np.full(len(near), index))
            boxes.append(near)
            targets.append(moves)
    image, box, target = map(np.concatenate, (images, boxes, targets))
    most = settings.max_pairs and settings.max_pairs * min(len(labels), 4)
    drawn = np.sort(generator.permutation(len(image))[:most])
    image, box = image[drawn], box[drawn]

    def features(index: int) -> np.ndarray:
        return view.features(index, box[image == index], settings.layer)

    return np.concatenate(list(corpus.map(features, np.unique(image).tolist(), None))), target[drawn]
