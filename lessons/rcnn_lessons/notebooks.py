"""From a lesson's Markdown to its notebook. A fenced `python` block is a code cell, and the rest is prose."""

import json
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from rcnn_jax.errors import InputError
from rcnn_jax.storage import check_replaceable, write_text

HOME = Path(__file__).parent
LESSONS = sorted(HOME.glob("[0-9]*.md"))
STUB = "    raise NotImplementedError"


class Cell(NamedTuple):
    is_code: bool
    text: str

    @property
    def exercise(self) -> str | None:
        """The name of the function that this cell leaves to the student."""
        return _function_name(self.text) if self.is_code and STUB in self.text else None


class Written(NamedTuple):
    written: list[Path]
    kept: list[Path]
    """Files that were left alone, as someone had changed or made them."""


def cells_of(source: Path) -> list[Cell]:
    parts = re.split(r"^```python\n(.*?)^```$", source.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    return [Cell(index % 2 == 1, part.strip()) for index, part in enumerate(parts) if part.strip()]


def solved(lesson: Path) -> list[Cell]:
    """The lesson with each stub filled in, followed by the answers to its questions."""
    solutions = cells_of(HOME / "solutions" / lesson.name)
    bodies = {_function_name(cell.text): cell.text.partition("\n")[2] for cell in solutions if cell.is_code}
    filled = [
        cell._replace(text=cell.text.replace(STUB, bodies[cell.exercise])) if cell.exercise else cell
        for cell in cells_of(lesson)
    ]
    return filled + [cell for cell in solutions if not cell.is_code]


def notebook(cells: list[Cell]) -> str:
    """The text of an .ipynb file, without outputs."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "language_info": {"name": "python", "pygments_lexer": "ipython3"}}
    listed = [_as_json(index, cell) for index, cell in enumerate(cells)]
    return json.dumps({"cells": listed, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


def write_lessons(folder: Path, solutions: bool = False, install: str | None = None) -> Written:
    """Write every lesson's notebook, but never over a file that differs from what was written there before."""
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"{blocker}: is a file, not a folder")
    first = [Cell(True, f"%pip install --quiet {shlex.quote(install)}")] if install else []
    result = Written([], [])
    for lesson in LESSONS:
        path = folder / f"{lesson.stem}{'-solved' if solutions else ''}.ipynb"
        try:
            check_replaceable(path)
        except InputError:
            result.kept.append(path)
        else:
            write_text(path, notebook(first + (solved(lesson) if solutions else cells_of(lesson))))
            result.written.append(path)
    return result


def _function_name(code: str) -> str:
    return code.removeprefix("def ").partition("(")[0]


def _as_json(index: int, cell: Cell) -> dict[str, Any]:
    common = {"id": f"cell-{index}", "metadata": {}, "source": cell.text.splitlines(keepends=True)}
    if cell.is_code:
        return {**common, "cell_type": "code", "execution_count": None, "outputs": []}
    return {**common, "cell_type": "markdown"}
