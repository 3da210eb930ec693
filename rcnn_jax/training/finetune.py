"""Domain-specific fine-tuning: a softmax over the classes and the background (R-CNN, section 2.3)."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np

from rcnn_jax.detector.assembly import detection_architecture
from rcnn_jax.networks import Network, forward
from rcnn_jax.networks.architecture import trace_shapes, up_to
from rcnn_jax.networks.initialise import initialise
from rcnn_jax.networks.network import layer_of
from rcnn_jax.recipe import Recipe
from rcnn_jax.regions import Extractor, make_extractor
from rcnn_jax.storage import Arrays
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.corpus import Corpus
from rcnn_jax.training.handedness import mirrorable_images
from rcnn_jax.training.history import write_history
from rcnn_jax.training.sampling import RegionSampler
from rcnn_jax.training.sgd import Problem, descend

_STATISTICS_BLOCKS = 16


def untrained_network(base: Network, recipe: Recipe, classes: int) -> Network:
    """The base's weights where the detector keeps its layers, and random ones in the new layers."""
    architecture = detection_architecture(base.architecture, recipe, classes)
    new_layers = {layer.name for layer in architecture.head} if recipe.head.width else {"logits"}
    kept = {name: array for name, array in base.weights.items() if layer_of(name) not in new_layers}
    network = Network(architecture, kept, recipe.precision, base.file_hash)
    extractor = make_extractor(network, recipe.regions)
    shapes, _ = trace_shapes(extractor.layers, extractor.input_shape)
    return replace(network, weights=kept | initialise({n: s for n, s in shapes.items() if n not in kept}, recipe.seed))


def finetune(corpus: Corpus, network: Network, recipe: Recipe, log_folder: Path | None) -> Arrays:
    """The weights that fine-tuning changed."""
    extractor, settings = make_extractor(network, recipe.regions), recipe.finetune
    key = corpus.key, network.fingerprint, recipe.regions, recipe.sampling, settings, recipe.seed
    report = partial(write_history, log_folder and log_folder / "finetune", settings)

    def compute() -> Arrays:
        if not (settings.steps or recipe.head.width):
            return {"history": np.zeros((0, 2))}
        mirrored: np.ndarray | bool = recipe.sampling.mirror and bool(settings.steps)
        corpus.require_room(extractor, bool(mirrored))
        if mirrored and recipe.sampling.respect_handedness:
            mirrored = mirrorable_images(corpus, extractor)
        corpus.prepare(extractor, mirrored)
        examples = RegionSampler(corpus, extractor, recipe.sampling, recipe.seed, mirrored).examples
        statistics = _pool5_statistics(extractor, examples) if recipe.head.width else {}
        problem = Problem(extractor.layers, settings, recipe.precision, recipe.seed)
        moved, history = descend(problem, network.weights | statistics, examples, corpus.cache, key, report)
        return statistics | (moved if settings.steps else {}) | {"history": history}

    changed = corpus.cache.fetch("fine-tuning", key, compute)
    corpus.cache.discard("checkpoint", key)
    report(changed.pop("history"))
    return changed


def _pool5_statistics(extractor: Extractor, examples: Examples) -> Arrays:
    """The mean and scale that standardise a new head's input, measured while they are still 0 and 1."""
    run = jax.jit(partial(forward, up_to(extractor.layers, "pool5")))
    weights = jax.device_put(extractor.network.weights)
    blocks = (np.asarray(run(weights, examples.block(index)[0]), np.float32) for index in range(_STATISTICS_BLOCKS))
    mean, mean_square = np.mean([(block.mean(axis=0), (block**2).mean(axis=0)) for block in blocks], axis=0)
    variance = np.maximum(mean_square - mean**2, 0)
    # The floor keeps a nearly dead feature from being blown up into noise.
    return {"pool5.mean": mean, "pool5.scale": 1 / np.sqrt(variance + 0.05 * variance.mean() + 1e-4)}
