"""The whole benchmark, as one JSON document."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcnn_jax.bench import workloads
from rcnn_jax.bench.timing import Workload, measure, steady_times, timed
from rcnn_jax.devices import on_cpu, replicate, shard_rows
from rcnn_jax.errors import InputError
from rcnn_jax.networks.layers import EXACT
from rcnn_jax.networks.network import find_architecture
from rcnn_jax.recipe import Precision
from rcnn_jax.stream import core_count, progress

log = logging.getLogger(__name__)

# Raised whenever a workload changes, so that unlike results are never compared.
WORKLOAD_VERSION = 1
IDENTITY = ("stage", "network", "precision", "batch")

_ONCE: dict[str, Callable[[], Workload]] = {
    "proposals": workloads.proposals_workload,
    "svm": workloads.svm_workload,
    "regression": workloads.regression_workload,
    "nms": workloads.nms_workload,
}
_BY_NETWORK = {
    "warp": workloads.warp_workload,
    "forward": workloads.forward_workload,
    "sgd": workloads.sgd_workload,
    "image": workloads.image_workload,
}


def run_suite(
    stages: Sequence[str],
    networks: Sequence[str],
    precisions: Sequence[Precision],
    batches: Sequence[int] = (),
    seconds: float = 1.0,
    trace: Path | None = None,
) -> dict[str, Any]:
    """Time each workload for about `seconds`. With `trace`, also record one warm run of each for a profiler."""
    batches = batches or ((16,) if on_cpu() else (16, 128, 512))
    if any(batch < 1 or batch % jax.local_device_count() for batch in batches):
        raise InputError(f"batch sizes must be positive multiples of the number of devices, {jax.local_device_count()}")
    for name in networks:
        find_architecture(name)
    rates = {precision: matrix_rate(precision) for precision in {"float32", *precisions}}
    cases, results = list(_cases(stages, networks, precisions, batches)), []
    for identity, make in progress(cases, "benchmarks", len(cases)):
        row = dict(zip(IDENTITY, identity, strict=True))
        try:
            workload = make()
            results.append(row | measure(workload, seconds, rates[row["precision"] or "float32"]))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            log.warning(f"Skipped {label(row)}: the device has too little memory.")
            continue
        if trace:
            with jax.profiler.trace(trace / label(row).replace(" ", "_"), create_perfetto_trace=True):
                timed(workload.run)
    return {
        "workload_version": WORKLOAD_VERSION,
        "hardware": hardware(),
        "versions": {"python": platform.python_version()}
        | {n: version(n) for n in ("rcnn-jax", "jax", "jaxlib", "numba", "numpy")},
        "matrix_precision": {
            "float32": f"{EXACT.name}: true float32, never TF32",
            "bfloat16": "bfloat16 inputs and outputs",
        },
        "matrix_rate": rates,
        "results": results,
    }


def label(row: dict[str, Any]) -> str:
    return " ".join(str(row[part]) for part in IDENTITY if row[part] is not None)


def matrix_rate(precision: str) -> float:
    """The best FLOP/s of a large matrix product, over all of this host's devices."""
    side = 2048 if on_cpu() else 8192
    # Random values, as a GPU multiplies zeros with less power and so at a higher clock.
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32).astype(precision)
    left = shard_rows(np.tile(matrix, (jax.local_device_count(), 1)))
    run = partial(jax.jit(partial(jnp.dot, precision=EXACT)), left, replicate(matrix))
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
        "processor": processor,
        "cores": core_count(),
        "system": platform.system(),
    }


def _cases(
    stages: Sequence[str], networks: Sequence[str], precisions: Sequence[Precision], batches: Sequence[int]
) -> Iterator[tuple[tuple[Any, ...], Callable[[], Workload]]]:
    yield from (((stage, None, None, None), _ONCE[stage]) for stage in stages if stage in _ONCE)
    for name, precision, stage in product(networks, precisions, (stage for stage in stages if stage in _BY_NETWORK)):
        takes_every_proposal = stage == "image" and not workloads.has_own_head(find_architecture(name))
        for batch in batches[:1] if takes_every_proposal else batches:
            yield (
                (stage, name, precision, None if takes_every_proposal else batch),
                partial(_make, stage, name, precision, batch),
            )


def _make(stage: str, network: str, precision: Precision, batch: int) -> Workload:
    return _BY_NETWORK[stage](workloads.random_network(network, precision), batch)
