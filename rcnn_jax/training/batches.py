"""From a source of examples to batches on the devices."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np

from rcnn_jax.devices import on_cpu, pad_rows, round_up, shard_rows
from rcnn_jax.specification import SgdSpec
from rcnn_jax.stream import feeding_threads, parallel_map


class Examples(NamedTuple):
    """An endless, repeatable sequence of examples, made in blocks."""

    block: Callable[[int], tuple[Any, Any]]
    """From a block's index to its inputs and labels: arrays, or trees of them, with a row for each example."""
    block_size: int


class Batch(NamedTuple):
    inputs: Any
    labels: Any
    shares: Any
    """Each example's weight in the step's loss: 1 / batch size, or 0 for padding."""


@lru_cache(maxsize=4)
def shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


def batch_pieces(examples: Examples, settings: SgdSpec, step: int) -> Iterator[Batch]:
    """Cut the examples into the pieces of each batch from `step` on. Threads make blocks ahead of the device."""
    length = round_up(min(settings.batch, settings.micro_batch), jax.device_count())
    first_block, skip = divmod(step * settings.batch, examples.block_size)
    workers = 1 if on_cpu() else feeding_threads()
    with ThreadPoolExecutor(workers) as pool:
        blocks = parallel_map(examples.block, count(first_block), workers, pool)
        waiting, available = take_rows(next(blocks), slice(skip, None)), examples.block_size - skip
        while True:
            for done in range(0, settings.batch, settings.micro_batch):
                size = min(settings.micro_batch, settings.batch - done)
                while available < size:
                    waiting = join_rows([waiting, next(blocks)]) if available else next(blocks)
                    available += examples.block_size
                # Padding repeats real examples: a blank one could give NaN, which no share of 0 cancels.
                inputs, labels = take_rows(waiting, slice(size) if size == length else np.arange(length) % size)
                shares = pad_rows(np.full(size, 1 / settings.batch, np.float32), length)
                yield shard_rows(Batch(inputs, labels, shares), all_hosts=True)
                waiting, available = take_rows(waiting, slice(size, None)), available - size


def take_rows(tree: Any, rows: slice | np.ndarray) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


def join_rows(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
