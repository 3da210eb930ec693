"""Training, stage by stage."""

import logging
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.datasets.verify import verified
from rcnn_jax.detector import Detector
from rcnn_jax.detector.model import short_hashes
from rcnn_jax.detector.runs import run_detector
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.precision import curves
from rcnn_jax.evaluation.recall import ProposalQuality
from rcnn_jax.evaluation.thresholds import tempered_threshold
from rcnn_jax.heads import Linear
from rcnn_jax.model import Model, assemble
from rcnn_jax.networks import Network, load_network
from rcnn_jax.proposals.sources import GivenProposals, SearchJob, SelectiveSearch
from rcnn_jax.recipe import QUICK, RECIPES, Recipe
from rcnn_jax.specification import Specification
from rcnn_jax.storage import Arrays, Cache, file_digest
from rcnn_jax.training.cell_loss import CellLoss
from rcnn_jax.training.corpus import Corpus, CorpusView
from rcnn_jax.training.finetune import FineTuning, finetune, fit_neck, untrained_weights
from rcnn_jax.training.mining import MiningRound, train_svms, with_softmax
from rcnn_jax.training.probe import suited_layers
from rcnn_jax.training.regression import train_regressors
from rcnn_jax.training.resolve import held_out, resolve, with_trunk_rates
from rcnn_jax.training.tiling import in_tiles, least_detail
from rcnn_jax.training.widening import quality_of, widened

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """A detector, and what its training saw on the way."""

    detector: Detector
    proposals: ProposalQuality
    mining_rounds: list[MiningRound]
    held_out: Dataset
    """The images that the score threshold was chosen on."""


def train(
    dataset: Dataset,
    recipe: Recipe | str = QUICK,
    *,
    network: Network | None = None,
    proposals: GivenProposals | None = None,
    cache: Cache | None = None,
    log_folder: str | PathLike[str] | None = None,
    skip_unreadable: bool = False,
) -> Detector:
    """Fine-tune, train the SVMs and the box regressors, and choose a score threshold.

    `network` replaces the recipe's network and weights, and `proposals` Selective Search. Each stage is
    cached, so a rerun resumes, and redoes only what changed. `log_folder` gets the losses and their plot.
    """
    if isinstance(recipe, str):
        if recipe not in RECIPES:
            raise InputError(f"unknown recipe {recipe!r}; choose from {', '.join(RECIPES)}")
        recipe = RECIPES[recipe]
    folder = None if log_folder is None else Path(log_folder)
    return run_stages(verified(dataset, skip_unreadable), recipe, network, proposals, cache, folder).detector


def run_stages(
    dataset: Dataset,
    recipe: Recipe = QUICK,
    network: Network | None = None,
    proposals: GivenProposals | None = None,
    cache: Cache | None = None,
    log_folder: Path | None = None,
) -> Training:
    """`train`, for images known to be readable, with the intermediate results."""
    whole, cache = _without_empty_classes(dataset), cache or Cache()
    dataset, sources, recipe = in_tiles(whole, recipe) if proposals is None else (whole, range(len(whole)), recipe)
    base = network or load_network(recipe.network, recipe.weights, seed=recipe.seed)
    spec = resolve(recipe, dataset, base)
    if recipe.tiles.enabled and recipe.tiles.least_detail is None:
        spec = replace(spec, tiles=replace(spec.tiles, least_detail=least_detail(dataset, spec.tiles.side)))
    if recipe.neck.layers is None and spec.regions.method == "shared" and spec.trunk == "frozen":
        spec = replace(spec, neck=replace(spec.neck, layers=suited_layers(dataset, base, cache)))
    model = assemble(base.architecture, spec, len(dataset.classes))
    if proposals is not None and not model.search:
        raise InputError("this recipe learns its proposals; to train on given ones, take fast-rcnn")
    everything = Corpus.open(dataset, model.search, cache, proposals)
    if isinstance(model.proposer, SelectiveSearch) and recipe.proposals.preset is None and proposals is None:
        everything = widened(everything)
        spec = replace(spec, proposals=cast(SearchJob, everything.search).search.settings)
    quality = _logged_quality(everything) if model.search else None
    # Tiles overlap, so an image is held out with all of its tiles.
    spare_images = (
        held_out(whole, spec.seed, fewest=int(dataset is not whole)) if recipe.detection.threshold is None else []
    )
    spare = np.flatnonzero(np.isin(sources, spare_images)).tolist()
    corpus = everything.select(sorted(set(range(len(dataset))) - set(spare)))

    weights, rounds = _fit(corpus, model, base, spec, log_folder)
    hashes = everything.hashes if dataset is whole else [file_digest(sample.path) for sample in whole]
    detector = Detector(dataset.classes, spec, base.architecture, weights, base.origin, short_hashes(hashes))
    if quality is None:
        some = everything.select(spare or range(min(len(everything), 150)))
        quality = _logged_quality(_with_learned_proposals(CorpusView(some, model, weights)))
    checking = everything.select(spare) if any((~dataset[index].difficult).any() for index in spare) else corpus
    if recipe.detection.threshold is None:
        detector = _with_best_threshold(detector, checking)
        source = "training images, as too few could be held out" if checking is corpus else "held-out images"
        log.info(f"Score threshold: {detector.threshold:.2f}, from the {source} ({len(checking):,}).")
    return Training(detector, quality, rounds, checking.dataset)


def _fit(
    corpus: Corpus, model: Model, base: Network, spec: Specification, log_folder: Path | None
) -> tuple[Arrays, list[MiningRound]]:
    """Each stage's result is rounded as it will be saved, so that later stages learn from the saved model."""

    def rounded(arrays: Arrays, prefix: str = "") -> Arrays:
        # Vectors take no room to speak of, and rounding would undo a gain's small steps.
        return {prefix + n: (a.astype(spec.storage) if a.ndim > 1 else a).astype(np.float32) for n, a in arrays.items()}

    weights = untrained_weights(model, base, spec.head, spec.seed)
    weights |= rounded(fit_neck(corpus, model, weights))
    is_joint = spec.regression.enabled and spec.regression.method == "joint"
    regressions = is_joint * (1 if spec.regression.shared else len(corpus.dataset.classes))
    frozen_depth = model.trunk_depth if spec.trunk == "frozen" else 0
    teaches_cells = spec.neck.width and spec.neck.cell_weight
    of_cells = CellLoss(len(corpus.dataset.classes), spec.neck.cell_weight) if teaches_cells else None
    sgd = with_trunk_rates(spec, base)
    tuning = FineTuning(spec.sampling, spec.loss, sgd, frozen_depth, regressions, spec.seed, of_cells)
    weights |= rounded(finetune(CorpusView(corpus, model, weights), weights, tuning, log_folder))
    rounds: list[MiningRound] = []
    fits_ridge = spec.regression.enabled and not is_joint
    if not (spec.svm.enabled or fits_ridge):
        return weights, rounds
    view = CorpusView(corpus, model, weights)
    if not model.search:
        view = CorpusView(_with_learned_proposals(view), model, weights)
    if spec.svm.enabled:
        svms, rounds = train_svms(view, replace(spec.svm, softmax_share=0), spec.seed)  # mining does not depend on it
        if spec.mixes_softmax:
            svms = with_softmax(svms, Linear(weights["logits.weight"], weights["logits.bias"]), spec.svm.softmax_share)
        weights |= rounded(svms._asdict(), "svms.")
    if fits_ridge:
        weights |= rounded(train_regressors(view, spec.regression, spec.seed)._asdict(), "regressors.")
    return weights, rounds


def _logged_quality(corpus: Corpus) -> ProposalQuality:
    quality = quality_of(corpus)
    log.info(quality)
    return quality


def _with_learned_proposals(view: CorpusView) -> Corpus:
    corpus = view.corpus
    found = corpus.map(view.learned_proposals, range(len(corpus)), "proposals")
    return replace(corpus, given={str(sample.id): boxes for sample, boxes in zip(corpus.dataset, found, strict=True)})


def _with_best_threshold(detector: Detector, corpus: Corpus) -> Detector:
    files = [sample.file for sample in corpus.dataset]
    run = run_detector(detector, files, corpus.cache, corpus.given, keep_stages=True)
    threshold = tempered_threshold(list(curves(corpus.dataset, run.detections()).values()), detector.threshold)
    spec = detector.recipe
    return replace(detector, recipe=replace(spec, detection=replace(spec.detection, threshold=threshold)))


def _without_empty_classes(dataset: Dataset) -> Dataset:
    counts = dict(zip(dataset.classes, dataset.box_counts(), strict=True))
    if empty := [name for name, count in counts.items() if not count]:
        log.warning(f"Skipping {len(empty)} classes with no training box: {', '.join(empty)}.")
    return dataset.with_classes([name for name, count in counts.items() if count])
