"""What a job's results are kept under, here and on a cluster."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from helpers import save_image
from PIL import Image

from rcnn_jax import Cache, InputError, jobs
from rcnn_jax.datasets import ImageFile
from rcnn_jax.jobs import Workers, run_job
from rcnn_jax.storage import digest

OFFSET = 0


@dataclass(frozen=True)
class Brightness:
    """Its model is a number in the environment, so that a worker may have another."""

    stage = "brightness"
    bytes_each = 100

    @cached_property
    def model(self):
        return int(os.environ.get("BRIGHTNESS_MODEL", 1))

    def key(self, image_hash, boxes):
        return digest(image_hash, self.model)

    def compute(self, given):
        return {"mean": np.array(given.image.mean() * self.model + OFFSET)}


@pytest.fixture
def pages(tmp_path):
    first, *rest = (Image.new("RGB", (8, 8), (level,) * 3) for level in (10, 20, 30))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    return [ImageFile(page, tmp_path / "stack.tif", page) for page in range(3)]


def means(results):
    return [arrays["mean"] for _, arrays in results]


def test_each_page_has_its_result_and_the_file_is_hashed_once(pages, tmp_path, monkeypatch):
    hashed, file_digest = [], jobs.file_digest
    monkeypatch.setattr(jobs, "file_digest", lambda path: hashed.append(path) or file_digest(path))
    assert means(run_job(Brightness(), pages, Cache(tmp_path))) == [10, 20, 30]
    assert len(hashed) == 1


def test_a_jobs_code_is_in_its_key(pages, tmp_path, monkeypatch):
    run_job(Brightness(), pages, Cache(tmp_path))
    monkeypatch.setitem(globals(), "OFFSET", 1)
    assert means(run_job(Brightness(), pages, Cache(tmp_path))) == [11, 21, 31]


def test_damaged_results_are_recomputed_but_not_from_another_image(pages, tmp_path):
    cache = Cache(tmp_path)
    path, *_ = (cache.path("brightness", key) for key in run_job(Brightness(), pages, cache).keys.values())
    whole = path.read_bytes()
    path.write_bytes(whole.replace(np.float64(10).tobytes(), np.float64(99).tobytes()))
    results = run_job(Brightness(), pages, cache, collect_only=True)
    assert means(results) == [10, 20, 30]
    assert path.read_bytes() == whole
    path.unlink()
    save_image(pages[0].path)
    with pytest.raises(InputError, match="differs"):
        means(results)


SCHEDULER = """
import asyncio, sys, distributed
sys.modules["rcnn_jax"] = sys.modules["test_jobs"] = None
async def main():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await asyncio.to_thread(sys.stdin.read)
asyncio.run(main())
"""
WORKER = """
import asyncio, sys, distributed
sys.path.append(sys.argv[2])
async def main():
    async with distributed.Worker(sys.argv[1], nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        await asyncio.to_thread(sys.stdin.read)
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def client():
    """A cluster on this machine, whose scheduler cannot import the package."""
    distributed = pytest.importorskip("distributed")

    def start(*arguments):
        command = [sys.executable, "-c", *arguments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start(SCHEDULER) as scheduler:
        address = scheduler.stdout.readline().strip()
        with start(WORKER, address, Path(__file__).parent), distributed.Client(address) as client:
            client.wait_for_workers(1, timeout=120)
            yield client


def test_the_scheduler_needs_no_package_and_an_unreadable_image_stops_nothing(client, pages, tmp_path):
    (tmp_path / "empty.png").touch()
    files = [*pages, ImageFile("empty", tmp_path / "empty.png")]
    results = run_job(Brightness(), files, Cache(tmp_path), Workers(1, client.get_executor(pure=False)))
    assert (means(results), len(results.failures)) == ([10, 20, 30], 1)


@pytest.mark.parametrize(
    ("change", "undo", "cause"),
    [
        ("os.environ['BRIGHTNESS_MODEL'] = '2'", "del os.environ['BRIGHTNESS_MODEL']", "differs"),
        ("test_jobs.OFFSET = 1", "test_jobs.OFFSET = 0", "differs"),
        ("sys.hidden = vars(test_jobs).pop('Brightness')", "test_jobs.Brightness = sys.hidden", "lacks"),
        (
            "sys.hidden, sys.modules['rcnn_jax.cluster'] = rcnn_jax.cluster, None",
            "sys.modules['rcnn_jax.cluster'] = sys.hidden",
            "lacks",
        ),
    ],
)
def test_a_worker_that_differs_stores_nothing(client, pages, tmp_path, change, undo, cause):
    cache, workers = Cache(tmp_path), Workers(1, client.get_executor(pure=False))
    client.run(exec, f"import os, sys, test_jobs, rcnn_jax.cluster; {change}", {})
    try:
        with pytest.raises(InputError, match=cause) as refusal:
            run_job(Brightness(), pages, cache, workers)
    finally:
        client.run(exec, f"import os, sys, test_jobs; {undo}", {})
    assert "\n" not in str(refusal.value)
    assert not cache.sizes()
    assert means(run_job(Brightness(), pages, cache, workers)) == [10, 20, 30]
