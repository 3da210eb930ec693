from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import BaseWeights, CacheFolder, CodeModule, Json, Model
from rcnn_jax.cli.parsing import run
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import MAX_WORKING_SIDE


def export(
    out: Annotated[Path, arg(metavar="DIR")],
    model: Model = "voc",
    image: Annotated[Path | None, arg(metavar="FILE")] = None,
    size: Annotated[tuple[int, int] | None, arg(metavar="HEIGHT WIDTH")] = None,
    boxes: Annotated[int | None, arg(metavar="N")] = None,
    weights: BaseWeights = None,
    code: CodeModule = None,
    cache: CacheFolder = None,
    json: Json = False,
) -> None:
    """Write a model's pure function as StableHLO, for CPU, CUDA and TPU, with its weights and a sample.

    Args:
        out: A folder for the export.
        image: The sample input. None: a photograph that comes with the package.
        size: The one size of image that the export takes. None: the sample's.
        boxes: How many boxes it takes. None: 2,000; 64 if the model warps them; none if it learned to propose.
    """
    if size and not all(1 <= length <= MAX_WORKING_SIDE for length in size):
        raise InputError(f"--size must be two lengths from 1 to {MAX_WORKING_SIDE:,}; got {size[0]} {size[1]}")
    store = common.open_cache(cache)

    from rcnn_jax import exporting
    from rcnn_jax.detector import Detector
    from rcnn_jax.images import load_image, resize
    from rcnn_jax.pictures import sample_photograph

    sample, detector = load_image(image or sample_photograph()), Detector.load(model, weights, code=code)
    common.announce_jax_compilation(store)
    description = exporting.export(detector, out, resize(sample, size) if size else sample, boxes)
    inputs, outputs = (
        ", ".join(f"{one['name']} {tuple(one['shape'])}" for one in description[side]) for side in ("inputs", "outputs")
    )
    text = f"Wrote {out / exporting.PROGRAM}: from weights, {inputs} to {outputs}."
    common.show(json, description, f"{text}\nOutside it: {description['outside']}.")


def main(arguments: Sequence[str]) -> int | None:
    return run(export, arguments)
