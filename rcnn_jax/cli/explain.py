from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import (
    BaseWeights,
    CacheFolder,
    CodeModule,
    ImageSize,
    Json,
    Model,
    Split,
)
from rcnn_jax.cli.parsing import run


def explain(
    image: Annotated[Positional[Path], arg(metavar="IMAGE")],
    out: Annotated[Path, arg(metavar="PAGE.html")],
    model: Model = "voc",
    data: Path | None = None,
    split: Split = None,
    image_size: ImageSize = None,
    figure: Path | None = None,
    weights: BaseWeights = None,
    code: CodeModule = None,
    cache: CacheFolder = None,
    json: Json = False,
) -> None:
    """Follow one image through every stage, as one web page that works offline.

    Args:
        data: The data set that labels this image. The page then says which stage lost each missed object.
        figure: Also draw the main stages side by side, to this .jpg or .png file.
    """
    store = common.open_cache(cache)

    from rcnn_jax.detector import Detector
    from rcnn_jax.evaluation.files import as_json
    from rcnn_jax.explain.image_page import explain

    dataset = common.read_dataset(data, split, image_size=image_size) if data else None
    common.announce_jax_compilation(store)
    traced = explain(image, out, Detector.load(model, weights, code=code), dataset, figure)
    document = {"page": str(out), "detections": as_json(traced.detections), "seconds": traced.seconds}
    common.show(json, document, f"Wrote {out}.")


def main(arguments: Sequence[str]) -> int | None:
    return run(explain, arguments)
