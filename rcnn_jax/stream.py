"""Parallel work: a bounded, ordered map over images, and fork-join for the steps within one."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from threading import get_ident
from typing import Any, TypeVar

from tqdm import tqdm

from rcnn_jax.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Fork = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def core_count() -> int:
    """The cores that this process may use, which under a job scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def feeding_threads() -> int:
    """How many threads should give the devices work. Each holds an image's data, and a few keep them busy."""
    return min(core_count(), 8)


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    executor: Executor | None = None,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` in order, with at most two items a worker in flight.

    Threads serve by default, as the kernels, Pillow and JAX all release the GIL. With an `executor`,
    `workers` says how many it has. A `label` shows a progress bar.
    """
    workers = _thread_count(workers)
    serial = workers == 1 and executor is None
    results = map(function, items) if serial else _in_order(function, items, workers, executor)
    return progress(results, label, len(items) if isinstance(items, Sized) else None) if label else results


@contextmanager
def fork_join(threads: int | None) -> Iterator[Fork]:
    """Yield `fork(function, items)`, a parallel map whose function may itself call `fork`.

    Idle threads take over some of the items, and the calling thread does the rest.
    """
    if _thread_count(threads) == 1:
        yield lambda function, items: list(map(function, items))
        return
    workers: set[int] = set()

    def fork(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if get_ident() not in workers:
            return list(pool.map(function, items))
        # A worker waits only for steps that another has begun, so nesting cannot deadlock.
        offers = {n: pool.submit(function, items[n]) for n in range(1, len(items))}
        own = {n: function(item) for n, item in enumerate(items) if n == 0 or offers[n].cancel()}
        return [own[n] if n in own else offers[n].result() for n in range(len(items))]

    with ThreadPoolExecutor(_thread_count(threads), initializer=lambda: workers.add(get_ident())) as pool:
        yield fork


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Show a bar on standard error, once the work has taken a while. A log file gets few updates."""
    interval = 0.3 if sys.stderr.isatty() else 10
    return iter(tqdm(items, label, total, mininterval=interval, delay=interval, dynamic_ncols=True))


def _thread_count(asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InputError(f"the number of threads must be at least 1; got {asked}")
    return asked or core_count()


def _in_order(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, executor: Executor | None
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    with nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) >= 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
