from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from rcnn_jax.cli import common
from rcnn_jax.cli.evaluate import MaxDetections
from rcnn_jax.cli.flags import BaseWeights, CacheFolder, CodeModule, Data, ImageSize, Json, SkipUnreadable, Split
from rcnn_jax.cli.parsing import run
from rcnn_jax.recipe import Protocol

if TYPE_CHECKING:
    from rcnn_jax.detector import Detector


def compare(
    data: Data,
    models: Annotated[tuple[str, str], arg(metavar="A B")],
    split: Split = None,
    image_size: ImageSize = None,
    protocol: Protocol = "voc07",
    max_detections: MaxDetections = None,
    weights: BaseWeights = None,
    code: CodeModule = None,
    skip_unreadable: SkipUnreadable = False,
    cache: CacheFolder = None,
    json: Json = False,
) -> None:
    """Score two detectors on the same images, and give A's mAP less B's, with its 95% interval.

    Args:
        models: Each is a model's folder, a built-in model, or a COCO results file.
    """
    store = common.open_cache(cache)

    from rcnn_jax.evaluation.comparison import compare
    from rcnn_jax.evaluation.files import read_coco
    from rcnn_jax.evaluation.report import checked_for, evaluate, score_detections

    # Whatever can be refused is refused before either model runs.
    detectors = {name: _load(name, weights, code) for name in models if not _is_results(Path(name))}
    dataset = common.read_dataset(data, split, ["val", "test"], image_size=image_size, keep_missing=not detectors)
    for detector in detectors.values():
        dataset = checked_for(detector, dataset, protocol, max_detections, skip_unreadable)
    reports = {
        name: score_detections(dataset, read_coco(Path(name), dataset), protocol, max_detections=max_detections)
        for name in models
        if name not in detectors
    }
    if detectors:
        common.announce_jax_compilation(store)
    for name, detector in detectors.items():
        reports[name] = evaluate(detector, dataset, protocol, max_detections=max_detections, cache=store)
    difference = compare(reports[models[0]], reports[models[1]])
    document = difference.as_json() | {"models": [{"name": name} | reports[name].as_json() for name in models]}
    common.show(json, document, f"A: {models[0]}\nB: {models[1]}\n{difference}")


def _is_results(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def _load(model: str, weights: str | None, code: str | None) -> "Detector":
    from rcnn_jax.detector import Detector

    return Detector.load(model, weights, code=code)


def main(arguments: Sequence[str]) -> int | None:
    return run(compare, arguments)
