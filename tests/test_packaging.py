"""Installs, as users make them. Dependencies come from this environment."""

import json
import site
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]

pytestmark = pytest.mark.example


def run(*command, folder):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_outside_the_checkout(tmp_path, route):
    package = f"git+{PROJECT.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", PROJECT, folder=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env", folder=tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    run(tmp_path / "env/bin/pip", "install", "--no-deps", package, folder=tmp_path)
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    homes = run(
        tmp_path / "env/bin/python", "-c", "import rcnn_jax as a, rcnn_kernels as b; print(a, b)", folder=tmp_path
    )
    assert homes.count(str(packages)) == 2
    (image,) = json.loads(run(tmp_path / "env/bin/rcnn", "demo", "--json", folder=tmp_path))
    assert [found["class"] for found in image["detections"]] == ["person"]
    course = run(tmp_path / "env/bin/rcnn", "lessons", "--out", "course", "--solutions", "--json", folder=tmp_path)
    assert len(json.loads(course)["written"]) == 13
