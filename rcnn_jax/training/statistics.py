"""The weights that are measured before fine-tuning, not learned: the neck's, and those that standardise pool5."""

from functools import partial
from typing import cast

import jax
import numpy as np

from rcnn_jax.networks import forward
from rcnn_jax.networks.architecture import up_to
from rcnn_jax.networks.layers import Neck, Weights, tamed, weights_of
from rcnn_jax.regions import Pool
from rcnn_jax.storage import Arrays
from rcnn_jax.training.batches import Examples, shuffled
from rcnn_jax.training.corpus import CorpusView
from rcnn_jax.training.views import View

_IMAGES, _CELLS_EACH = 100, 256
_BLOCKS = 16


def neck_weights(view: CorpusView, neck: Neck) -> Arrays:
    """The projection onto the principal components of the trunk's maps, from cells of some images."""
    corpus, model, roi = view.corpus, view.prepared.model, cast(Pool, view.prepared.model.roi)
    images = shuffled(len(corpus), 0, 0)[:_IMAGES].tolist()

    def cells(index: int) -> np.ndarray:
        maps, visible = view.maps(index, View(), depth=1), roi.frame(corpus.dataset[index].shape).visible
        # The frame counts the cells of the last maps, which may be finer.
        columns, rows = np.ceil(visible * maps.shape[0] / model.maps_shape(corpus.dataset[index].shape)[0]).astype(int)
        maps = maps[:rows, :columns]
        drawn = np.random.default_rng(index).permutation(maps.reshape(-1, maps.shape[-1]))
        return drawn[: _CELLS_EACH * _IMAGES // len(images)]

    x = np.concatenate(list(corpus.map(cells, images, "feature maps")), dtype=np.float32)
    weight, bias = principal_projection(np.asarray(tamed(x)) if neck.root else x, neck.channels)
    return {f"{neck.name}.weight": weight, f"{neck.name}.bias": bias}


def principal_projection(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The affine map from rows like these to the first `count` principal components of their standardised form.

    The components are whitened half way: the weakest hold more noise, and so keep a smaller variance.
    """
    mean, scale = x.mean(axis=0), _scale(x.var(axis=0))
    standard = (x - mean) * scale
    variances, directions = np.linalg.eigh(standard.T @ standard / len(x))
    weight = (directions * np.sqrt(_scale(variances.clip(min=0)))).T[::-1][:count] * scale
    return weight.astype(np.float32), (-weight @ mean).astype(np.float32)


def pool5_weights(view: CorpusView, weights: Weights, examples: Examples) -> Arrays:
    """The mean and scale that standardise a new head's input, measured while they are still 0 and 1."""
    layers = up_to(view.prepared.model.region_layers, "pool5")
    run, placed = jax.jit(partial(forward, layers)), jax.device_put(weights_of(layers, weights))
    blocks = (np.asarray(run(placed, examples.block(index)[0]), np.float32) for index in range(_BLOCKS))
    mean, mean_square = np.mean([(block.mean(axis=0), (block**2).mean(axis=0)) for block in blocks], axis=0)
    variance = np.maximum(mean_square - mean**2, 0)
    if len(view.prepared.model.image_layers) > 1:
        variance[:] = variance.mean()  # the neck has weighed its channels against one another
    return {"pool5.mean": mean, "pool5.scale": _scale(variance)}


def _scale(variance: np.ndarray) -> np.ndarray:
    # The floor keeps a nearly dead feature from being blown up into noise.
    return 1 / np.sqrt(variance + 0.05 * variance.mean() + 1e-4)
