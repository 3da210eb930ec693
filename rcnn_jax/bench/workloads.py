"""Each stage as a workload. They call the code that detection and training run, not copies of it."""

from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rcnn_jax.bench.operations import Operations, forward_operations, step_operations
from rcnn_jax.bench.precisions import products_in
from rcnn_jax.bench.timing import Workload
from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.datasets.shapes import scene
from rcnn_jax.detector import Detector, ScoredRegions, decide
from rcnn_jax.devices import replicate, run_program, shard_rows
from rcnn_jax.heads import feature_scale, ridge, svm
from rcnn_jax.model import assemble, prepare, warping_model
from rcnn_jax.networks import Architecture, Network, forward, load_network
from rcnn_jax.networks.network import find_architecture
from rcnn_jax.proposals import propose
from rcnn_jax.recipe import PAPER, Precision, Recipe
from rcnn_jax.regions.table_warp import TableWarp, neighbourhoods
from rcnn_jax.specification import DetectionSpec, SgdSpec, specified
from rcnn_jax.training import sgd
from rcnn_jax.training.batches import Batch
from rcnn_jax.training.finetune import untrained_weights
from rcnn_jax.training.resolve import resolve

CLASSES = 20
_CHECKED = 2


@cache
def image() -> np.ndarray:
    """Of VOC's usual size, with about as many proposals as a photograph."""
    return np.ascontiguousarray(scene(np.random.default_rng(0), 500)[0][:375])


def boxes(count: int) -> np.ndarray:
    return np.resize(propose(image()).boxes, (count, 4))


@lru_cache(maxsize=1)
def random_network(name: str, precision: Precision) -> Network:
    return load_network(find_architecture(name).with_classes(1000), None, precision)


def has_own_head(architecture: Architecture) -> bool:
    return any(layer.name == "fc7" for layer in architecture.head)


def random_detector(network: Network, recipe: Recipe, classes: int = CLASSES) -> Detector:
    """With the settings that the recipe gets on VOC."""
    typical = Sample("", Path(), (375, 500), np.array([[0, 0, 110, 110]], "f"), np.zeros(1, int), np.zeros(1, bool))
    changes: dict[str, Any] = {"precision": network.precision, "tiles.enabled": False}
    changes |= {"neck.channels": 256} if recipe.neck.channels is None else {}
    spec = resolve(recipe.updated(changes), Dataset(("",), (typical,)), network)
    model, generator = assemble(network.architecture, spec, classes), np.random.default_rng(0)
    weights = untrained_weights(model, network, spec.head, seed=0)
    for name, shape in model.weight_shapes(classes).items():
        if name not in weights:
            weights[name] = generator.standard_normal(shape, np.float32) * (1e-4 if len(shape) > 1 else 0)
    return Detector(tuple(map(str, range(classes))), spec, network.architecture, weights)


def svm_problem(rows: int, width: int = 4096) -> tuple[np.ndarray, np.ndarray]:
    """Features like fc7's (sparse, non-negative, correlated, of mean norm 20) and their signed costs."""
    generator = np.random.default_rng(0)
    labels = np.where(generator.random(rows) < 0.25, generator.integers(CLASSES, size=rows), CLASSES)
    causes = (
        generator.standard_normal((rows, 64), np.float32)
        + 0.5 * generator.standard_normal((CLASSES + 1, 64), np.float32)[labels]
    )
    mixed = causes @ generator.standard_normal((64, width), np.float32) / 8
    features = np.maximum(mixed + 0.5 * generator.standard_normal((rows, width), np.float32) - 0.5, 0)
    features *= feature_scale(features)
    return features, np.where(labels[:, None] == np.arange(CLASSES), 0.002, -0.001).astype(np.float32)


def proposals_workload() -> Workload:
    return Workload(partial(propose, image()), 1, "images")


def warp_workload(network: Network, batch: int) -> Workload:
    """In an accelerator's form on every device, so that all run the same program."""
    warp = TableWarp(**vars(warping_model(network).roi))
    windows = warp.windows(boxes(batch), image().shape)
    arguments = network.precision, replicate(image()), shard_rows(windows)

    @partial(jax.jit, static_argnums=0)
    def crop(dtype: str, pixels: Any, windows: Any) -> Any:
        return warp(neighbourhoods(pixels), windows).astype(dtype)

    def error(crops: Any) -> float:
        return _distance(crops, _on_cpu(crop, "float32", image(), windows))

    return Workload(partial(crop, *arguments), batch, "regions", None, error, partial(crop.lower, *arguments))


def forward_workload(network: Network, batch: int) -> Workload:
    model, crops = warping_model(network), _crops(network, batch)
    layers, prepared = model.region_layers, prepare(model, network.weights)
    run, weights = prepared.program(model.heads)
    arguments = weights, shard_rows(crops.astype(prepared.fast.precision))

    def error(features: Any) -> float:
        expected = _on_cpu(jax.jit(partial(forward, layers)), network.weights, crops[:_CHECKED])
        return _distance(np.asarray(features)[:_CHECKED], expected)

    operations = forward_operations(layers, crops.shape, prepared.fast.region_layers)
    program = partial(run_program.lower, *run.args, *arguments)
    return Workload(partial(run, *arguments), batch, "regions", lambda _: operations, error, program)


def sgd_workload(network: Network, batch: int) -> Workload:
    # A rate this low keeps random weights finite, and costs the same.
    problem = sgd.Problem(network.architecture.layers, specified(SgdSpec, PAPER.finetune, rate=1e-7), network.precision)
    examples = Batch(_crops(network, batch), np.arange(batch, dtype=np.int32) % CLASSES, np.full(batch, 1 / batch, "f"))
    (state, frozen), placed = replicate(sgd.initial_state(problem, network.weights)), shard_rows(examples)

    def run() -> Any:
        nonlocal state
        state, measures = sgd.take_step(problem, state, frozen, placed)
        return measures

    def error(measures: Any) -> float:
        exact = jax.jit(sgd.softmax_loss, static_argnums=2)
        loss = _on_cpu(
            lambda: exact(network.weights, {}, replace(problem, precision="float32"), examples, sgd.step_key(0, 0, 0))[
                0
            ]
        )
        return _distance(np.asarray(measures)[0], loss)

    operations = step_operations(network, examples.inputs.shape)
    return Workload(
        run, batch, "regions", lambda _: operations, error, lambda: sgd.take_step.lower(problem, state, frozen, placed)
    )


def svm_workload(rows: int = 8192) -> Workload:
    features, costs = svm_problem(rows)
    on_host = features, costs, np.zeros((CLASSES, features.shape[1] + 1), np.float32)
    arguments = jax.device_put(on_host)

    def operations(solved: Any) -> Operations:
        return Operations(*[4.0 * features.size * CLASSES * int(solved[1])] * 2)

    def error(solved: Any) -> float:
        both = np.asarray(solved[0]), _on_cpu(lambda: svm.solve(*on_host)[0])
        return _distance(*(svm.svm_objective(svm.as_linear(parameters), features, costs) for parameters in both))

    return Workload(
        partial(svm.solve, *arguments), CLASSES, "classes", operations, error, partial(svm.solve.lower, *arguments)
    )


def regression_workload(rows: int = 2048, width: int = 9216) -> Workload:
    on_host = (
        svm_problem(rows, width)[0],
        np.ones(rows, "f"),
        np.random.default_rng(0).standard_normal((rows, 4), "f"),
        1000.0,
    )
    arguments, count = jax.device_put(on_host), 2.0 * rows * rows * width + rows**3 / 3

    def error(solved: Any) -> float:
        return _distance(solved[0], _on_cpu(lambda: ridge.solve(*on_host)[0]))

    run, program = partial(ridge.solve, *arguments), partial(ridge.solve.lower, *arguments)
    return Workload(run, 1, "classes", lambda _: Operations(count, count), error, program)


def nms_workload(regions: int = 2000) -> Workload:
    scores = np.random.default_rng(0).standard_normal((regions, CLASSES), np.float32)
    scored = ScoredRegions(image().shape, boxes(regions), scores, np.zeros((regions, CLASSES, 4), np.float32))
    return Workload(partial(decide, scored, specified(DetectionSpec, PAPER.detection, threshold=0)), 1, "images")


def image_workload(network: Network, recipe: Recipe, precision: str | None = None) -> Workload:
    """Pixels to detections."""
    detector = random_detector(network, recipe)

    def error(_: Any) -> float:
        with products_in(precision):
            found = detector.score(image(), boxes(_CHECKED)).scores
        exact = replace(detector, recipe=replace(detector.recipe, precision="float32"))
        return _distance(found, exact.score(image(), boxes(_CHECKED)).scores)

    return Workload(lambda: detector(image(), None).scores, 1, "images", error=error)


def _crops(network: Network, batch: int) -> np.ndarray:
    warp = warping_model(network).roi
    return np.asarray(TableWarp(**vars(warp)).reader(image())(warp.windows(boxes(batch), image().shape)))


def _on_cpu(function: Any, *arguments: Any) -> np.ndarray:
    """True float32: on the CPU, whose products have no reduced precision, and without Winograd."""
    with jax.default_device(jax.devices("cpu")[0]):
        return np.asarray(function(*arguments))


def _distance(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.asarray(found, np.float32) - expected) / np.linalg.norm(expected))
