"""Which workloads a run covers, and their names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from rcnn_jax.bench import workloads
from rcnn_jax.bench.precisions import dtype_of
from rcnn_jax.bench.timing import Workload
from rcnn_jax.errors import InputError
from rcnn_jax.networks.network import find_architecture
from rcnn_jax.recipe import RECIPES

_ONCE: dict[str, Callable[[], Workload]] = {
    "proposals": workloads.proposals_workload,
    "svm": workloads.svm_workload,
    "regression": workloads.regression_workload,
    "nms": workloads.nms_workload,
}
_BY_BATCH = {"warp": workloads.warp_workload, "forward": workloads.forward_workload, "sgd": workloads.sgd_workload}


class Case(NamedTuple):
    stage: str
    network: str | None = None
    recipe: str | None = None
    precision: str | None = None
    batch: int | None = None
    devices: int | None = None
    """None: all of this host's."""

    def workload(self) -> Workload:
        if not (self.network and self.precision):
            return _ONCE[self.stage]()
        network = workloads.random_network(self.network, dtype_of(self.precision))
        if self.recipe:
            recipe = RECIPES[self.recipe].updated({"proposals.top": self.batch} if self.batch else {})
            return workloads.image_workload(network, recipe, self.precision)
        return _BY_BATCH[self.stage](network, self.batch or 1)


def label(row: Mapping[str, Any]) -> str:
    """The paper's recipe goes unnamed, so that results which have no recipes compare."""
    parts = (row.get(name) for name in Case._fields if name != "devices")
    name = " ".join(str(part) for part in parts if part not in (None, "paper"))
    return f"{name} on {row['devices']}" if row.get("devices") else name


def cases(
    stages: Sequence[str],
    networks: Sequence[str],
    recipes: Sequence[str],
    precisions: Sequence[str],
    batches: Sequence[int],
    devices: Sequence[int],
) -> Iterator[Case]:
    if unknown := [name for name in recipes if name not in RECIPES]:
        raise InputError(f"unknown recipe {unknown[0]!r}; choose from {', '.join(RECIPES)}")
    counts: Sequence[int | None] = [*devices] or [None]
    yield from (Case(stage) for stage in stages if stage in _ONCE)
    for network, precision, stage in product(networks, precisions, stages):
        for (recipe, batch), count in product(_variants(stage, network, recipes, batches), counts):
            yield Case(stage, network, recipe, precision, batch, count)


def _variants(
    stage: str, network: str, recipes: Sequence[str], batches: Sequence[int]
) -> Iterator[tuple[str | None, int | None]]:
    """A stage's recipes and batches. A recipe that warps takes a batch of proposals, and the others take all."""
    has_own_head = workloads.has_own_head(find_architecture(network))
    if stage in _BY_BATCH:
        yield from product([None], batches)
    for name in recipes if stage == "image" else ():
        if RECIPES[name].head.width or has_own_head:
            yield from product([name], batches if RECIPES[name].regions.method == "warp" else [None])
