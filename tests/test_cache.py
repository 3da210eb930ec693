"""Damage, leftovers of killed runs, and the size limit."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import python, rcnn, rcnn_json

from rcnn_jax import Cache, InputError
from rcnn_jax.storage import atomic_write, eviction

ENTRY = {"a": np.ones(10_000, np.uint8)}
ROOM_FOR_FIVE = 52_000


def fill(folder, keys):
    """Store entries in a run that then ends, as if a second apart and long ago."""
    cache = Cache(folder)
    for key in keys:
        cache.store("stage", key, ENTRY)
        os.utime(cache.path("stage", key), (1e9 + key, 1e9 + key))


def kept(folder):
    return [key for key in range(30) if Cache(folder).path("stage", key).exists()]


def test_no_damage_is_taken_for_a_result(tmp_path):
    cache, arrays = Cache(tmp_path), {"boxes": np.float32([[1, 2, 3, 4]]), "none": np.empty((0, 4)), "one": np.int32(1)}
    for key in (0, 1):
        cache.store("stage", key, arrays)
    path = cache.path("stage", 0)
    whole = path.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    retyped = [whole.replace(b'"F32"', b'"I32"'), cache.path("stage", 1).read_bytes()]
    for content in [b"", whole[:-1], whole + b"0", bytes(len(whole)), *flipped, *retyped]:
        path.write_bytes(content)
        assert cache.load("stage", 0) is None
    cache.fetch("stage", 0, lambda: arrays)
    np.testing.assert_equal(cache.load("stage", 0), arrays)


def test_the_least_recently_used_entries_go(tmp_path):
    fill(tmp_path, range(5))
    assert Cache(tmp_path).has("stage", 0)
    Cache(tmp_path, ROOM_FOR_FIVE).store("stage", 5, ENTRY)
    assert kept(tmp_path) == [0, 3, 4, 5]


def test_a_runs_own_entries_stay_past_the_limit_and_go_after_it(tmp_path):
    cache = Cache(tmp_path, ROOM_FOR_FIVE)
    for key in range(9):
        cache.store("stage", key, ENTRY)
    assert kept(tmp_path) == list(range(9))
    del cache
    Cache(tmp_path, ROOM_FOR_FIVE).store("stage", 9, ENTRY)
    assert len(kept(tmp_path)) == 4


def test_the_folder_is_seldom_scanned(tmp_path, monkeypatch):
    scans, scan = [], eviction.stored_files
    monkeypatch.setattr(eviction, "stored_files", lambda folder: scans.append(1) or scan(folder))
    fill(tmp_path, range(10))
    fill(tmp_path, range(10, 100))
    assert len(scans) == 1
    cache = Cache(tmp_path, 0)
    for key in range(200):
        cache.has("stage", key)
    for key in range(100, 200):
        cache.store("stage", key, ENTRY)
    assert len(scans) < 12


def test_a_damaged_tally_is_counted_again(tmp_path):
    fill(tmp_path, range(5))
    (tmp_path / "runs" / "tally").write_bytes(b"\xff")
    Cache(tmp_path, ROOM_FOR_FIVE).store("stage", 5, ENTRY)
    assert kept(tmp_path) == [2, 3, 4, 5]


def test_a_live_run_keeps_its_entries_and_partial_files_and_a_killed_one_does_not(tmp_path):
    code = """
import os, pathlib, sys
from rcnn_jax.storage import Cache, atomic_write
cache, out = Cache(sys.argv[1]), pathlib.Path(sys.argv[2])
cache.has("stage", 0)
with atomic_write(out / "a"), atomic_write(cache.path("stage", 1), cache.folder / "runs"):
    print(flush=True)
    sys.stdin.read()
    os._exit(9)
"""
    folder, out = tmp_path / "cache", tmp_path / "out"

    def next_run(key):
        Cache(folder, 0).store("stage", key, ENTRY)
        python("import sys, pathlib, rcnn_jax.storage as s; s.write_text(pathlib.Path(sys.argv[1]), '')", out / "b")
        return kept(folder), len(list(tmp_path.rglob(".*.partial")))

    fill(folder, range(3))
    command = [sys.executable, "-c", code, folder, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert next_run(3) == ([0, 3], 2)
    assert next_run(4) == ([4], 0)
    assert not list(folder.rglob(".*"))


def test_a_users_own_partial_file_stays(tmp_path):
    (tmp_path / ".film.partial").touch()
    with atomic_write(tmp_path / "a"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == [".film.partial", "a"]


def test_the_limit_is_read_and_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("RCNN_CACHE_LIMIT", raising=False)
    assert [Cache(tmp_path, limit).limit for limit in (None, 0, 2e9, "1 KiB")] == [20e9, 0, 2e9, 1024]
    monkeypatch.setenv("RCNN_CACHE_LIMIT", "1.5GB")
    assert rcnn_json(capsys, "cache", "--cache", tmp_path)["limit"] == 1.5e9
    assert rcnn("cache", "--cache", tmp_path) == 0
    assert "1,500.0 MB  limit" in capsys.readouterr().out


@pytest.mark.parametrize("limit", ["lots", "-1GB", "5 parsecs", -1, float("nan"), float("inf")])
def test_a_limit_that_is_no_size_is_refused(tmp_path, limit):
    with pytest.raises(InputError, match="such as 20GB"):
        Cache(tmp_path, limit)


def test_damaged_compilations_are_replaced(tmp_path):
    code = """
import sys, jax, numpy, rcnn_jax
rcnn_jax.Cache(sys.argv[1]).check_compilations()
assert jax.jit(lambda x: x + 1)(numpy.ones(())) == 2
"""
    folder = Cache(tmp_path).compilations
    settings = {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    python(code, tmp_path, **settings)
    (path,) = folder.glob("*lambda*-cache")
    for was_killed in (False, True):
        damaged = path.read_bytes()[:-9]
        path.write_bytes(damaged)
        if was_killed:
            (folder / "checksums").unlink()
        assert "compilation cache" not in python(code, tmp_path, **settings).stderr
        assert path.read_bytes() != damaged
    written = path.stat().st_mtime_ns
    python(code, tmp_path, **settings)
    assert path.stat().st_mtime_ns == written
