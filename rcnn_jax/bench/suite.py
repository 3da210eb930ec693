"""The whole benchmark, as one JSON document."""

import logging
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rcnn_jax.bench.cases import Case, cases, label
from rcnn_jax.bench.precisions import MEANINGS, dtype_of, offered, products_in
from rcnn_jax.bench.timing import measure, steady_times, timed
from rcnn_jax.bench.training import time_to_train
from rcnn_jax.compiling import compiling_afresh
from rcnn_jax.devices import first_devices, on_cpu, replicate, shard_rows
from rcnn_jax.errors import InputError
from rcnn_jax.memory import device_memory, is_out_of_memory
from rcnn_jax.networks import layers
from rcnn_jax.stream import core_count, progress

log = logging.getLogger(__name__)

# Raised whenever a workload changes, so that unlike results are never compared.
WORKLOAD_VERSION = 1
_XLA_VARIABLES = "XLA_", "TF_XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE"


def run_suite(
    stages: Sequence[str],
    networks: Sequence[str],
    precisions: Sequence[str] = (),
    batches: Sequence[int] = (),
    seconds: float = 1.0,
    trace: Path | None = None,
    recipes: Sequence[str] = ("paper", "quick"),
    devices: Sequence[int] = (),
) -> dict[str, Any]:
    """Time each workload for about `seconds`. With `trace`, also record one warm run of each for a profiler."""
    precisions, batches = offered(tuple(precisions)), batches or ((16,) if on_cpu() else (16, 128, 512))
    _check_counts(batches, devices)
    chosen = list(cases(stages, networks, recipes, precisions, batches, devices))
    with compiling_afresh() as is_afresh:
        document = _conditions() | {"compilation_cache": not is_afresh}
        # First, so that it finds nothing compiled, whichever other stages are run.
        document["time_to_train"] = time_to_train() if "train" in stages else None
        rates = {precision: matrix_rate(precision) for precision in sorted({"float32", *precisions})}
        results = [_result(case, seconds, rates, trace) for case in progress(chosen, "benchmarks", len(chosen))]
    return document | {"matrix_rate": rates, "results": [result for result in results if result]}


def matrix_rate(precision: str) -> float:
    """The best FLOP/s of a large matrix product, over all of this host's devices."""
    side = 2048 if on_cpu() else 8192
    # Random values, as a GPU multiplies zeros with less power and so at a higher clock.
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32).astype(dtype_of(precision))
    left = shard_rows(np.tile(matrix, (jax.local_device_count(), 1)))
    with products_in(precision):
        run = partial(jax.jit(partial(jax.numpy.dot, precision=layers.EXACT)), left, replicate(matrix))
        timed(run)
        return float(2 * left.size * side / steady_times(run, 0.5).min())


def hardware() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text("utf-8").splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    device = processor if on_cpu() else jax.local_devices()[0].device_kind
    return {
        "backend": jax.default_backend(),
        "device": device,
        "devices": jax.local_device_count(),
        "device_bytes": device_memory(),
        "processor": processor,
        "cores": core_count(),
        "system": platform.system(),
    }


def _check_counts(batches: Sequence[int], devices: Sequence[int]) -> None:
    present = jax.local_device_count()
    if any(count < 1 or present % count for count in devices):
        raise InputError(f"each number of devices must divide the number that JAX finds here, {present}")
    for count in devices or [present]:
        if any(batch < 1 or batch % count for batch in batches):
            raise InputError(f"batch sizes must be positive multiples of the number of devices, {count}")


def _conditions() -> dict[str, Any]:
    packages = {name: version(name) for name in ("rcnn-jax", "jax", "jaxlib", "numba", "numpy")}
    return {
        "workload_version": WORKLOAD_VERSION,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": hardware(),
        "versions": {"python": platform.python_version()} | packages,
        "xla_flags": {name: value for name, value in os.environ.items() if name.startswith(_XLA_VARIABLES)},
        "matrix_precision": MEANINGS,
    }


def _result(case: Case, seconds: float, rates: Mapping[str, float], trace: Path | None) -> dict[str, Any] | None:
    row, share = case._asdict(), (case.devices or jax.local_device_count()) / jax.local_device_count()
    try:
        with first_devices(case.devices):
            workload = case.workload()
            row |= measure(workload, seconds, share * rates[case.precision or "float32"], case.precision)
            if trace:
                folder = trace / label(row).replace(" ", "_")
                with products_in(case.precision), jax.profiler.trace(folder, create_perfetto_trace=True):
                    timed(workload.run)
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        log.warning(f"Skipped {label(row)}: the device has too little memory.")
        return None
    return row
