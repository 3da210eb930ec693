import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count, islice, product

import numpy as np
import pytest

from rcnn_jax import Cache, InputError
from rcnn_jax.storage import atomic_write, digest, safe_name, write_text
from rcnn_jax.stream import fork_join, parallel_map


def test_a_transposed_array_survives(tmp_path):
    array = np.arange(6).reshape(2, 3).T
    Cache(tmp_path).store("stage", 1, {"a": array})
    np.testing.assert_array_equal(Cache(tmp_path).load("stage", 1)["a"], array)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "a") as file:
        file.write(b"new")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_digests_tell_similar_values_apart():
    values = [
        ["ab"],
        ["a", "b"],
        [["a"], "b"],
        1,
        1.0,
        "1",
        None,
        np.zeros(2),
        np.zeros((2, 1)),
        np.zeros(2, int),
        {"a": 1},
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_a_damaged_entry_is_recomputed(tmp_path):
    cache, calls = Cache(tmp_path), count()

    def fetch():
        return cache.fetch("stage", "key", lambda: {"call": np.array(next(calls))})["call"]

    assert [fetch(), fetch()] == [0, 0]
    cache.path("stage", "key").write_bytes(cache.path("stage", "key").read_bytes()[:-1])
    assert [fetch(), fetch()] == [1, 1]


def test_runs_that_share_a_cache_see_only_whole_entries(tmp_path):
    def run(_):
        Cache(tmp_path).store("stage", 0, {"a": np.ones(100_000)})
        return Cache(tmp_path).load("stage", 0)["a"].sum()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(40))) == {100_000}


def test_clearing_spares_other_files(tmp_path):
    cache = Cache(tmp_path)
    cache.store("stage", 0, {"a": np.ones(100)})
    theirs = [tmp_path / "notes.txt", cache.path("stage", 0).with_name("mine.safetensors")]
    for path in theirs:
        path.touch()
    assert cache.sizes()["stage"] > 800
    cache.clear()
    assert (cache.sizes().total(), [path.exists() for path in theirs]) == (0, [True, True])


def test_too_small_a_disk_is_refused(tmp_path):
    with pytest.raises(InputError, match="--cache"):
        Cache(tmp_path).require_space(2 * shutil.disk_usage(tmp_path).total)


def test_only_our_own_unchanged_files_are_replaced(tmp_path):
    write_text(tmp_path / "a", "first")
    write_text(tmp_path / "a", "second")
    (tmp_path / "a").write_text("edited")
    with pytest.raises(InputError, match="not as rcnn wrote it"):
        write_text(tmp_path / "a", "third")
    assert (tmp_path / "a").read_text() == "edited"


def test_safe_names_are_distinct_and_stay_in_their_folder():
    names = [safe_name(text) for text in ("a/b", "a%2Fb", "a\\b", "..", "<b>&", "小猫", "x" * 300, "x" * 301)]
    assert len(set(names)) == len(names)
    assert all(len(name) < 200 and name[0] != "." and not set(name) & set('/\\<>:"') for name in names)


def test_the_parallel_map_is_ordered_and_reads_only_a_little_ahead():
    source, third_done = count(), threading.Event()

    def square(number):
        if number == 0:
            assert third_done.wait(60)
        if number == 2:
            third_done.set()
        return number**2

    assert list(islice(parallel_map(square, source, workers=3), 5)) == [0, 1, 4, 9, 16]
    assert next(source) <= 5 + 6


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_forks_keep_their_order_and_their_number_of_threads(threads):
    used = set()

    def leaves(path):
        used.add(threading.get_ident())
        return [path] if len(path) == 4 else list(chain(*fork(leaves, [path + digit for digit in "012"])))

    with fork_join(threads) as fork:
        assert list(chain(*fork(leaves, "012"))) == list(map("".join, product("012", repeat=4)))
        with pytest.raises(ZeroDivisionError):
            fork(lambda some: fork(lambda n: 1 / n, some), [[1, 2], [3, 0]])
    assert len(used) <= threads
