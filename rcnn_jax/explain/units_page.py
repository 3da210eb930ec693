"""The page of a network's first filters, and of the regions that its units respond to."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rcnn_jax.detector import Detector
from rcnn_jax.explain.pages import write_page
from rcnn_jax.images import load_image, resize
from rcnn_jax.model import Model
from rcnn_jax.networks import Network
from rcnn_jax.pictures import mosaic
from rcnn_jax.studies.units import NMS_IOU, Response, Unit, first_filters


def write_units(
    page: Path,
    network: Network,
    model: Model,
    units: Sequence[Unit],
    responses: Sequence[Sequence[Response]],
    top: int,
    detector: Detector | None = None,
) -> None:
    """The arguments are those of `top_responses`, with its result."""

    def picture(response: Response) -> np.ndarray:
        (crop,) = model.roi.pictures(load_image(response.file.path, response.file.page), response.box[None])
        return resize(crop, (160, 160))

    filters = first_filters(network)
    zoom = max(56 // filters.shape[1], 1)
    write_page(
        page,
        "units.html",
        network=network.architecture.name,
        model=model,
        detector=detector,
        top=top,
        nms_iou=NMS_IOU,
        filters=mosaic(list(filters.repeat(zoom, axis=1).repeat(zoom, axis=2)), columns=16) if len(filters) else None,
        units=[(unit, best, list(map(picture, best))) for unit, best in zip(units, responses, strict=True)],
    )
