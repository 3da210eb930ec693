import json
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import TINY, python, rcnn, rcnn_json

from rcnn_jax import load_network
from rcnn_jax.bench import precisions, results, suite, timing, training
from rcnn_jax.bench.cases import Case, cases, label
from rcnn_jax.bench.operations import forward_operations
from rcnn_jax.model import prepare, warping_model
from rcnn_jax.networks import ARCHITECTURES
from rcnn_jax.studies.shapes_demo import Size

RELEASED = Path(__file__).parent / "fixtures" / "bench-0.1.0.json"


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


def test_bench_measures_checks_saves_and_compares(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    stages = "--stages", "proposals", "warp", "forward", "sgd", "svm", "regression", "nms", "image"
    flags = "--networks", "alexnet-narrow", "--recipes", "paper", "--batches", 4, "--seconds", 0, "--out", tmp_path
    document = rcnn_json(capsys, "bench", *stages, *flags)
    assert document["xla_flags"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert datetime.fromisoformat(document["date"]) <= datetime.now(UTC)
    assert document == json.loads((tmp_path / "bench.json").read_text())
    assert len(document["results"]) == 4 + 4 * 2
    assert document["versions"]["jax"] == jax.__version__
    for result in document["results"]:
        assert result["runs"] == len(result["samples"]) == 3
        assert result["p50"] == sorted(result["samples"])[1] <= result["p90"] <= result["p99"]
        if result["stage"] not in ("proposals", "nms"):
            assert result["error"] < (5e-2 if result["precision"] == "bfloat16" else 1e-3), result
            assert result["precision"] != "bfloat16" or result["error"] > 0
    for result in document["results"]:
        result["throughput"] *= 2
    (tmp_path / "other.json").write_text(json.dumps(document))
    rows = rcnn_json(capsys, "bench", "--compare", tmp_path / "bench.json", tmp_path / "other.json", "--out", tmp_path)
    assert [list(row.values())[1:3] for row in rows] == [[1, 2]] * 12
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["bench.png", "comparison.png"]
    (tmp_path / "other.json").write_text(json.dumps(document | {"workload_version": 0}))
    assert rcnn("bench", "--compare", tmp_path / "bench.json", tmp_path / "other.json") == 1


def test_percentiles_and_noise_by_hand():
    steady, unsteady = timing.statistics(1000.0 + np.arange(101)), timing.statistics(1.0 + np.arange(101))
    assert [steady[name] for name in ("p50", "p90", "p99", "spread", "noisy")] == [1050, 1090, 1099, 50 / 1050, False]
    assert unsteady["noisy"]
    document = json.loads(RELEASED.read_text("utf-8")) | {"time_to_train": None}
    for times in (steady, unsteady):
        document["results"][0] |= times
        assert ("too noisy for regression" in results.summary(document)) == times["noisy"]


@pytest.mark.parametrize(("factor", "spread", "within"), [(1.02, 0, True), (1.1, 0, False), (0.9, 0.1, True)])
def test_released_results_compare_and_small_differences_are_called_noise(tmp_path, capsys, factor, spread, within):
    document = json.loads(RELEASED.read_text("utf-8"))
    (old,) = document["results"]
    document["results"] = [Case("regression")._asdict() | {"throughput": factor * old["throughput"], "spread": spread}]
    (tmp_path / "new.json").write_text(json.dumps(document))
    (row,) = rcnn_json(capsys, "bench", "--compare", RELEASED, tmp_path / "new.json")
    assert (list(row.values())[2], len(row["within_noise"])) == (pytest.approx(factor), within)
    assert rcnn("bench", "--compare", RELEASED, tmp_path / "new.json") == 0
    assert ("within noise" in capsys.readouterr().out) == within


def test_each_recipe_runs_on_the_networks_that_suit_it():
    chosen = cases(["image"], ["vgg16", "dinov2-small"], ["paper", "quick"], ["float32"], [8], [])
    assert [label(case._asdict()) for case in chosen] == [
        "image vgg16 float32 8",
        "image vgg16 quick float32",
        "image dinov2-small quick float32",
    ]


# `jax.image.resize` keeps its own two products exact, for DINOv2's table of positions.
@pytest.mark.parametrize(("stage", "network", "exact"), [("forward", "dinov2-small", 2), ("sgd", "alexnet-narrow", 0)])
def test_tf32_reaches_the_layers_products_and_no_later_program(stage, network, exact):
    workload = Case(stage, network, None, "tf32", 1).workload()

    def asked():
        return Counter(re.findall(r"\b(?:DEFAULT|HIGH|HIGHEST)\b", workload.program().as_text()))

    with precisions.products_in("tf32"):
        during = asked()
    operands = during.total()
    assert during == Counter(HIGH=operands - 2 * exact, HIGHEST=2 * exact)  # HIGH is StableHLO's word for TF32
    assert asked() == Counter(HIGHEST=operands)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(("--devices", 7), "must divide"), (("--recipes", "slow"), "unknown recipe"), (("--precisions", "tf32"), "TF32")],
)
def test_what_cannot_be_measured_is_refused(capsys, monkeypatch, flags, cause):
    monkeypatch.setattr(precisions, "has_tf32", lambda: False)
    assert rcnn("bench", *flags) == 1
    assert cause in capsys.readouterr().err


def test_a_sweep_divides_the_batch_among_the_devices():
    code = """
from rcnn_jax.bench import suite
from rcnn_jax.cli import main
suite.matrix_rate = lambda precision: 1e9
main()
"""
    flags = "--stages", "forward", "--networks", "alexnet-narrow", "--precisions", "float32", "--seconds", 0, "--json"
    done = python(code, "bench", *flags, "--devices", 1, 4, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    one, four = json.loads(done.stdout)["results"]
    assert (label(four), four["error"] < 1e-4) == ("forward alexnet-narrow float32 16 on 4", True)
    assert one["device_bytes"] - four["device_bytes"] >= 12 * 48 * 48 * 3 * 4


def test_a_time_to_train_counts_only_if_the_accuracy_is_reached(monkeypatch, capsys):
    monkeypatch.setattr(suite, "matrix_rate", lambda precision: 1e9)
    monkeypatch.setattr(training, "SIZE", Size(12, 4, 2))
    monkeypatch.setattr(training, "PRETRAINING", training.PRETRAINING.updated({"sgd.steps": 0}))
    monkeypatch.setattr(training, "RECIPE", TINY.updated({"finetune.steps": 0, "regression.enabled": False}))
    document = rcnn_json(capsys, "bench", "--stages", "train")
    trained = document["time_to_train"]
    assert (trained["map"] < trained["target_map"], trained["reached"], results.speeds_of(document)) == (
        True,
        False,
        {},
    )
    assert "0.6 mAP: not reached" in results.summary(document)
    trained["reached"] = True
    assert results.speeds_of(document)["train to 0.6 mAP"].throughput == 1 / trained["seconds"]


def test_a_trace_is_written_on_request(tmp_path):
    assert rcnn("bench", "--stages", "nms", "--precisions", "float32", "--seconds", 0, "--trace", tmp_path) == 0
    assert len(list(tmp_path.rglob("perfetto_trace.json.gz"))) == 1


@pytest.mark.parametrize("device", [device for device in ("gpu", "tpu") if device != jax.default_backend()])
def test_an_absent_device_is_an_error(device):
    done = python("from rcnn_jax.cli import main; raise SystemExit(main())", "bench", "--device", device, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith(f"rcnn: JAX finds no {device}")
