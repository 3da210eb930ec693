"""Domain-specific fine-tuning (R-CNN, section 2.3); and for its successors, all of training."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from rcnn_jax.boxes import TYPICAL_DELTAS
from rcnn_jax.hosts import fetch_together, from_first_host
from rcnn_jax.model import Model
from rcnn_jax.model.rpn import ProposalNetwork
from rcnn_jax.networks import Network
from rcnn_jax.networks.initialise import initialise
from rcnn_jax.networks.layers import Neck, Standardise, weights_of
from rcnn_jax.recipe import HeadSettings, LossSettings
from rcnn_jax.regions import Pool
from rcnn_jax.specification import SamplingSpec, SgdSpec
from rcnn_jax.storage import Arrays, digest
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.cell_loss import CellLoss
from rcnn_jax.training.corpus import Corpus, CorpusView
from rcnn_jax.training.history import write_history
from rcnn_jax.training.losses import RegionLoss, shifts_layer
from rcnn_jax.training.region_table import region_examples
from rcnn_jax.training.sgd import Problem, descend
from rcnn_jax.training.statistics import neck_weights, pool5_weights
from rcnn_jax.training.whole_images import OWN_EACH, ImageLoss, Plan, image_examples

_USUAL_SIDE = 448


@dataclass(frozen=True)
class FineTuning:
    """This stage's part of a specification."""

    sampling: SamplingSpec
    loss: LossSettings
    sgd: SgdSpec
    frozen_depth: int
    """How many image layers stay as they are, so that their output can be cached."""
    regressions: int
    """How many box regressions to learn and keep: none, one for all classes, or one for each."""
    seed: int
    of_cells: CellLoss | None


def untrained_weights(model: Model, base: Network, head: HeadSettings, seed: int) -> Arrays:
    """The base's weights where the model keeps its layers, and random ones in the new layers."""
    architecture = base.architecture
    kept = weights_of(architecture.trunk + architecture.feature_head * (head.width is None), base.weights)
    new = {name: shape for name, shape in model.weight_shapes().items() if name not in kept}
    return {name: np.array(array, np.float32) for name, array in kept.items()} | initialise(new, seed, gain=head.gain)


def fit_neck(corpus: Corpus, model: Model, weights: Arrays) -> Arrays:
    """The neck's weights, if the model has one."""
    neck = next((layer for layer in model.image_layers if isinstance(layer, Neck)), None)
    if neck is None:
        return {}
    view = CorpusView(corpus, model, weights)
    key = digest(neck_weights, corpus.hashes, view.prepared.maps_keys[1], neck)
    return from_first_host(corpus.cache.fetch("neck", key, lambda: neck_weights(view, neck)))


def finetune(view: CorpusView, weights: Arrays, settings: FineTuning, log_folder: Path | None) -> Arrays:
    """The weights that fine-tuning changed."""
    model, cache = view.prepared.model, view.corpus.cache
    key = digest(finetune, view.key, settings, None if model.search else model.proposer)
    report = partial(write_history, log_folder and log_folder / "finetune", settings.sgd)
    has_new_head = any(isinstance(layer, Standardise) and layer.name == "pool5" for layer in model.region_layers)

    def compute() -> Arrays:
        if not (settings.sgd.steps or has_new_head):
            return {"history": np.zeros((0, 2))}
        if settings.frozen_depth:
            view.fill_cache(settings.sampling.mirror, settings.sampling.scales)
        regions = region_examples(view, settings.sampling, settings.seed)
        statistics = pool5_weights(view, weights, regions) if has_new_head else {}
        problem, examples = _problem(view, settings, regions)
        shapes = shifts_layer(settings.regressions or 1).weight_shapes(model.feature_shape("fc7"))
        if settings.of_cells:
            shapes |= settings.of_cells.layer.weight_shapes(model.maps_shape((1, 1)))
        scaffolding = initialise(shapes, settings.seed)
        moved, history = descend(problem, weights | statistics | scaffolding, examples, cache, key, report)
        kept = {name: array for name, array in moved.items() if name not in scaffolding and settings.sgd.steps}
        if settings.regressions:
            kept |= _regressors(moved, len(view.corpus.dataset.classes))
        return statistics | kept | {"history": history}

    changed = fetch_together(cache, "fine-tuning", key, compute)
    cache.discard("checkpoint", key)
    report(changed.pop("history"))
    return changed


def _problem(view: CorpusView, settings: FineTuning, regions: Examples) -> tuple[Problem, Examples]:
    """If only region layers are to move, the examples are the given regions. Otherwise they are whole images."""
    model, sgd, sampling, depth = view.prepared.model, settings.sgd, settings.sampling, settings.frozen_depth
    shifts, moving = shifts_layer(settings.regressions or 1), model.image_layers[depth:]
    loss = RegionLoss(settings.loss, sampling.foreground_iou, model.region_layers, shifts)
    trunk = model.image_layers[0].parts() if moving and not depth else ()
    layers = (*trunk, *moving[bool(trunk) :], *model.proposer_layers, *model.region_layers, shifts)
    if not (moving or model.proposer_layers):
        return Problem(layers, sgd, model.precision, settings.seed, loss), regions
    roi, of_cells = cast(Pool, model.roi), settings.of_cells
    # A large canvas counts as several images, so that a step costs about the same.
    each = cast(int, sampling.per_image)
    each *= max(min(roi.canvas.side**2 // _USUAL_SIDE**2, sgd.batch // each), 1)
    layers += (of_cells.layer,) if of_cells else ()
    rpn = model.proposer if isinstance(model.proposer, ProposalNetwork) else None
    sgd = replace(sgd, batch=max(sgd.batch // each, 1), micro_batch=max(sgd.micro_batch // each, 1))
    examples = image_examples(
        view, roi, sampling, Plan(sgd.batch, each // (1 + OWN_EACH) if rpn else each, depth), settings.seed
    )
    return Problem(layers, sgd, model.precision, settings.seed, ImageLoss(moving, rpn, roi, loss, of_cells)), examples


def _regressors(weights: Arrays, classes: int) -> Arrays:
    """The layer of shifts as the heads' regressors: in deltas, and with four rows for each class."""
    units = np.tile(TYPICAL_DELTAS, classes)
    weight, bias = weights["fc7_shifts.weight"], weights["fc7_shifts.bias"]
    return {
        "regressors.weight": np.resize(weight, (len(units), weight.shape[1])) * units[:, None],
        "regressors.bias": np.resize(bias, len(units)) * units,
    }
