"""Whether one detector is better than another, on the same images."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.intervals import Estimate
from rcnn_jax.evaluation.summary import Report
from rcnn_jax.tables import Row, plain

_VERDICTS = {
    "better": "A is better than B.",
    "worse": "B is better than A.",
    "noise": "The interval holds 0, so the difference may be noise.",
}


@dataclass(frozen=True, repr=False)
class Difference:
    """The first detector's figures less the second's. Each side has a report for each of its training runs."""

    first: tuple[Report, ...]
    second: tuple[Report, ...]

    @property
    def map(self) -> float:
        return self._estimate.value

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `map`. Both sides meet the same draws of images, so it is narrow where they err alike."""
        return self._estimate.difference_interval()

    @property
    def verdict(self) -> str:
        """Whether the first is "better" or "worse"; "noise" if the interval holds 0."""
        return self._estimate.verdict

    @property
    def ap(self) -> dict[str, float]:
        return {name: _mean_ap(self.first, name) - _mean_ap(self.second, name) for name in self.first[0].ap}

    def as_json(self) -> dict[str, Any]:
        return {"map": self.map, "interval": self.interval, "verdict": self.verdict, "ap": self.ap}

    def __repr__(self) -> str:
        return f"Difference(map={self.map:+z.3f}, interval=({self.interval[0]:+z.3f}, {self.interval[1]:+z.3f}))"

    def __str__(self) -> str:
        classes: list[Row] = [
            {"class": name, "A": _mean_ap(self.first, name), "B": _mean_ap(self.second, name), "A - B": difference}
            for name, difference in self.ap.items()
        ]
        sides = {"A": self.first, "B": self.second}
        means = [_map_row(name, _pooled(side).value, _pooled(side).score_interval()) for name, side in sides.items()]
        seeds = len(self.first)
        covered = f"images and {seeds} seeds" if seeds > 1 else "images, and not the luck of training"
        lines = [
            self.first[0].heading,
            plain(classes) + "\n",
            plain([*means, _map_row("A - B", self.map, self.interval)]),
            f"{_VERDICTS[self.verdict]} The intervals cover the choice of {covered}.",
            *dict.fromkeys(f"{name}: {note}" for name, side in sides.items() for one in side for note in one.warnings),
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    @property
    def _estimate(self) -> Estimate:
        return _pooled(self.first) - _pooled(self.second)


def compare(report: Report | Sequence[Report], other: Report | Sequence[Report]) -> Difference:
    """`report`'s mAP less `other`'s, with an interval that is paired over their images.

    Give each side as a list, with one report for each training seed, and the interval covers training too.
    """
    first, second = (tuple(side) if isinstance(side, Sequence) else (side,) for side in (report, other))
    if not all(isinstance(one, Report) for one in first + second):
        raise InputError("compare takes the reports that rcnn.evaluate returns")
    if not first or len(first) != len(second):
        raise InputError(f"each side needs one report for each seed; got {len(first)} and {len(second)}")
    for one in first[1:] + second:
        _check_alike(first[0], one)
    return Difference(first, second)


def _check_alike(report: Report, other: Report) -> None:
    if (report.protocol, report.cap.most) != (other.protocol, other.cap.most):
        raise InputError(f"the reports were scored differently: {report.heading}; and {other.heading}")
    ours, theirs = ({(str(row["id"]), row["objects"]) for row in one.by_image} for one in (report, other))
    if ours != theirs:
        raise InputError(f"the reports are not of the same labelled images: they differ in {min(ours ^ theirs)[0]}")
    mine, others = ({(name, curve.objects) for name, curve in one.curves.items()} for one in (report, other))
    if mine != others:
        raise InputError(f"the reports are not of the same objects: they differ in the class {min(mine ^ others)[0]}")


def _pooled(reports: Sequence[Report]) -> Estimate:
    return Estimate.over_runs([report.estimate for report in reports])


def _mean_ap(reports: Sequence[Report], name: str) -> float:
    return float(np.mean([report.ap[name] for report in reports]))


def _map_row(name: str, value: float, interval: tuple[float, float]) -> Row:
    return {"": name, "mAP": value, "95% from": interval[0], "to": interval[1]}
