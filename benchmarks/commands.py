"""Wall time and peak memory of whole commands, on small and large inputs. Needs Linux or macOS."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import duration, publish
from PIL import Image

import rcnn_jax as rcnn
from rcnn_jax.datasets.shapes import write_pictures

# A child inherits its parent's peak memory, so a small process of its own starts and measures each command.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "rcnn_jax", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(work, folder, *arguments):
    """With compilations cached, but no results."""
    shutil.rmtree(folder / "cache" / "stages", ignore_errors=True)
    command, environment = [sys.executable, "-c", MEASURE, *map(str, arguments)], {"RCNN_CACHE": str(folder / "cache")}
    seconds, peak = map(float, subprocess.check_output(command, cwd=folder, env=os.environ | environment).split())
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {"command": work, "time": duration(seconds), "peak memory": f"{megabytes:,.0f} MB"}


def single_images(voc, folder):
    photograph = rcnn.load_dataset(voc, "val")[3].path
    Image.open(photograph).resize((64, 48)).save(folder / "thumbnail.jpg")
    Image.open(photograph).resize((4000, 3000)).save(folder / "large.jpg", quality=92)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8)).save(folder / "noise.png")
    inputs = {
        "a photograph": photograph,
        "64 x 48": "thumbnail.jpg",
        "12 megapixels": "large.jpg",
        "noise": "noise.png",
    }
    yield run("`detect`, the first run", folder, "detect", photograph)
    run("", folder, "detect", *inputs.values())
    yield run("`--help`", folder, "--help")
    for name, path in inputs.items():
        yield run(f"`propose`, {name}", folder, "propose", path, "--out", "proposals.npz")
        yield run(f"`detect`, {name}", folder, "detect", path)
    explain = "explain", photograph, "--out", "page.html"
    run("", folder, *explain)
    yield run(f"`explain`, a photograph ({(folder / 'page.html').stat().st_size / 1e6:.1f} MB page)", folder, *explain)


def first_images(voc, folder, count):
    """The flags for that many of `train`."""
    ids = [str(sample.id) for sample in rcnn.load_dataset(voc, "train")]
    (folder / f"{count}.txt").write_text("\n".join(ids[:count]))
    return voc, "--split", f"{count}.txt"


def many_images(voc, folder):
    jobs = {
        "train": ["--out", "model"],
        "propose": ["--out", "all.npz"],
        "detect": ["--model", "model", "--out", "found"],
    }
    for command, flags in jobs.items():
        for count in (250, 2500):
            yield run(f"`{command}`, {count:,} images", folder, command, *first_images(voc, folder, count), *flags)


def other_commands(voc, folder):
    """Each runs once unmeasured, to compile."""

    def check(count):
        return "check", *first_images(voc, folder, count), "--sheet", "sheet.jpg"

    def evaluate(count):
        return "evaluate", *first_images(voc, folder, count)

    def report(count):
        return *evaluate(count), "--report", "report.html"

    def units(count):
        return "units", *first_images(voc, folder, count), "--top", 16, "--out", "units.html"

    def ablate(count):
        return (
            "ablate",
            voc,
            "--test-split",
            first_images(voc, folder, count)[-1],
            "--studies",
            "proposals",
            "--out",
            ".",
        )

    def pretrain(count):
        write_pictures(folder / f"pictures-{count}", count)
        flags = "--network", "alexnet-narrow", "--sgd.steps", count // 30, "--out", "base"
        return "pretrain", f"pictures-{count}", *flags

    for name, arguments, small in (
        ("`check --sheet`", check, 250),
        ("`evaluate`", evaluate, 15),
        ("`evaluate --report`", report, 15),
        ("`units --top 16`", units, 10),
        ("`ablate --studies proposals`", ablate, 10),
        ("`pretrain`, narrow AlexNet, 5 epochs", pretrain, 600),
    ):
        run("", folder, *arguments(small))
        for count in (small, 10 * small):
            yield run(f"{name}, {count:,} images", folder, *arguments(count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=lambda text: Path(text).resolve(), help="the VOC2007 folder")
    tables = {one.__name__: one for one in (single_images, many_images, other_commands)}
    parser.add_argument("--table", choices=tables, default="single_images")
    parser.add_argument("--folder", type=Path, help="work here, and keep the outputs")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(tables[options.table](options.voc, (options.folder or Path(scratch)).resolve()))
    publish(rows, options.table, options.write)
