"""The factor that brings a layer's features to the norm that the SVMs and regressors expect."""

import numpy as np

from rcnn_jax.heads import feature_scale
from rcnn_jax.training.batches import shuffled
from rcnn_jax.training.corpus import CorpusView


def layer_scale(view: CorpusView, layer: str) -> float:
    """`feature_scale`, estimated from some proposals and the objects of a few images."""
    corpus = view.corpus

    def features(index: int) -> np.ndarray:
        boxes = np.concatenate([corpus.dataset[index].boxes[:4], corpus.proposals(index)])
        return view.features(index, boxes[:: len(boxes) // 16 + 1], layer)

    return feature_scale(np.concatenate([features(index) for index in shuffled(len(corpus), 0, 0)[:16]]))
