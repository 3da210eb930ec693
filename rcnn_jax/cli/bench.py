import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from rcnn_jax.cli.common import show
from rcnn_jax.cli.flags import (
    Json,
)
from rcnn_jax.cli.parsing import run
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import RECIPES

Stage = Literal["proposals", "warp", "forward", "sgd", "svm", "regression", "nms", "image", "train"]
_RECIPES = tuple(name for name in RECIPES if name != "shapes")
_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}


def bench(
    device: Literal["cpu", "gpu", "tpu"] | None = None,
    stages: tuple[Stage, ...] = get_args(Stage),
    networks: tuple[str, ...] = ("alexnet", "vgg16", "resnet18", "resnet50", "dinov2-small"),
    recipes: tuple[str, ...] = _RECIPES,
    precisions: tuple[Literal["float32", "tf32", "bfloat16"], ...] = (),
    batches: tuple[int, ...] = (),
    devices: tuple[int, ...] = (),
    seconds: float = 1.0,
    out: Path | None = None,
    trace: Path | None = None,
    compare: tuple[Path, ...] = (),
    json: Json = False,
) -> None:
    """Time each stage on random weights and generated images. Nothing is downloaded.

    Args:
        device: None: the best that JAX finds.
        stages: train is the whole paper on generated shapes, timed once, to a stated accuracy.
        recipes: For the image stage. One that keeps a network's own fc7 runs only on networks that have one.
        precisions: By default all that the device has.
        batches: Regions a batch. By default 16; on an accelerator also 128 and 512.
        devices: Run the networks' stages on each of these numbers of devices. By default once, on all.
        seconds: Time each workload for this long, and at least three runs.
        out: A folder for bench.json and bench.png; or, when comparing, comparison.png.
        trace: A folder for a profiler trace of each workload, for Perfetto or XProf.
        compare: Run nothing, but compare saved bench.json files with the first of them.
    """
    from rcnn_jax.storage import check_replaceable, write_json

    for name in ("bench.json", "bench.png", "comparison.png") if out else ():
        check_replaceable(Path(out or "", name))
    if device:
        _require(device)

    from rcnn_jax.bench import results
    from rcnn_jax.bench.suite import run_suite

    if compare:
        runs = results.load_speeds(compare)
        if out:
            results.plot(out / "comparison.png", runs)
        return show(json, results.comparison(runs), results.comparison_table(runs))
    document = run_suite(stages, networks, precisions, batches, seconds, trace, recipes, devices)
    if out:
        write_json(out / "bench.json", document)
        results.plot(out / "bench.png", {document["hardware"]["device"]: results.speeds_of(document)})
    return show(json, document, results.summary(document))


def _require(device: str) -> None:
    os.environ["JAX_PLATFORMS"] = _PLATFORMS[device]
    import jax

    try:
        found = jax.default_backend()
    except RuntimeError:
        found = None
    if found != device:
        raise InputError(f"JAX finds no {device} here; if there is one, install the `cuda`, `cuda12` or `tpu` extra")


def main(arguments: Sequence[str]) -> int | None:
    return run(bench, arguments)
