"""Build the manual and the course, with its outputs, in build/site/html. Any arguments go to Sphinx."""

import re
import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import main

from rcnn_lessons.notebooks import write_lessons

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
SOURCE, HTML = PROJECT / "build/site/source", PROJECT / "build/site/html"
CONTENTS = """
```{toctree}
:caption: Course
:hidden:
:glob:
lessons/*
```

```{toctree}
:caption: Manual
:hidden:
:glob:
docs/*
CHANGELOG
```
"""


def gather() -> None:
    """Lay the pages out as in the repository, so that their links hold, with notebooks for the lessons' sources."""
    shutil.rmtree(SOURCE, ignore_errors=True)
    for folder in ("docs", "examples", "benchmarks"):
        shutil.copytree(PROJECT / folder, SOURCE / folder)
    shutil.copy(PROJECT / "CHANGELOG.md", SOURCE)
    (SOURCE / "index.md").write_text((PROJECT / "README.md").read_text("utf-8") + CONTENTS, "utf-8")
    write_lessons(SOURCE / "lessons")
    for page in SOURCE.rglob("*.md"):
        page.write_text(re.sub(r"rcnn_lessons/(\d[\w-]+)\.md", r"\1.ipynb", page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    gather()
    sys.exit(main([str(SOURCE), str(HTML), "--conf-dir", str(HERE), "--fail-on-warning", *sys.argv[1:]]))
