"""Sizing work to an accelerator's memory, by what each compiled program says that it needs."""

from collections import deque
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any

import jax
import numpy as np

from rcnn_jax.devices import round_up, row_sharding, run_program

SHARED = 0.45
"""The share of the memory for a program that goes through `in_turn`, where two may be under way."""
ALONE = 0.7
"""The share for a program that has the device to itself. The rest is for its next input, and for gaps."""

_turn = Lock()
_under_way: deque[Any] = deque()


def device_memory() -> int | None:
    """The bytes that JAX may use on each device. None on a CPU, which states no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def program_bytes(lowered: Any) -> int:
    """What a program needs on each device: its arguments, results and scratch space."""
    use = lowered.compile().memory_analysis()
    return use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes - use.alias_size_in_bytes


def is_out_of_memory(error: jax.errors.JaxRuntimeError) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def fits(lower: Callable[[], Any], share: float = SHARED) -> bool:
    """Whether the program that `lower` gives needs no more than this share of a device."""
    memory = device_memory()
    try:
        return memory is None or program_bytes(lower()) <= share * memory
    except jax.errors.JaxRuntimeError as error:  # a GPU's compiler tries kernels out, and a TPU's lays out memory
        if not is_out_of_memory(error):
            raise
        return False


def halved_until(is_small: Callable[[int], bool], rows: int, devices: int) -> int:
    """`rows`, halved until so many, padded to divide among the devices, are few enough; or each device has one."""
    while rows > devices and not is_small(round_up(rows, devices)):
        rows = max(rows // 2, devices)
    return rows


def abstract_rows(tree: Any, rows: int, all_hosts: bool = False) -> Any:
    """What `shard_rows` would make of so many rows like these, to compile for without making them."""
    sharding = row_sharding(all_hosts)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype, sharding=sharding), tree)


def region_batches(run: partial, weights: Any, shape: tuple[int, ...], sizes: tuple[int, int]) -> tuple[int, int]:
    """The sizes of batches, cut down to what fits. `run` is a `compiled` function of weights and regions."""

    def lower(rows: int) -> Any:
        return run_program.lower(*run.args, weights, abstract_rows(jax.ShapeDtypeStruct(shape, np.float32), rows))

    large = halved_until(lambda rows: fits(lambda: lower(rows)), sizes[0], jax.local_device_count())
    return large, min(sizes[1], large)


def in_turn(start: Callable[[], Any]) -> Any:
    """Start work on the devices, once at most one other piece is under way, whichever threads started them."""
    if device_memory() is None:
        return start()
    with _turn:
        if len(_under_way) == 2:
            jax.block_until_ready(_under_way.popleft())
        _under_way.append(start())
        return _under_way[-1]
