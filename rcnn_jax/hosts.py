"""Training on several hosts. They share SGD, and then part: the first does the rest alone, and writes the output."""

import itertools
import os
from collections.abc import Callable
from threading import Event
from typing import Any

import jax
from jax.experimental import multihost_utils

from rcnn_jax.errors import InputError
from rcnn_jax.storage import Arrays, Cache, digest

# A host whose cache is empty may reach SGD hours after the others.
_PATIENCE_MS = 7 * 24 * 3600 * 1000
# Hosts leave together, so one that waits to leave has failed, and the others should stop soon.
_LEAVING_SECONDS = 30

_joined, _meetings = Event(), itertools.count()


class PartDone(Exception):
    """Ends the work of every host but the first, once the stage that they share is over."""


def join_cluster() -> bool:
    """Connect to the other hosts, and say whether this is the first. Call it before any computation.

    JAX finds them under SLURM's srun, Open MPI and Cloud TPU; elsewhere, set the variables named here.
    """
    count, index = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    # The service would catch SIGTERM, and so keep a cancelled job running.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            num_processes=int(count) if count else None,
            process_id=int(index) if index else None,
            # With None, JAX takes one GPU for each of a launcher's tasks. An empty list restricts nothing.
            local_device_ids=[] if _owns_visible_devices() else None,
            shutdown_timeout_seconds=_LEAVING_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            "found no cluster: start under srun or mpirun, "
            "or set JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID"
        ) from error
    _joined.set()
    return jax.process_index() == 0


def fetch_together(cache: Cache, stage: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
    """`cache.fetch`, for the stage that hosts share. The first host's cache decides for all; the others end here."""
    if not _joined.is_set():
        return cache.fetch(stage, key, compute)
    if len(set(exchange(digest(key)))) > 1:
        _leave()
        raise InputError("the hosts differ in their data, settings, weights or versions; give each the same")
    is_first = jax.process_index() == 0
    stored = cache.load(stage, key) if is_first else None
    result = compute() if on_every_host(stored is None) else stored or {}
    _leave()
    if not is_first:
        raise PartDone
    return cache.fetch(stage, key, lambda: result)


def from_first_host(tree: Any) -> Any:
    """The first host's arrays, on every host. Each gives arrays of the same shapes."""
    if jax.process_count() == 1:
        return tree
    exchange("ready")  # a collective would not wait long for a late host
    return multihost_utils.broadcast_one_to_all(tree)


def on_every_host(holds: bool) -> bool:
    return "False" not in exchange(str(holds))


def exchange(text: str) -> list[str]:
    """Every host's text, in their order, once all have come this far."""
    if jax.process_count() == 1:
        return [text]
    from jax._src.distributed import global_state  # JAX has no public way to wait without a collective

    client: Any = global_state.client
    meeting = f"rcnn/{next(_meetings)}"
    client.key_value_set(f"{meeting}/{jax.process_index()}", text)
    return [client.blocking_key_value_get(f"{meeting}/{host}", _PATIENCE_MS) for host in range(jax.process_count())]


def _leave() -> None:
    """Left to the process's exit, JAX would wait some minutes for the first host, and then kill it."""
    exchange("leaving")
    jax.distributed.shutdown()
    _joined.clear()


def _owns_visible_devices() -> bool:
    """Whether the launcher has given this task a host, or GPUs, of its own."""
    get = os.environ.get
    if get("JAX_LOCAL_DEVICE_IDS"):
        return False
    if tasks_here := get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return tasks_here == "1"
    return get("SLURM_STEP_NUM_NODES") == get("SLURM_NTASKS") or "SLURM_GPUS_PER_TASK" in os.environ
