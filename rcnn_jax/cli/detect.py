import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import (
    ONE_MACHINE,
    BaseWeights,
    CacheFolder,
    Inputs,
    Json,
    Model,
    ProposalFile,
    ScaleFlags,
    Split,
)
from rcnn_jax.cli.parsing import run

if TYPE_CHECKING:
    from rcnn_jax.detector.runs import Run


def detect(
    inputs: Inputs,
    model: Model = "voc",
    out: Path | None = None,
    formats: tuple[Literal["pictures", "json", "csv", "coco", "voc"], ...] = ("pictures", "json"),
    threshold: float | None = None,
    keep_all: bool = False,
    split: Split = None,
    proposal_file: ProposalFile = None,
    weights: BaseWeights = None,
    scale: ScaleFlags = ONE_MACHINE,
    cache: CacheFolder = None,
    json: Json = False,
) -> int:
    """Find objects in images, and print them as a table.

    Args:
        out: A folder for the results.
        formats: What to write there.
        threshold: The least score to keep. None: the model's own.
        keep_all: Keep every detection, as scoring by AP needs.
    """
    store = common.open_cache(cache)

    from rcnn_jax.datasets.inputs import list_inputs
    from rcnn_jax.detector import Detector
    from rcnn_jax.detector.runs import run_detector
    from rcnn_jax.evaluation.export import Export
    from rcnn_jax.evaluation.files import dump_json

    dataset = list_inputs(inputs, split)
    detector = Detector.load(model, weights)
    export = Export(out, formats, dataset, detector.classes) if out and not scale.shard else None
    least = detector.least_score(None if keep_all else "default" if threshold is None else threshold)
    files, given = scale.share(dataset.files, store), common.read_given(proposal_file, dataset)
    common.announce_jax_compilation(store)
    with scale.workers() as workers:
        found = run_detector(
            detector, files, store, given, workers=workers, saved=(model, weights), collect_only=scale.collect
        ).above(least)
    if export:
        export.write(found)
        common.log.info(f"Wrote {', '.join(formats)} to {out}.")
    if json:
        dump_json(sys.stdout, found)
    else:
        _print_table(found)
    return int(bool(found.results.failures))


def _print_table(found: "Run") -> None:
    image_width = max([len("image"), *(len(str(file.id)) for file in found.results.keys)])
    class_width = max(map(len, ["class", *found.classes]))
    print(f"{'image':<{image_width}}  {'class':<{class_width}}  score      x1     y1     x2     y2")
    for file, some in found:
        for name, score, box in zip(some.names, some.scores, some.boxes, strict=True):
            print(
                f"{file.id!s:<{image_width}}  {name:<{class_width}} {score:6.2f} ", *(f"{value:6.0f}" for value in box)
            )
        if not len(some):
            print(f"{file.id!s:<{image_width}}  (nothing found)")


def main(arguments: Sequence[str]) -> int | None:
    return run(detect, arguments)
