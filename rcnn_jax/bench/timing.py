"""Timing one workload."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rcnn_jax.bench.operations import Operations
from rcnn_jax.bench.precisions import products_in
from rcnn_jax.memory import program_bytes

NOISY_SPREAD = 0.1
_MIN_RUNS, _MAX_RUNS = 3, 1000


@dataclass(frozen=True)
class Workload:
    run: Callable[[], Any]
    items: int
    unit: str
    operations: Callable[[Any], Operations] | None = None
    """From the result of a run."""
    error: Callable[[Any], float] | None = None
    """From the result of the first run: its relative distance from true float32."""
    program: Callable[[], Any] | None = None
    """The lowered computation, which knows the device memory that it needs."""


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return result, time.perf_counter() - start


def steady_times(run: Callable[[], Any], seconds: float) -> np.ndarray:
    times: list[float] = []
    while len(times) < _MIN_RUNS or (sum(times) < seconds and len(times) < _MAX_RUNS):
        times.append(timed(run)[1])
    return np.array(times)


def statistics(times: np.ndarray) -> dict[str, Any]:
    """`seconds` is the median, and `spread` the interquartile range over it."""
    low, median, high, p90, p99 = np.percentile(times, [25, 50, 75, 90, 99]).tolist()
    spread = (high - low) / median
    return {
        "seconds": median,
        "p50": median,
        "p90": p90,
        "p99": p99,
        "spread": spread,
        "noisy": spread > NOISY_SPREAD,
        "runs": len(times),
        "samples": times.tolist(),
    }


def measure(workload: Workload, seconds: float, matrix_rate: float, precision: str | None = None) -> dict[str, Any]:
    """Times are in seconds, and memory in bytes. What does not apply to the workload is None."""
    with products_in(precision):
        result, first = timed(workload.run)
        times = statistics(steady_times(workload.run, seconds))
        host_bytes = _host_peak(workload.run)
        device_bytes = program_bytes(workload.program()) if workload.program else None
    median, operations = times["seconds"], workload.operations(result) if workload.operations else None
    return {
        "compile_seconds": max(first - median, 0),
        **times,
        "throughput": workload.items / median,
        "unit": workload.unit,
        "host_bytes": host_bytes,
        "device_bytes": device_bytes,
        "flops": operations and operations.direct / median,
        "share_of_matrix_rate": operations and operations.direct / median / matrix_rate,
        "winograd_saved": operations and 1 - operations.executed / operations.direct,
        "error": workload.error(result) if workload.error else None,
    }


def _host_peak(run: Callable[[], Any]) -> int:
    """What one run allocates through Python, NumPy and Numba."""
    tracemalloc.start()
    try:
        timed(run)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
