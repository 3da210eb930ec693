"""The box regressors' training pairs: proposals, and the objects near them (R-CNN, appendix C)."""

from functools import cache, partial

import numpy as np

from rcnn_jax.boxes import encode
from rcnn_jax.datasets import Sample
from rcnn_jax.heads import Linear, fit_ridge
from rcnn_jax.specification import RegressionSpec
from rcnn_jax.storage import Arrays, digest
from rcnn_jax.stream import progress
from rcnn_jax.training.corpus import CorpusView
from rcnn_jax.training.scale import layer_scale
from rcnn_kernels.overlap import iou


def pairs_of(boxes: np.ndarray, sample: Sample, label: int, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The boxes whose best object is of this class and overlaps them enough, and their targets."""
    overlaps = iou(boxes, sample.boxes)
    best = overlaps.argmax(axis=1)
    paired = (overlaps.max(axis=1) > min_iou) & (sample.labels[best] == label)
    return boxes[paired], encode(boxes[paired], sample.boxes[best[paired]])


def train_regressors(view: CorpusView, settings: RegressionSpec, seed: int) -> Linear:
    """Four outputs for each class. One class's features are held at a time."""
    corpus, key = view.corpus, digest(train_regressors, view.key, settings, seed)
    scale = cache(partial(layer_scale, view, settings.layer))

    def fit(label: int) -> Arrays:
        features, targets = _examples(view, settings, label, np.random.default_rng([seed, label]))
        features *= scale()
        return fit_ridge(features, targets, settings.ridge).on_unscaled(scale())._asdict()

    labels = progress(range(len(corpus.dataset.classes)), "box regression", len(corpus.dataset.classes))
    fitted = [corpus.cache.fetch("regressors", (key, label), partial(fit, label)) for label in labels]
    return Linear(*(np.concatenate([one[part] for one in fitted]) for part in Linear._fields))


def _examples(
    view: CorpusView, settings: RegressionSpec, label: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    corpus, images, boxes, targets = view.corpus, [], [], []
    for index, sample in enumerate(corpus.dataset):
        if label in sample.labels:
            # The objects' own boxes are among the regions, as in the authors' release, so no class has no pair.
            near, moves = pairs_of(
                np.concatenate([sample.boxes, corpus.proposals(index)]), sample, label, settings.min_iou
            )
            images.append(np.full(len(near), index))
            boxes.append(near)
            targets.append(moves)
    image, box, target = map(np.concatenate, (images, boxes, targets))
    drawn = np.sort(generator.permutation(len(image))[: settings.max_pairs])
    image, box = image[drawn], box[drawn]

    def features(index: int) -> np.ndarray:
        return view.features(index, box[image == index], settings.layer)

    return np.concatenate(list(corpus.map(features, np.unique(image).tolist(), None))), target[drawn]
