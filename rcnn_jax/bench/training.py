"""The end-to-end figure: the time to train a detector of the generated shapes, from nothing, to a stated accuracy."""

import tempfile
import time
from pathlib import Path
from typing import Any

from rcnn_jax.datasets import load_dataset, shapes
from rcnn_jax.datasets.class_folders import load_class_folders
from rcnn_jax.evaluation.report import evaluate
from rcnn_jax.recipe import SHAPES, SHAPES_PRETRAINING
from rcnn_jax.storage import Cache
from rcnn_jax.studies.shapes_demo import Size
from rcnn_jax.training import train
from rcnn_jax.training.pretrain import pretrain

TARGET_MAP = 0.6
SIZE = Size(pictures=1200, train_scenes=200, test_scenes=50)
PRETRAINING = SHAPES_PRETRAINING.updated({"sgd.steps": 400})
RECIPE = SHAPES.updated({"finetune.steps": 400, "proposals.top": 128})


def time_to_train() -> dict[str, Any]:
    """The schedule is fixed, so that every machine does the same work. Its time counts only if it reaches the target.

    The clock covers every stage and its compiling, from an empty cache; but not drawing the data, nor the test.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        pictures, scenes, cache = Path(name, "pictures"), Path(name, "scenes"), Cache(Path(name, "cache"))
        shapes.write_pictures(pictures, SIZE.pictures)
        shapes.write_scenes(scenes, SIZE.train_scenes, SIZE.test_scenes)
        start = time.perf_counter()
        base = pretrain(load_class_folders(pictures), PRETRAINING, cache).network
        detector = train(load_dataset(scenes, "train"), RECIPE, network=base, cache=cache)
        seconds = time.perf_counter() - start
        found = float(evaluate(detector, load_dataset(scenes, "test"), "voc07", cache=cache).map)
    return {"seconds": seconds, "map": found, "target_map": TARGET_MAP, "reached": found >= TARGET_MAP}
