"""A run's losses, as a JSONL log and a plot."""

import json
from pathlib import Path

import numpy as np

from rcnn_jax.figures import new_figure, save_figure
from rcnn_jax.specification import SgdSpec
from rcnn_jax.storage import write_text
from rcnn_jax.training.sgd import learning_rate


def write_history(stem: Path | None, settings: SgdSpec, history: np.ndarray) -> None:
    """Write `stem.jsonl` and `stem.png`."""
    if stem is None or not len(history):
        return
    steps = np.arange(1, len(history) + 1)
    columns = {"step": steps, "loss": history[:, 0], "accuracy": history[:, 1]}
    columns["rate"] = np.asarray(learning_rate(settings)(steps - 1))
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_text(
        stem.with_suffix(".jsonl"), "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    )

    figure, panels = new_figure(11, 3, columns=3)
    window = max(len(steps) // 50, 1)
    for axes, name in zip(panels, ("loss", "accuracy", "rate"), strict=True):
        axes.plot(steps, columns[name], color="C0", alpha=0.25, linewidth=0.6)
        smooth_steps, smooth = (np.convolve(v, np.ones(window) / window, "valid") for v in (steps, columns[name]))
        axes.plot(smooth_steps, smooth, color="C0")
        axes.set(xlabel="step", title=name, ylim=(0, None))
    save_figure(stem.with_suffix(".png"), figure)
