"""A study's rows: each variant's figure, its difference from a baseline, and whether that is noise."""

from collections.abc import Sequence

from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.intervals import Estimate
from rcnn_jax.tables import Row


def seeds_from(first: int, count: int) -> range:
    if count < 1:
        raise InputError(f"seeds must be 1 or more; got {count}")
    return range(first, first + count)


def study_rows(
    study: str, variants: Sequence[str], figure: str, estimates: Sequence[Estimate], baseline: int
) -> list[Row]:
    """A row for each variant. `figure` names what was estimated, and `baseline` is an index of a variant."""
    rows = []
    for index, (variant, estimate) in enumerate(zip(variants, estimates, strict=True)):
        low, high = estimate.score_interval()
        row: Row = {"study": study, "variant": variant, figure: estimate.value, "low": low, "high": high}
        if estimate.spread is not None:
            row["spread"] = estimate.spread
        difference = estimate - estimates[baseline]
        against: Row = {"difference": difference.value, "margin": min(difference.margin, 2.0)}
        if index == baseline:
            rows.append(row | dict.fromkeys(against) | {"verdict": "baseline"})
        else:
            rows.append(row | against | {"verdict": difference.verdict})
    return rows


def legend(seeds: int) -> str:
    """What the columns of `study_rows` mean."""
    covered = (
        f"Figures are means of {seeds} seeds, and spread is their standard deviation. Intervals cover seeds and images."
        if seeds > 1
        else "With one seed, intervals cover the choice of test images only. --seeds adds the luck of training."
    )
    return (
        "Low to high is the 95% interval. A difference is from the study's baseline, on the same images and seeds.\n"
        "It may be noise if it lies within its 95% margin. Where variants do not differ, 1 in 20 will still seem to.\n"
        f"{covered}"
    )
