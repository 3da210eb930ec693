"""Benchmark results as tables and a plot, alone or beside others."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_jax.bench.cases import label
from rcnn_jax.bench.timing import NOISY_SPREAD
from rcnn_jax.datasets.parsing import read_json, reading
from rcnn_jax.errors import InputError
from rcnn_jax.figures import new_figure, save_figure
from rcnn_jax.tables import Row, markdown

Document = dict[str, Any]

# A few runs in a row can agree closely, and the next process still differ by some per cent.
_LEAST_NOISE = 0.03


class Speed(NamedTuple):
    throughput: float
    spread: float


Runs = Mapping[str, Mapping[str, Speed]]
"""By run, each workload's speed."""


def summary(document: Document) -> str:
    machine, results = document["hardware"], document["results"]
    rates = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {name}" for name, rate in sorted(document["matrix_rate"].items()))
    parts = [f"{machine['devices']} x {machine['device']} ({machine['cores']} cores). Matrix products: {rates}.\n"]
    if results:
        parts.append(markdown([_row(result) for result in results]))
    if noisy := [label(result) for result in results if result["noisy"]]:
        parts.append(
            f"The machine was too noisy for {', '.join(noisy)}: a spread over {NOISY_SPREAD:.0%}. "
            "Stop other work, or raise --seconds.\n"
        )
    if trained := document["time_to_train"]:
        outcome = f"{trained['seconds']:,.1f} s" if trained["reached"] else "not reached"
        parts.append(f"Time to train to {trained['target_map']} mAP: {outcome} (it scored {trained['map']:.3f}).\n")
    return "\n".join(parts)


def load_speeds(paths: Sequence[Path]) -> Runs:
    """By file, the speed of each workload that all the files have."""
    versions, runs = set(), {}
    for path in paths:
        document = read_json(path)
        with reading(path):
            versions.add(document["workload_version"])
            runs[f"{path} ({document['hardware']['device']})"] = speeds_of(document)
    common = [name for name in next(iter(runs.values())) if all(name in run for run in runs.values())]
    if len(versions) > 1 or not common:
        raise InputError("these results have no workload in common: run the same release with the same flags")
    return {run_name: {name: run[name] for name in common} for run_name, run in runs.items()}


def speeds_of(document: Document) -> dict[str, Speed]:
    speeds = {label(one): Speed(float(one["throughput"]), float(one["spread"])) for one in document["results"]}
    if (trained := document.get("time_to_train")) and trained["reached"]:
        # It is timed once, so it is granted the widest spread that is not called noisy.
        speeds[f"train to {trained['target_map']} mAP"] = Speed(1 / trained["seconds"], NOISY_SPREAD)
    return speeds


def is_within_noise(one: Speed, other: Speed) -> bool:
    """Whether two speeds differ by no more than their spreads together."""
    return abs(math.log(one.throughput / other.throughput)) <= max(one.spread + other.spread, _LEAST_NOISE)


def comparison(runs: Runs) -> list[dict[str, Any]]:
    """Each run's speed as a multiple of the first's, and the runs whose difference from it is within noise."""
    (_, first), *others = runs.items()
    return [
        {
            "workload": name,
            **{run: speeds[name].throughput / speed.throughput for run, speeds in runs.items()},
            "within_noise": [run for run, speeds in others if is_within_noise(speeds[name], speed)],
        }
        for name, speed in first.items()
    ]


def comparison_table(runs: Runs) -> str:
    def cell(row: dict[str, Any], run: str) -> str:
        return f"{row[run]:.3f}{' (within noise)' if run in row['within_noise'] else ''}"

    return markdown([{"workload": row["workload"]} | {run: cell(row, run) for run in runs} for row in comparison(runs)])


def plot(path: Path, runs: Runs) -> None:
    names = list(next(iter(runs.values())))
    figure, (axes,) = new_figure(8, 1.2 + 0.26 * len(names))
    for run, speeds in runs.items():
        axes.plot([speed.throughput for speed in speeds.values()], np.arange(len(names)), "o", label=run)
    axes.set(xscale="log", xlabel="regions, images, classes or models a second", ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(np.arange(len(names)), names)
    axes.grid(alpha=0.3)
    for text in figure.legend(loc="outside upper center", frameon=False).get_texts():
        text.set_parse_math(False)
    save_figure(path, figure)


def _row(result: dict[str, Any]) -> Row:
    def shown(name: str, form: str, unit: float = 1) -> str | None:
        return None if result[name] is None else format(result[name] / unit, form)

    return {
        "workload": label(result),
        "compile s": shown("compile_seconds", ".1f"),
        **{f"{name} ms": shown(name, ",.1f", 1e-3) for name in ("p50", "p90", "p99")},
        "runs": result["runs"],
        "spread": shown("spread", ".0%"),
        "a second": f"{result['throughput']:,.1f} {result['unit']}",
        "host MB": shown("host_bytes", ",.0f", 1e6),
        "device MB": shown("device_bytes", ",.0f", 1e6),
        "GFLOP/s": shown("flops", ",.0f", 1e9),
        "of matrix rate": shown("share_of_matrix_rate", ".0%"),
        "Winograd saved": shown("winograd_saved", ".0%") if result["winograd_saved"] else None,
        "error": shown("error", ".0e"),
    }
