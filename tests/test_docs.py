"""Every example in the manual runs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from clips import write_clip
from helpers import rcnn

from rcnn_jax import load_image
from rcnn_jax.datasets.shapes import write_pictures
from rcnn_jax.pictures import sample_photograph

PROJECT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def workspace(scenes, tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample_photograph(), "photo.jpg")
    shutil.copytree(scenes, "my-data")
    Path("photos").mkdir()
    for path in (sample_photograph(), scenes / "images" / "00000.png"):
        shutil.copy(path, "photos")
    write_pictures(Path("pictures"), 60)
    write_clip(Path("clip.mp4"), [load_image("photo.jpg")] * 2, beep=0.2)


@pytest.mark.example
def test_the_commands_run(workspace):
    pages = "docs/commands.md", "docs/video-and-labels.md"
    commands = [shlex.split(line) for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    assert len(commands) > 15
    for _, *arguments in commands:
        assert rcnn(*arguments) == 0, arguments


@pytest.mark.example
@pytest.mark.parametrize("page", ["docs/api.md", "docs/family.md", "docs/video-and-labels.md", "README.md"])
def test_the_python_runs(workspace, page):
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    assert len(names["detections"]) >= 1


@pytest.mark.example
def test_the_python_on_evaluating_runs(workspace, tiny_detector):
    tiny_detector.save("my-model")
    names = {}
    exec(compile("\n".join(blocks("docs/evaluating.md", "python")), "evaluating.md", "exec"), names)
    assert names["difference"].map == pytest.approx(names["report"].map - names["other"].map)


@pytest.mark.parametrize(
    "page", [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower(), anchor
