import json

import jax
import pytest
from helpers import python, rcnn, rcnn_json

from rcnn_jax import load_network
from rcnn_jax.bench.operations import forward_operations
from rcnn_jax.model import prepare, warping_model
from rcnn_jax.networks import ARCHITECTURES


def test_operations_equal_the_published_count():
    network = load_network("resnet18", None)
    fast = prepare(warping_model(network), network.weights).fast.region_layers
    counted = forward_operations(network.architecture.layers, (1, 224, 224, 3), fast)
    assert round(counted.direct / 2e9, 2) == 1.81  # torchvision's multiply-adds
    assert (counted.executed < counted.direct) == (jax.default_backend() == "cpu")


@pytest.mark.parametrize(("name", "multiply_adds"), [("resnet50", 4.1), ("dinov2-small", 6.1)])
def test_bottlenecks_and_attention_are_counted(name, multiply_adds):
    counted = forward_operations(ARCHITECTURES[name].layers, (1, 224, 224, 3))
    assert round(counted.direct / 2e9, 1) == multiply_adds


def test_bench_measures_checks_saves_and_compares(tmp_path, capsys):
    flags = "--networks", "alexnet-narrow", "--batches", 4, "--seconds", 0, "--out", tmp_path
    document = rcnn_json(capsys, "bench", *flags)
    assert document == json.loads((tmp_path / "bench.json").read_text())
    assert len(document["results"]) == 4 + 4 * 2
    assert document["versions"]["jax"] == jax.__version__
    for result in document["results"]:
        assert result["runs"] == 3
        if result["stage"] not in ("proposals", "nms"):
            assert result["error"] < (5e-2 if result["precision"] == "bfloat16" else 1e-3), result
            assert result["precision"] != "bfloat16" or result["error"] > 0
    for result in document["results"]:
        result["throughput"] *= 2
    (tmp_path / "other.json").write_text(json.dumps(document))
    rows = rcnn_json(capsys, "bench", "--compare", tmp_path / "bench.json", tmp_path / "other.json", "--out", tmp_path)
    assert [list(row.values())[1:] for row in rows] == [[1, 2]] * 12
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["bench.png", "comparison.png"]
    (tmp_path / "other.json").write_text(json.dumps(document | {"workload_version": 0}))
    assert rcnn("bench", "--compare", tmp_path / "bench.json", tmp_path / "other.json") == 1


def test_a_trace_is_written_on_request(tmp_path):
    assert rcnn("bench", "--stages", "nms", "--precisions", "float32", "--seconds", 0, "--trace", tmp_path) == 0
    assert len(list(tmp_path.rglob("perfetto_trace.json.gz"))) == 1


@pytest.mark.parametrize("device", [device for device in ("gpu", "tpu") if device != jax.default_backend()])
def test_an_absent_device_is_an_error(device):
    done = python("from rcnn_jax.cli import main; raise SystemExit(main())", "bench", "--device", device, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith(f"rcnn: JAX finds no {device}")
