from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import (
    CacheFolder,
    CodeModule,
    Inputs,
    Json,
    Split,
)
from rcnn_jax.cli.parsing import run


def units(
    inputs: Inputs,
    out: Annotated[Path, arg(metavar="PAGE.html")],
    network: str = "resnet18",
    model: str | None = None,
    weights: str = "imagenet",
    layer: str | None = None,
    units: tuple[str, ...] = ("0", "1", "2", "3", "4", "5"),
    top: int = 128,
    split: Split = None,
    code: CodeModule = None,
    cache: CacheFolder = None,
    json: Json = False,
) -> None:
    """Show a network's first filters, and the regions of the input images that activate some units most.

    Args:
        model: Look into this detector, on its own proposals, in place of --network.
        weights: The network's weights; or a local copy of the model's published base weights.
        layer: None: the trunk's last.
        units: Each a channel, at the centre of the map; or channel,row,column.
        top: The proposals of each image to try.
    """
    store = common.open_cache(cache)

    from rcnn_jax.datasets.inputs import list_inputs
    from rcnn_jax.detector import Detector
    from rcnn_jax.explain.units_page import write_units
    from rcnn_jax.networks import load_network
    from rcnn_jax.storage import check_replaceable
    from rcnn_jax.studies.units import find_units, model_for, top_responses

    check_replaceable(out)
    files = list_inputs(inputs, split).files
    common.announce_jax_compilation(store)
    detector = Detector.load(model, weights, code=code) if model else None
    subject = detector.network if detector else load_network(network, weights)
    layer = layer or subject.architecture.trunk[-1].name
    probe = model_for(layer, subject, detector.model if detector else None)
    chosen = find_units(probe, units)
    responses = top_responses(probe, subject.weights, chosen, files, store, top, detector)
    write_units(out, subject, probe, chosen, responses, top, detector)
    best = {
        unit.name: [{"id": one.file.id, "activation": one.activation, "box": one.box.tolist()} for one in some]
        for unit, some in zip(chosen, responses, strict=True)
    }
    common.show(json, {"page": str(out), "layer": layer, "units": best}, f"Wrote {out}.")


def main(arguments: Sequence[str]) -> int | None:
    return run(units, arguments)
