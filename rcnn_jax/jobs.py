"""One function over any number of image files: streamed, resumable, and divisible among machines.

Each image's result goes to the cache under the image's content. That makes a rerun resume, lets shards be
cut differently each time, and lets writers read the results again without holding them in memory.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from rcnn_jax.cluster import remote_map
from rcnn_jax.datasets import ImageFile
from rcnn_jax.errors import InputError
from rcnn_jax.images import load_image
from rcnn_jax.storage import Arrays, Cache, digest, file_digest
from rcnn_jax.stream import parallel_map, progress

log = logging.getLogger(__name__)


class Input(NamedTuple):
    """What a job gets of one image."""

    image: np.ndarray
    image_hash: str
    boxes: np.ndarray | None = None
    """Another method's proposals."""
    threads: int | None = 1


class Job(Protocol):
    """Work on one image. It must pickle, to run on a cluster."""

    @property
    def stage(self) -> str:
        """The name under which the cache keeps the results."""

    @property
    def bytes_each(self) -> int:
        """About how large a result is."""

    def key(self, image_hash: str, boxes: np.ndarray | None) -> str:
        """A digest of the data and settings that the result depends on, and of code that only its fields reach."""

    def compute(self, given: Input) -> Arrays:
        """The result for one image."""


class Task(NamedTuple):
    """One image's work, with the key that its result is to have."""

    file: ImageFile
    boxes: np.ndarray | None
    key: str
    threads: int | None


@dataclass(frozen=True)
class Runner:
    """A job in one process, with that process's own view of the code and the files."""

    job: Job

    def key(self, image_hash: str, page: int = 0, boxes: np.ndarray | None = None) -> str:
        """The key in the cache: the job's own, and the code of the job's class and of loading an image."""
        return digest(self._code, self.job.key(_page_hash(image_hash, page), boxes))

    def hash_of(self, path: Path) -> str | InputError:
        """A file's hash, which is read once for all its pages; or why it cannot be read."""
        if path not in self._hashes:
            try:
                self._hashes[path] = file_digest(path)
            except InputError as error:
                return error
        return self._hashes[path]

    def compute(self, task: Task) -> Arrays | InputError:
        """The result, or why the image cannot be read."""
        if isinstance(image_hash := self.hash_of(task.file.path), InputError):
            return image_hash
        try:
            image = load_image(task.file.path, task.file.page)
        except InputError as error:
            return error
        return self.job.compute(Input(image, _page_hash(image_hash, task.file.page), task.boxes, task.threads))

    def compute_checked(self, task: Task) -> Arrays | InputError:
        """The same, for a key that was made elsewhere or earlier: refuse unless it is the one that we would make."""
        image_hash = self.hash_of(task.file.path)
        if isinstance(image_hash, InputError):
            return image_hash
        if self.key(image_hash, task.file.page, task.boxes) != task.key:
            raise InputError(
                f"{task.file.path}: the model, the code (with its libraries' versions) or the image differs from "
                "the one that this run began with"
            )
        return self.compute(task)

    @cached_property
    def _code(self) -> str:
        return digest(type(self.job), load_image)

    @cached_property
    def _hashes(self) -> dict[Path, str]:
        return {}


@dataclass(frozen=True)
class Workers:
    """Where the work runs: on `count` threads (None: all cores), or on an executor that has that many."""

    count: int | None = None
    executor: Executor | None = None


@dataclass(frozen=True)
class Results:
    """Iterates, any number of times, over each image that succeeded and its arrays."""

    cache: Cache
    job: Job
    boxes_for: Callable[[ImageFile], np.ndarray | None]
    keys: dict[ImageFile, str]
    failures: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[ImageFile, Arrays]]:
        runner = Runner(self.job)
        for file, key in self.keys.items():
            arrays = self.cache.load(self.job.stage, key)
            yield file, self._recompute(runner, file) if arrays is None else arrays

    def _recompute(self, runner: Runner, file: ImageFile) -> Arrays:
        """Replace a result that was damaged or deleted."""
        arrays = runner.compute_checked(Task(file, self.boxes_for(file), self.keys[file], None))
        if isinstance(arrays, InputError):
            raise arrays
        self.cache.store(self.job.stage, self.keys[file], arrays)
        return arrays


def shard_of(files: Sequence[ImageFile], shard: str) -> Sequence[ImageFile]:
    """Part `I/N`, counting from 0."""
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"a shard is I/N with I from 0 to N - 1, as in 0/4; got {shard!r}")
    return files[int(found[1]) :: int(found[2])]


def run_job(
    job: Job,
    files: Sequence[ImageFile],
    cache: Cache,
    workers: Workers | None = None,
    boxes_for: Callable[[ImageFile], np.ndarray | None] = lambda file: None,
    collect_only: bool = False,
) -> Results:
    """Compute what the cache lacks; or, to `collect_only` what shards have made, refuse if it lacks any.

    An unreadable image does not stop the others. Its message is logged, and kept among the failures.
    """
    results, runner = Results(cache, job, boxes_for, {}, []), Runner(job)

    def fail(error: InputError) -> None:
        log.error(error)
        results.failures.append(str(error))

    paths = list(dict.fromkeys(file.path for file in files))
    hashes = dict(zip(paths, parallel_map(runner.hash_of, paths, label="reading"), strict=True))
    for file in files:
        if isinstance(image_hash := hashes[file.path], InputError):
            fail(image_hash)
        else:
            results.keys[file] = runner.key(image_hash, file.page, boxes_for(file))
    missing = [file for file, key in results.keys.items() if not cache.has(job.stage, key)]
    if missing and collect_only:
        raise InputError(
            f"{len(missing):,} of {len(files):,} images have no result yet, first {missing[0].path}; run their shards, "
            "or drop --collect to finish here"
        )
    if len(results) > len(missing) and not collect_only:
        log.info(f"Reused from the cache: {job.stage} of {len(results) - len(missing):,} images.")
    cache.require_space(len(missing) * job.bytes_each)
    for file, arrays in zip(missing, _compute_all(runner, results, missing, workers or Workers()), strict=True):
        if isinstance(arrays, InputError):
            fail(arrays)
            del results.keys[file]
        else:
            cache.store(job.stage, results.keys[file], arrays)
    return results


def _page_hash(file_hash: str, page: int) -> str:
    return f"{file_hash}#{page}" if page else file_hash


def _compute_all(
    runner: Runner, results: Results, files: Sequence[ImageFile], workers: Workers
) -> Iterator[Arrays | InputError]:
    threads = workers.count if len(files) == 1 and not workers.executor else 1
    tasks = (Task(file, results.boxes_for(file), results.keys[file], threads) for file in files)
    if workers.executor:
        computed = remote_map(runner.compute_checked, tasks, workers.count, workers.executor)
    else:
        computed = parallel_map(runner.compute, tasks, workers.count)
    return progress(computed, runner.job.stage, len(files))
