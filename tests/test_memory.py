"""Work is sized to the device. The CPU stands in for one, with a stated limit and its compiler's memory analysis."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, partialmethod
from importlib import import_module

import jax
import numpy as np
import pytest
from helpers import blobs, random_boxes, relative_error
from test_heads import clustered
from test_sgd import run

from rcnn_jax import Network, load_network, memory, region_features
from rcnn_jax.devices import compiled
from rcnn_jax.heads import fit_ridge, fit_svms, ridge, svm
from rcnn_jax.model import inference, prepare, warping_model
from rcnn_jax.model.stages import region_outputs
from rcnn_jax.networks import ARCHITECTURES
from rcnn_jax.storage import digest
from rcnn_jax.training import sgd

# JAX takes three quarters of a card, and a 16 GB one has 15 GiB.
SMALL_CARD = int(0.75 * 15 * 2**30)


@pytest.fixture
def limit(monkeypatch):
    # XLA's fusions for the CPU allocate as they run, where the analysis does not see it.
    unfused = partialmethod(jax.stages.Lowered.compile, {"xla_cpu_experimental_ynn_fusion_type": ""})
    monkeypatch.setattr(jax.stages.Lowered, "compile", unfused)

    def state(size):
        for module in (memory, ridge, sgd):
            monkeypatch.setattr(module, "device_memory", lambda: size)

    return state


def noted(values, value):
    values.append(value)
    return value


def array(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def test_vgg16s_batches_suit_the_card(limit):
    model = warping_model(Network(ARCHITECTURES["vgg16"], {}), layer="logits")
    weights = {name: array(*shape) for name, shape in model.weight_shapes().items()}
    program = compiled(partial(region_outputs, model.region_layers, model.heads, "float32"))
    limit(SMALL_CARD)
    assert memory.region_batches(program, weights, model.region_shape, (512, 64)) == (128, 64)
    limit(60 * 2**30)
    assert memory.region_batches(program, weights, model.region_shape, (512, 64)) == (512, 64)


def test_the_step_that_is_sized_is_the_one_that_runs(tmp_path, limit, monkeypatch):
    sized, ran, step = [], [], sgd.take_step
    monkeypatch.setattr(memory, "program_bytes", lambda lowered, real=memory.program_bytes: noted(sized, real(lowered)))

    def take_step(*arguments):
        ran.append(step.lower(*arguments))
        return step(*arguments)

    take_step.lower = step.lower
    whole, _ = run(tmp_path, steps=3, batch=60)
    monkeypatch.setattr(sgd, "take_step", take_step)
    limit(12_000)
    pieces, _ = run(tmp_path, steps=3, batch=60)
    assert sized[-2] > memory.ALONE * 12_000 >= sized[-1] == memory.program_bytes(ran[0])
    assert all(relative_error(pieces[name], whole[name]) < 1e-5 for name in whole)


def test_the_papers_solvers_fit_a_small_card(limit):
    limit(SMALL_CARD)
    rows, width = 100_000, 25_088
    assert not memory.fits(lambda: ridge.solve.lower(array(rows, width), array(rows), array(rows, 4), 1000.0))
    for length in (rows, width, 100):
        strip = array(ridge.tile_side(length), length)
        assert memory.fits(partial(ridge.products.lower, strip, strip))
    assert memory.fits(lambda: svm.solve.lower(array(2**18, 4096), array(2**18, 20), array(20, 4097), 9))


@pytest.mark.parametrize(("rows", "width"), [(900, 40), (100, 700)], ids=["primal", "dual"])
def test_ridge_in_tiles_equals_ridge_at_once(rows, width, limit, monkeypatch):
    features, targets = clustered(rows, width)[0], np.random.default_rng(0).normal(0.3, 1, (rows, 4)).astype(np.float32)
    whole = fit_ridge(features, targets, 1000)
    limit(400_000 if rows < width else 300_000)
    monkeypatch.setattr(ridge, "in_turn", None)
    assert 1 < ridge.tile_side(max(rows, width)) < min(rows, width) / 2
    assert all(relative_error(*pair) < 1e-4 for pair in zip(fit_ridge(features, targets, 1000), whole, strict=True))


def test_svms_too_large_for_the_device_are_solved_on_the_host(limit, monkeypatch):
    features, positive = clustered(3000)
    costs = np.where(positive, 0.002, -0.001).astype(np.float32)
    whole = fit_svms(features, costs)
    limit(features.nbytes)
    monkeypatch.setattr(svm, "in_turn", None)
    assert relative_error(fit_svms(features, costs).weight, whole.weight) < 1e-2


def test_smaller_batches_give_the_same_features(limit, monkeypatch):
    network, boxes = load_network("alexnet-narrow", None), random_boxes(np.random.default_rng(0), 70, 60)
    expected = region_features(network, blobs(0), boxes)
    for module in (inference, import_module("rcnn_jax.model.prepare")):
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    limit(8_000_000)
    assert 1 < prepare(warping_model(network), network.weights).batch_sizes[0] < len(boxes)
    assert relative_error(region_features(replace(network), blobs(0), boxes), expected) < 1e-4


def test_no_more_than_two_pieces_of_work_are_under_way(limit):
    limit(1)
    started, counts, key = set(), [], digest(memory.in_turn)

    class Work:
        def __init__(self):
            started.add(self)
            counts.append(len(started))

        def block_until_ready(self):
            started.discard(self)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(memory.in_turn, [Work] * 50))
    assert (len(counts), max(counts)) == (50, 2)
    assert digest(memory.in_turn) == key  # what is under way must not reach the cache's keys
