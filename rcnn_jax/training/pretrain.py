"""Supervised pre-training: whole-image classification (R-CNN, section 2.3)."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from rcnn_jax.compiling import keep_compilations
from rcnn_jax.datasets.class_folders import Picture, Pictures
from rcnn_jax.devices import pad_rows, round_up, shard_rows
from rcnn_jax.errors import InputError
from rcnn_jax.hosts import fetch_together
from rcnn_jax.memory import in_turn, region_batches
from rcnn_jax.model import prepare, warping_model
from rcnn_jax.networks import Architecture, Network
from rcnn_jax.networks.initialise import initial_weights
from rcnn_jax.networks.network import find_architecture
from rcnn_jax.recipe import PretrainRecipe
from rcnn_jax.specification import SgdSpec, specified
from rcnn_jax.storage import Arrays, Cache, digest, file_digest
from rcnn_jax.stream import parallel_map
from rcnn_jax.training import augmentation
from rcnn_jax.training.batches import Examples, shuffled
from rcnn_jax.training.history import write_history
from rcnn_jax.training.resolve import suited_optimiser
from rcnn_jax.training.sgd import Problem, descend

_EPOCHS = 90
_BLOCK = 128
_DECODED_BYTES = 256 << 20
_TEST_BATCH = 8


class Pretrained(NamedTuple):
    network: Network
    top1: float
    """Ten-crop accuracy on the test pictures."""
    top5: float


def pretrain(
    pictures: Pictures,
    recipe: PretrainRecipe,
    cache: Cache | None = None,
    log_folder: Path | None = None,
    architecture: Architecture | None = None,
) -> Pretrained:
    """Train a classifier from random weights. Pictures are read as they are needed."""
    cache = cache or Cache()
    keep_compilations()
    architecture = (architecture or find_architecture(recipe.network)).with_classes(len(pictures.classes))
    side = recipe.image_side or (256 if architecture.side >= 224 else round(architecture.side * 8 / 7))
    if side < architecture.side:
        raise InputError(f"image_side must be at least the network's input side, {architecture.side}")
    steps = (
        math.ceil(_EPOCHS * len(pictures.train) / recipe.sgd.batch) if recipe.sgd.steps is None else recipe.sgd.steps
    )
    settings = specified(SgdSpec, recipe.sgd, steps=steps, optimiser=suited_optimiser(recipe.sgd))
    report = partial(write_history, log_folder and log_folder / "pretrain", settings)
    hashes = parallel_map(lambda p: digest(file_digest(p.path), p.label, p.box), pictures.train, label="reading")
    content = digest(list(hashes))
    colours_key = digest(_survey, augmentation.central_square, Picture, content, side)

    @lru_cache(_DECODED_BYTES // (3 * side * side))
    def square(picture: Picture) -> np.ndarray:
        return augmentation.central_square(picture.load(), side)

    def compute() -> Arrays:
        moments = cache.fetch("colours", colours_key, lambda: {"moments": _survey(pictures, square)})["moments"]
        block = partial(_block, pictures.train, square, augmentation.principal_colours(moments), architecture, recipe)
        weights = initial_weights(architecture, recipe.seed, recipe.initialisation, recipe.initial_bias)
        problem = Problem(architecture.layers, settings, recipe.precision, recipe.seed)
        moved, history = descend(problem, weights, Examples(block, _BLOCK), cache, key, report)
        return weights | moved | {"history": history}

    key = digest(pretrain, content, architecture, recipe)
    weights = fetch_together(cache, "pre-training", key, compute)
    cache.discard("checkpoint", key)
    report(weights.pop("history"))
    network = Network(architecture, weights, recipe.precision)
    ranks = ten_crop_ranks(network, pictures.test, square)
    return Pretrained(network, float(np.mean(ranks < 1)), float(np.mean(ranks < 5)))


def ten_crop_ranks(
    network: Network, pictures: Sequence[Picture], square: Callable[[Picture], np.ndarray]
) -> np.ndarray:
    """For each picture, how many classes the mean softmax over ten crops puts at or above the right one."""
    architecture, model = network.architecture, warping_model(network, context=0, layer="logits")
    logits, weights = prepare(model, network.weights).program(model.heads)
    rows, _ = region_batches(logits, weights, model.region_shape, (10 * _TEST_BATCH, 1))
    batch = max(rows // 10, 1)
    length = round_up(10 * batch, jax.local_device_count())

    def rank(start: int) -> np.ndarray:
        some = pictures[start : start + batch]
        crops = np.concatenate([augmentation.ten_crops(square(picture), architecture.side) for picture in some])
        inputs = pad_rows(architecture.normalise(crops, "float32"), length)
        softmax = in_turn(lambda: jax.nn.softmax(logits(weights, shard_rows(inputs))))
        mean = np.asarray(softmax)[: len(crops)].reshape(len(some), 10, -1).mean(axis=1)
        return (mean >= mean[np.arange(len(some)), [picture.label for picture in some], None]).sum(axis=1) - 1

    return np.concatenate(list(parallel_map(rank, range(0, len(pictures), batch), label="testing")))


def _survey(pictures: Pictures, square: Callable[[Picture], np.ndarray]) -> np.ndarray:
    """The training pictures' colour moments. The same pass finds every file that does not decode."""

    def moments(picture: Picture) -> np.ndarray | str:
        try:
            return augmentation.colour_moments(square(picture))
        except InputError as error:
            return str(error)

    total, errors = np.zeros((4, 4)), []
    for index, result in enumerate(parallel_map(moments, [*pictures.train, *pictures.test], label="colours")):
        if isinstance(result, str):
            errors.append(result)
        elif index < len(pictures.train):
            total += result
    if errors:
        raise InputError("\n  ".join([f"{len(errors)} images cannot be read; mend or remove them:", *errors]))
    return total


def _block(
    pictures: Sequence[Picture],
    square: Callable[[Picture], np.ndarray],
    lighting: augmentation.Lighting,
    architecture: Architecture,
    recipe: PretrainRecipe,
    index: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each epoch shows every picture once, in a new order."""
    generator = np.random.default_rng([recipe.seed, index, 1])
    places = (divmod(position, len(pictures)) for position in range(index * _BLOCK, (index + 1) * _BLOCK))
    chosen = [pictures[shuffled(len(pictures), recipe.seed, epoch)[place]] for epoch, place in places]
    crops = np.stack([augmentation.random_crop(square(p), architecture.side, recipe.mirror, generator) for p in chosen])
    shifts = np.array([lighting.noise(generator, recipe.lighting) for _ in chosen], np.float32)
    return architecture.normalise(crops + shifts[:, None, None], "float32"), np.array(
        [p.label for p in chosen], np.int32
    )
