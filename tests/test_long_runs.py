"""Kills, shards, clusters and locked-down machines."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import TINY_FLAGS, python, rcnn

import rcnn_jax
import rcnn_kernels

# Dies with no clean-up, just before its n-th file would take its name.
KILLED = """
import itertools, os, sys
from rcnn_jax.cli import main
replace, calls = os.replace, itertools.count(1)
os.replace = lambda *names: os._exit(9) if next(calls) == int(sys.argv[1]) else replace(*names)
main(sys.argv[2:])
"""


def test_propose_survives_kills(scenes, tmp_path, capsys):
    assert rcnn("propose", scenes, "--out", tmp_path / "whole.npz") == 0
    command = "propose", scenes, "--out", tmp_path / "p.npz", "--cache", tmp_path / "cache"
    for writes in (3, 12, 14):  # the last kill comes as the output is being finished
        assert python(KILLED, writes, *command, check=False).returncode == 9
        assert not (tmp_path / "p.npz").exists()
    assert rcnn(*command) == 0
    assert "proposals of 26 images." in capsys.readouterr().err
    assert (tmp_path / "p.npz").read_bytes() == (tmp_path / "whole.npz").read_bytes()


def test_train_survives_kills(scenes, tiny_detector, tmp_path):
    command = "train", scenes, "--out", tmp_path / "model", "--cache", tmp_path / "cache", *TINY_FLAGS
    # Among the proposals, within SGD, among the regressors, and between the model's two files.
    runs = [python(KILLED, writes, *command, check=False) for writes in (10, 15, 10, 10)]
    assert [run.returncode for run in runs] == [9] * 4
    assert "Resuming from the checkpoint at step 4" in runs[2].stderr
    assert [path.suffix for path in (tmp_path / "model").glob("[ct]*")] == [".safetensors"]
    assert rcnn(*command) == 0
    assert rcnn_jax.Detector.load(tmp_path / "model").fingerprint == tiny_detector.fingerprint


@pytest.fixture(params=["propose", "detect"])
def job(request, scenes, tiny_model, tmp_path):
    """Runs a command with a named cache, and returns its status and what it wrote, if anything."""

    def run(name, *flags):
        output = tmp_path / name / ("p.npz" if request.param == "propose" else "detections.json")
        own = (
            ["--out", output]
            if request.param == "propose"
            else ["--out", output.parent, "--model", tiny_model, "--keep-all"]
        )
        status = rcnn(request.param, scenes, *own, "--cache", tmp_path / name, *flags)
        return status, output.read_bytes() if output.exists() else None

    return run


def test_shards_write_what_one_process_does_even_if_cut_anew(job, capsys):
    assert job("shards", "--shard", "0/2") == (0, None)
    assert job("shards", "--collect") == (1, None)
    assert "13 of 26 images have no result yet" in capsys.readouterr().err
    assert [job("shards", "--shard", f"{index}/4") for index in (1, 3)] == [(0, None)] * 2
    assert job("shards", "--collect") == job("alone", "--threads", 1)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def test_a_dask_cluster_writes_what_one_process_does(job, cluster):
    before = cluster.scheduler.n_tasks
    assert job("cluster", "--dask", cluster.scheduler_address) == job("alone")
    assert cluster.scheduler.n_tasks - before == 26


@pytest.mark.skipif(os.name != "posix", reason="changes user")
def test_propose_works_read_only_and_without_a_home(scenes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for package in (rcnn_jax, rcnn_kernels):
            source = Path(package.__file__).parent
            shutil.copytree(source, folder / "site" / source.name, ignore=shutil.ignore_patterns("__pycache__", "voc"))
        for path in [folder / "site", *(folder / "site").rglob("*")]:
            path.chmod(0o555)
        folder.chmod(0o777)
        # Root may write anywhere, unless it gives up its capabilities.
        unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
        environment = {
            "HOME": str(folder / "site" / "none"),
            "PYTHONPATH": str(folder / "site"),
            "PATH": os.environ["PATH"],
        }
        command = [
            *unprivileged,
            sys.executable,
            "-m",
            "rcnn_jax",
            "propose",
            scenes / "images" / "00000.png",
            "--out",
            "p.npz",
        ]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Compiling" in done.stderr
        assert (folder / "p.npz").exists()
        assert not list(folder.rglob("__pycache__"))
