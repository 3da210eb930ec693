"""Several hosts, as processes on this machine."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import TINY_FLAGS, python, rcnn

from rcnn_jax import hosts

# The first host outlasts JAX's wait at the exit, which is cut short here. The stage's SGD is a collective.
SHARED_STAGE = """
import sys, time, jax, numpy as np
from rcnn_jax import Cache, hosts
hosts._LEAVING_SECONDS = 1
hosts.join_cluster()
print(jax.config.values["jax_cuda_visible_devices"])
compute = lambda: {"x": hosts.from_first_host(np.float32([7]))}
try:
    found = hosts.fetch_together(Cache(sys.argv[1]), "stage", sys.argv[2], compute)
except hosts.PartDone:
    sys.exit()
time.sleep(2)
print(jax.jit(lambda x: x + 1)(found["x"])[0])
"""


def launch(code, arguments):
    """As srun starts one task on each host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    count = str(len(arguments))
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_LOCALID": "0", "JAX_PLATFORMS": "cpu"}
    job |= {"SLURM_NTASKS": count, "SLURM_STEP_NUM_NODES": count}
    job |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}

    def task(index):
        return python(code, *arguments[index], check=False, SLURM_PROCID=str(index), **job)

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(task, range(len(arguments))))


@pytest.mark.parametrize(("holder", "expected"), [("first", "2.0"), ("second", "8.0")])
def test_the_first_hosts_cache_decides_and_it_goes_on_alone(tmp_path, holder, expected):
    hosts.Cache(tmp_path / holder).store("stage", "key", {"x": [1.0]})
    first, second = launch(SHARED_STAGE, [(tmp_path / name, "key") for name in ("first", "second")])
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    words = first.stdout.split()
    assert (words[0], words[-1]) == ("all", expected)


def test_train_is_written_by_the_first_host_under_the_keys_of_one_host_alone(scenes, tmp_path, capsys):
    settings = "--sampling.per-image", None, "--svm.no-enabled", "--regression.no-enabled", "--detection.threshold", 0
    commands = [
        ("train", scenes, "--split", "test", *TINY_FLAGS, *settings, "--out", folder / "model", "--cache", folder)
        for folder in (tmp_path / "first", tmp_path / "second")
    ]
    code = "from rcnn_jax.cli import main; raise SystemExit(main())"
    first, second = launch(code, [(*command, "--distributed") for command in commands])
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert ("part is done" in second.stdout, (tmp_path / "second" / "model").exists()) == (True, False)
    assert (tmp_path / "first" / "model" / "config.json").exists()
    assert rcnn(*commands[0]) == 0
    assert "fine-tuning (1)" in capsys.readouterr().err


def test_hosts_with_different_work_are_refused(tmp_path):
    for done in launch(SHARED_STAGE, [(tmp_path, "one"), (tmp_path, "other")]):
        assert (done.returncode, "the hosts differ" in done.stderr) == (1, True)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_sigterm_ends_a_host():
    code = "import signal; from rcnn_jax import hosts; hosts.join_cluster(); signal.raise_signal(signal.SIGTERM)"
    assert launch(code, [()])[0].returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("variables", "takes_all"),
    [
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "8"}, False),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "8", "SLURM_GPUS_PER_TASK": "1"}, True),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "1"}, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, True),
    ],
)
def test_tasks_that_share_gpus_take_one_each(monkeypatch, variables, takes_all):
    monkeypatch.setattr(os, "environ", variables)
    assert hosts._owns_visible_devices() == takes_all
