"""The page of a network's first filters, and of the regions that its units respond to."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rcnn_jax.boxes import clip
from rcnn_jax.explain.pages import write_page
from rcnn_jax.images import load_image
from rcnn_jax.model import Model
from rcnn_jax.networks import Network
from rcnn_jax.pictures import WHITE, mosaic, thumbnail
from rcnn_jax.studies.units import Response, Unit, first_filters


def write_units(
    page: Path, network: Network, model: Model, units: Sequence[Unit], responses: Sequence[Sequence[Response]]
) -> None:
    def view(unit: Unit, response: Response) -> tuple[str, np.ndarray]:
        (crop,) = model.roi.pictures(load_image(response.file.path, response.file.page), response.box[None])
        field = clip(np.array([unit.field] if unit.field else [], np.float32).reshape(-1, 4), crop.shape)
        return f"{response.activation:.1f} in {response.file.path.name}", thumbnail(
            crop, 160, field, [WHITE] * len(field)
        )

    filters = first_filters(network)
    zoom = max(56 // filters.shape[1], 1)
    write_page(
        page,
        "units.html",
        network=network.architecture.name,
        layer=model.heads.inputs[0],
        filters=mosaic(list(filters.repeat(zoom, axis=1).repeat(zoom, axis=2)), columns=16),
        units=[
            (unit, [view(unit, response) for response in best]) for unit, best in zip(units, responses, strict=True)
        ],
    )
