"""Training, stage by stage."""

import logging
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.datasets.verify import verified
from rcnn_jax.detector import Detector
from rcnn_jax.detector.model import short_hashes
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.precision import curves
from rcnn_jax.evaluation.recall import ProposalQuality, proposal_quality
from rcnn_jax.evaluation.thresholds import tempered_threshold
from rcnn_jax.heads import Linear
from rcnn_jax.networks import Network, load_network
from rcnn_jax.networks.architecture import up_to
from rcnn_jax.proposals.sources import GivenProposals
from rcnn_jax.recipe import QUICK, RECIPES, Recipe
from rcnn_jax.regions import make_extractor
from rcnn_jax.storage import Cache
from rcnn_jax.stream import parallel_map
from rcnn_jax.training.corpus import Corpus
from rcnn_jax.training.defaults import fitted_to, held_out, with_gentle_trunk
from rcnn_jax.training.finetune import finetune, untrained_network
from rcnn_jax.training.mining import MiningRound, train_svms
from rcnn_jax.training.regression import train_regressors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """A detector, and what its training saw on the way."""

    detector: Detector
    proposals: ProposalQuality
    mining_rounds: list[MiningRound]
    held_out: Corpus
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
    dataset = _without_empty_classes(dataset)
    base = network or load_network(recipe.network, recipe.weights, seed=recipe.seed)
    # A model keeps its base weights, unless they are published. It does not record where they lay.
    is_published = network is None and recipe.weights == "imagenet"
    origin = "imagenet" if is_published else None
    recipe = replace(fitted_to(dataset, recipe), network=base.architecture.name, weights=origin)
    if base.file_hash:
        recipe = with_gentle_trunk(recipe, [layer.name for layer in base.architecture.trunk])
    untrained = untrained_network(base, recipe, len(dataset.classes))
    _check_layers(untrained, recipe)

    everything = Corpus.open(dataset, recipe, cache or Cache(), proposals)
    quality = proposal_quality(dataset, parallel_map(everything.proposals, range(len(dataset)), label="proposals"))
    log.info(quality)
    spare = held_out(dataset, recipe.seed) if recipe.detection.threshold is None else []
    corpus = everything.select(sorted(set(range(len(dataset))) - set(spare)))

    detector, rounds = _fit(corpus, untrained, recipe, log_folder)
    unchanged = (name for name, array in detector.network.weights.items() if array is base.weights.get(name))
    published = frozenset(unchanged if is_published else ())
    detector = replace(detector, published=published, trained_on=short_hashes(everything.hashes))
    checking = everything.select(spare) if any((~dataset[index].difficult).any() for index in spare) else corpus
    if recipe.detection.threshold is None:
        detector = _with_best_threshold(detector, checking)
        source = "training images, as too few could be held out" if checking is corpus else "held-out images"
        log.info(f"Score threshold: {detector.threshold:.2f}, from the {source} ({len(checking):,}).")
    return Training(detector, quality, rounds, checking)


def _fit(
    corpus: Corpus, untrained: Network, recipe: Recipe, log_folder: Path | None
) -> tuple[Detector, list[MiningRound]]:
    """Each stage's result is rounded as it will be saved, so that later stages learn from the saved model."""

    def rounded(array: np.ndarray) -> np.ndarray:
        return array.astype(recipe.storage).astype(np.float32)

    changed = {name: rounded(array) for name, array in finetune(corpus, untrained, recipe, log_folder).items()}
    tuned = replace(untrained, weights=untrained.weights | changed)
    extractor, svms, regressors = make_extractor(tuned, recipe.regions), None, None
    rounds: list[MiningRound] = []
    if recipe.svm.enabled:
        exact, rounds = train_svms(corpus, extractor, recipe.svm, recipe.seed)
        svms = Linear(*map(rounded, exact))
    if recipe.regression.enabled:
        regressors = Linear(*map(rounded, train_regressors(corpus, extractor, recipe.regression, recipe.seed)))
    return Detector(corpus.dataset.classes, recipe, tuned, svms, regressors), rounds


def _with_best_threshold(detector: Detector, corpus: Corpus) -> Detector:
    found = (detector.detections(scored, None) for scored in corpus.scored(detector, "score threshold"))
    threshold = tempered_threshold(list(curves(corpus.dataset, found).values()), detector.threshold)
    return replace(detector, recipe=detector.recipe.updated({"detection.threshold": threshold}))


def _without_empty_classes(dataset: Dataset) -> Dataset:
    counts = dict(zip(dataset.classes, dataset.box_counts(), strict=True))
    if empty := [name for name, count in counts.items() if not count]:
        log.warning(f"Skipping {len(empty)} classes with no training box: {', '.join(empty)}.")
    return dataset.with_classes([name for name, count in counts.items() if count])


def _check_layers(network: Network, recipe: Recipe) -> None:
    """Refuse now what would otherwise fail only after fine-tuning."""
    for stage in (recipe.svm, recipe.regression):
        if stage.enabled:
            up_to(make_extractor(network, recipe.regions).layers, stage.layer)
    if recipe.finetune.steps == 0 and not recipe.svm.enabled:
        raise InputError("with neither fine-tuning nor SVMs, nothing would learn the classes")
