"""Domain-specific fine-tuning (R-CNN, section 2.3)."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from rcnn_jax.hosts import fetch_together, from_first_host
from rcnn_jax.model import Model
from rcnn_jax.networks import Layer, Network
from rcnn_jax.networks.initialise import initialise
from rcnn_jax.networks.layers import Neck, Standardise, weights_of
from rcnn_jax.recipe import LossSettings, SamplingSettings
from rcnn_jax.specification import SgdSpec
from rcnn_jax.storage import Arrays, digest
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.corpus import Corpus, CorpusView
from rcnn_jax.training.history import write_history
from rcnn_jax.training.losses import SHIFTS, RegionLoss
from rcnn_jax.training.region_table import region_examples
from rcnn_jax.training.sampling import ImageSampler
from rcnn_jax.training.sgd import Problem, descend
from rcnn_jax.training.statistics import neck_weights, pool5_weights


@dataclass(frozen=True)
class FineTuning:
    """This stage's part of a specification."""

    sampling: SamplingSettings
    loss: LossSettings
    sgd: SgdSpec
    moves_image_layers: bool
    seed: int


def untrained_weights(model: Model, base: Network, keeps_head: bool, seed: int) -> Arrays:
    """The base's weights where the model keeps its layers, and random ones in the new layers."""
    architecture = base.architecture
    kept = weights_of(architecture.trunk + architecture.feature_head * keeps_head, base.weights)
    new = {name: shape for name, shape in model.weight_shapes().items() if name not in kept}
    return {name: np.array(array, np.float32) for name, array in kept.items()} | initialise(new, seed)


def fit_neck(corpus: Corpus, model: Model, weights: Arrays) -> Arrays:
    """The neck's weights, if the model has one."""
    neck = next((layer for layer in model.image_layers if isinstance(layer, Neck)), None)
    if neck is None:
        return {}
    view = CorpusView(corpus, model, weights)
    key = digest(neck_weights, corpus.hashes, view.prepared.maps_keys[1], model.roi, neck)
    return from_first_host(corpus.cache.fetch("neck", key, lambda: neck_weights(view, neck)))


def finetune(view: CorpusView, weights: Arrays, settings: FineTuning, log_folder: Path | None) -> Arrays:
    """The weights that fine-tuning changed."""
    model, cache, key = view.prepared.model, view.corpus.cache, digest(finetune, view.key, settings)
    report = partial(write_history, log_folder and log_folder / "finetune", settings.sgd)
    has_new_head = any(isinstance(layer, Standardise) and layer.name == "pool5" for layer in model.region_layers)

    def compute() -> Arrays:
        if not (settings.sgd.steps or has_new_head):
            return {"history": np.zeros((0, 2))}
        if not settings.moves_image_layers:
            view.fill_cache(settings.sampling.mirror)
        regions = region_examples(view, settings.sampling, settings.seed)
        statistics = pool5_weights(view, weights, regions) if has_new_head else {}
        problem, examples = _problem(view, settings, regions)
        shifts = initialise(SHIFTS.weight_shapes(model.feature_shape("fc7")), settings.seed, "2012")
        moved, history = descend(problem, weights | statistics | shifts, examples, cache, key, report)
        kept = {name: array for name, array in moved.items() if name not in shifts and settings.sgd.steps}
        return statistics | kept | {"history": history}

    changed = fetch_together(cache, "fine-tuning", key, compute)
    cache.discard("checkpoint", key)
    report(changed.pop("history"))
    return changed


def _problem(view: CorpusView, settings: FineTuning, regions: Examples) -> tuple[Problem, Examples]:
    """If the image layers stay frozen, the examples are the given regions. Otherwise they are whole images."""
    model, sgd, examples = view.prepared.model, settings.sgd, regions
    image_layers: tuple[Layer, ...] = ()
    if settings.moves_image_layers and (each := settings.sampling.per_image):
        sgd = replace(sgd, batch=max(sgd.batch // each, 1), micro_batch=max(sgd.micro_batch // each, 1))
        image_layers = model.image_layers
        examples = ImageSampler(view, settings.sampling, settings.seed).examples(sgd.batch, each)
    loss = RegionLoss(settings.loss, settings.sampling.foreground_iou, image_layers, model.roi, model.region_layers)
    named = (*(part for layer in image_layers for part in layer.parts() or [layer]), *model.region_layers, SHIFTS)
    return Problem(named, sgd, model.precision, settings.seed, loss), examples
