"""Rows of figures, as Markdown, plain text and CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from rcnn_jax.storage import write_text

Row = dict[str, str | int | float | None]


def markdown(rows: Sequence[Row]) -> str:
    """Numbers are aligned right, with three decimals if they have any."""
    numeric = _numeric(rows)
    head, *body = aligned(_cells(rows), numeric, least=3)
    rule = ["-" * (len(cell) - 1) + (":" if right else "-") for cell, right in zip(head, numeric, strict=True)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *body))


def plain(rows: Sequence[Row]) -> str:
    """The same table for a terminal, without the rules."""
    return "\n".join("  ".join(line).rstrip() for line in aligned(_cells(rows), _numeric(rows)))


def aligned(lines: Sequence[Sequence[str]], right: Sequence[bool], least: int = 0) -> list[list[str]]:
    """Each cell padded to its column's width; on the left, in the columns that are aligned `right`."""
    widths = [max(least, *map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if to_right else str.ljust for to_right in right]
    return [[pad(cell, width) for cell, pad, width in zip(line, pads, widths, strict=True)] for line in lines]


def write_table(stem: Path, rows: Sequence[Row], legend: str) -> None:
    """Write `stem.csv`, and `stem.md` with the legend under the table."""
    text = io.StringIO()
    table = csv.DictWriter(text, list(rows[0]))
    table.writeheader()
    table.writerows(rows)
    write_text(stem.with_suffix(".csv"), text.getvalue())
    write_text(stem.with_suffix(".md"), f"{markdown(rows)}\n{legend}\n")


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    return [list(rows[0]), *([_cell(row[column]) for column in rows[0]] for row in rows)]


def _numeric(rows: Sequence[Row]) -> list[bool]:
    return [all(_cell(row[column]).lstrip("+-")[:1] in "0123456789" for row in rows) for column in rows[0]]


def _cell(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return f"{value:z.3f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value
