from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from rcnn_jax.cli.common import show
from rcnn_jax.cli.flags import Json
from rcnn_jax.cli.parsing import run


def lessons(
    out: Annotated[Path, arg(metavar="DIR")],
    solutions: bool = False,
    install: Annotated[str | None, arg(metavar="URL")] = None,
    json: Json = False,
) -> None:
    """Write the course as Jupyter notebooks. A notebook that you have changed is never overwritten.

    Args:
        out: A folder for the notebooks.
        solutions: Write the lecturer's copies instead, with every exercise solved, as NAME-solved.ipynb.
        install: For Colab: begin each notebook by installing this package from here, such as a wheel's address.
    """
    from rcnn_lessons.notebooks import write_lessons

    written, kept = write_lessons(out, solutions, install)
    lines = [f"Kept {path}, which has your changes; move it away to get a fresh copy." for path in kept]
    document = {"written": list(map(str, written)), "kept": list(map(str, kept))}
    show(json, document, "\n".join([*lines, f"Wrote {len(written)} notebooks to {out}. Open them with Jupyter."]))


def main(arguments: Sequence[str]) -> int | None:
    return run(lessons, arguments)
