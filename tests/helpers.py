"""Small inputs that several test files make."""

import json
import os
import subprocess
import sys

import numpy as np
from PIL import Image

from rcnn_jax.bench.workloads import random_detector
from rcnn_jax.cli import main
from rcnn_jax.datasets import Sample
from rcnn_jax.detections import Detections
from rcnn_jax.recipe import QUICK, SHAPES

# Trains in seconds, with no download.
TINY_CHANGES = {"proposals.top": 48, "finetune.steps": 12, "finetune.batch": 64, "finetune.checkpoint_every": 4}
TINY = SHAPES.updated(TINY_CHANGES)
TINY_FLAGS = [
    "--recipe",
    "shapes",
    *(part for n, v in TINY_CHANGES.items() for part in (f"--{n}".replace("_", "-"), v)),
]


def untrained(network, changes):
    """A detector of two classes with a small random head, which scores boxes differently."""
    detector = random_detector(network, QUICK.updated({"head.width": 16} | changes), classes=2)
    for name in ("svms.weight", "regressors.weight"):
        detector.weights[name] *= 100
    return detector


def blobs(seed, height=60, width=80):
    """A smooth random picture with fine noise, which leaves few ties."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height), Image.NEAREST)
    return (np.asarray(coarse) * 0.9 + generator.uniform(0, 25, (height, width, 3))).astype(np.uint8)


def save_image(path, seed=0, height=60, width=80):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blobs(seed, height, width)).save(path)
    return path


def random_boxes(generator, count, extent=100):
    corner = generator.uniform(0, extent * 0.7, (count, 2))
    return np.hstack([corner, corner + generator.uniform(1, extent * 0.3, (count, 2))]).astype(np.float32)


def sample_of(boxes, labels=None, difficult=None, **more):
    labels = np.int32(labels if labels is not None else [0] * len(boxes))
    difficult = np.array(difficult if difficult is not None else [False] * len(boxes), bool)
    return Sample("image", None, (1000, 1000), np.float32(boxes).reshape(-1, 4), labels, difficult, **more)


def detections_of(boxes, scores, labels=None, classes=("thing",)):
    labels = np.int32(labels if labels is not None else [0] * len(boxes))
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), labels, classes)


def relative_error(found, expected):
    expected = np.asarray(expected)
    return np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()


def rcnn(*arguments):
    """Run a command in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def rcnn_json(capsys, *arguments):
    capsys.readouterr()
    assert rcnn(*arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def python(code, *arguments, check=True, **environment):
    """Run code in a new process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert not check or done.returncode == 0, done.stderr
    return done
