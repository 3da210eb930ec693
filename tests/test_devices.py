"""Several devices and hosts, and accelerators that are not here."""

import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from helpers import python, relative_error

from rcnn_jax.detector.model import score_and_regress
from rcnn_jax.heads import Linear, ridge, svm
from rcnn_jax.networks import ARCHITECTURES, forward_pass
from rcnn_jax.networks.architecture import trace_shapes
from rcnn_jax.recipe import PAPER
from rcnn_jax.regions import shared, warp
from rcnn_jax.training import sgd
from rcnn_jax.training.batches import Batch

STEP_AND_FEATURES = """
import os, sys, jax, numpy as np, rcnn_jax as rcnn
from rcnn_jax.devices import join_cluster
from rcnn_jax.recipe import SgdSettings
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.sgd import Problem, descend
if "JAX_PROCESS_ID" in os.environ:
    join_cluster()
network, generator = rcnn.load_network("alexnet-narrow", None), np.random.default_rng(0)
block = generator.standard_normal((8, 48, 48, 3), np.float32), np.arange(8, dtype=np.int32)
problem = Problem(network.architecture.layers, SgdSettings(steps=1, batch=8, schedule="step", rate=1))
moved, _ = descend(problem, network.weights, Examples(lambda _: block, 8), rcnn.Cache(), "devices")
features = rcnn.region_features(network, generator.random((50, 60, 3)), [[n, 0, 55, 40] for n in range(21)])
steps = {name: moved[name] - network.weights[name] for name in moved}
np.savez(sys.argv[1], devices=jax.device_count(), features=features, **steps)
"""


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    python(STEP_AND_FEATURES, path := tmp_path_factory.mktemp("one") / "result.npz")
    return dict(np.load(path))


def assert_same(path, devices, expected):
    found = dict(np.load(path))
    assert found.pop("devices") == devices
    assert all(relative_error(found[name], expected[name]) < 1e-4 for name in found)


def test_four_devices_equal_one(tmp_path, on_one_device):
    python(STEP_AND_FEATURES, tmp_path / "four.npz", JAX_NUM_CPU_DEVICES="4")
    assert_same(tmp_path / "four.npz", 4, on_one_device)


def test_two_processes_equal_one(tmp_path, on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: python(STEP_AND_FEATURES, tmp_path / f"{n}.npz", JAX_PROCESS_ID=n, **cluster), "01"))
    for process in "01":
        assert_same(tmp_path / f"{process}.npz", 2, on_one_device)


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def assert_lowers(function, *arguments):
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments)
    assert exported.platforms == ("cuda", "tpu")
    assert "lapack" not in exported.mlir_module()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["alexnet", "vgg16", "resnet18"])
def test_the_networks_stages_lower_for_cuda_and_tpu(name, precision, monkeypatch):
    monkeypatch.setattr(forward_pass, "on_cpu", lambda: False)
    architecture = ARCHITECTURES[name]
    layers = architecture.layers
    shapes, outputs = trace_shapes(layers, architecture.input_shape)
    weights, crops = {n: array(*shape) for n, shape in shapes.items()}, array(6, *architecture.input_shape[1:])
    image = array(256, 512, 3, dtype="uint8")
    assert_lowers(warp.neighbourhoods, image)
    assert_lowers(warp.warp, architecture, precision, warp.neighbourhoods.eval_shape(image), array(6, 4), array(6, 4))
    assert_lowers(shared.trunk_maps, architecture, precision, weights, image)
    heads = Linear(array(2, outputs[-2][1]), array(2)), Linear(array(8, outputs[-2][1]), array(8))
    assert_lowers(
        forward_pass.apply_head, score_and_regress, layers, (layers[-2].name,) * 2, precision, heads, weights, crops
    )
    problem, batch = sgd.Problem(layers, PAPER.finetune, precision), Batch(crops, array(6, dtype="int32"), array(6))
    state = sgd.State(weights, jax.eval_shape(sgd.optimiser(PAPER.finetune).init, weights), array(dtype="int32"))
    assert_lowers(sgd.take_step, problem, state, {}, batch)


def test_the_solvers_lower_for_cuda_and_tpu():
    assert_lowers(svm.solve, array(99, 8), array(99, 3), array(3, 9), 100)
    for rows in (4, 99):
        assert_lowers(ridge.solve, array(rows, 8), array(rows), array(rows, 4), 1000.0)
