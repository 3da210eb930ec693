import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from rcnn_jax.cli import common, heap
from rcnn_jax.cli.flags import (
    ONE_MACHINE,
    BaseWeights,
    CacheFolder,
    CodeModule,
    Json,
    Model,
    ModelPrecision,
    ProposalFile,
    ScaleFlags,
    Split,
)
from rcnn_jax.cli.parsing import run
from rcnn_jax.errors import InputError

if TYPE_CHECKING:
    from rcnn_jax.datasets import Dataset, ImageFile
    from rcnn_jax.evaluation.files import Found

Format = Literal["pictures", "json", "csv", "coco", "voc", "yolo", "coco-dataset", "voc-dataset"]
Inputs = Annotated[
    Positional[list[Path]], arg(metavar="INPUT", help="Image or video files, folders, or a data set with --split.")
]


def detect(
    inputs: Inputs,
    model: Model = "voc",
    out: Path | None = None,
    formats: tuple[Format, ...] = (),
    threshold: float | None = None,
    keep_all: bool = False,
    every: Annotated[int, arg(metavar="N")] = 1,
    tiles: bool = True,
    precision: ModelPrecision = None,
    split: Split = None,
    proposal_file: ProposalFile = None,
    weights: BaseWeights = None,
    code: CodeModule = None,
    scale: ScaleFlags = ONE_MACHINE,
    cache: CacheFolder = None,
    json: Json = False,
) -> int:
    """Find objects in images and videos, and print them as a table.

    Args:
        out: A folder for the results.
        formats: What to write there: by default pictures and json, and with a video also csv.
            yolo, coco-dataset and voc-dataset are data sets to correct and train on.
        threshold: The least score to keep. None: the model's own.
        keep_all: Keep every detection, as scoring by AP needs.
        every: Take every Nth frame of a video.
        tiles: Look at a large image or frame in tiles too, which finds small objects and takes many times as long.
    """
    store = common.open_cache(cache)
    heap.share_one_heap()

    from rcnn_jax.detector.runs import run_detector
    from rcnn_jax.evaluation.export import Export
    from rcnn_jax.evaluation.files import dump_json
    from rcnn_jax.video import run_videos

    dataset, videos = _list(inputs, split, every)
    if videos and (scale.shard or scale.collect or scale.dask or proposal_file):
        raise InputError("--shard, --collect, --dask and --proposal-file are for images, not videos")
    if formats and not out:
        common.log.warning("Nothing is written without --out.")
    changes = {"precision": precision, "tiles.enabled": None if tiles else False}
    detector = common.load_detector(model, weights, code, changes)
    detector.freeze()
    chosen: Sequence[str] = formats or ("pictures", "json", *["csv"] * bool(videos))
    export = Export(out, chosen, dataset, detector.classes, list(videos)) if out and not scale.shard else None
    least = detector.least_score(None if keep_all else "default" if threshold is None else threshold)
    files, given = scale.share(dataset.files, store), common.read_given(proposal_file, dataset)
    common.announce_jax_compilation(store)
    with scale.workers() as workers:
        found = run_detector(
            detector,
            files,
            store,
            given,
            workers=workers,
            saved=(model, weights, None, code) if tiles and not precision else None,
            collect_only=scale.collect,
        ).above(least)
    runs, failures = run_videos(detector, videos, every, least, store, scale.threads)
    if failures and not runs and not files:
        return 1
    if export:
        export.write(found, runs)
        common.log.info(f"Wrote {', '.join(chosen)} to {out}.")
    if json:
        dump_json(sys.stdout, chain(found, *runs))
    else:
        _print_table(chain(found, *runs), [*files, *(one.last_file() for one in runs)], detector.classes)
    return int(bool(found.results.failures or failures))


def _list(inputs: Sequence[Path], split: str | None, every: int) -> tuple["Dataset", dict[str, Path]]:
    """The images; and the videos, by names that no image has."""
    from rcnn_jax.datasets import Dataset
    from rcnn_jax.datasets.folders import unique_ids
    from rcnn_jax.datasets.inputs import list_inputs, videos_apart

    videos, others = videos_apart(inputs) if split is None else ([], list(inputs))
    dataset = list_inputs(others, split) if others or not videos else Dataset((), ())
    if every < 1 or (every > 1 and not videos):
        raise InputError(f"--every takes a number of at least 1, and a video; got {every} and {len(videos)} videos")
    names = unique_ids([*videos, *(file.path for file in dataset.files)]) if videos else []
    return dataset, dict(zip(names, videos, strict=False))


def _print_table(found: "Found", widest: Sequence["ImageFile"], classes: Sequence[str]) -> None:
    image_width = max([len("image"), *(len(str(file.id)) for file in widest)])
    class_width = max(map(len, ["class", *classes]))
    time_width = 10 * any(file.time is not None for file in widest)

    def place(image: object, time: str) -> str:
        return f"{image!s:<{image_width}}{time:>{time_width}}"

    print(f"{place('image', 'time' * bool(time_width))}  {'class':<{class_width}}  score      x1     y1     x2     y2")
    for file, some in found:
        where = place(file.id, "" if file.time is None else f"{file.time:.3f}")
        for name, score, box in zip(some.names, some.scores, some.boxes, strict=True):
            print(f"{where}  {name:<{class_width}} {score:6.2f} ", *(f"{value:6.0f}" for value in box))
        if not len(some):
            print(f"{where}  (nothing found)")


def main(arguments: Sequence[str]) -> int | None:
    return run(detect, arguments)
