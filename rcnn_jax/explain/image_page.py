"""The page that follows one image through the pipeline."""

from pathlib import Path
from typing import Any

import numpy as np

from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Detector
from rcnn_jax.errors import InputError
from rcnn_jax.explain.decision_views import decision_views, score_views, tile_views
from rcnn_jax.explain.evidence import truth_views
from rcnn_jax.explain.learned import objectness_picture
from rcnn_jax.explain.pages import write_page
from rcnn_jax.explain.search_views import search_views
from rcnn_jax.explain.trace import Trace, trace
from rcnn_jax.images import load_image, shrink
from rcnn_jax.pictures import captions_of, class_colour, mean_colours, save_picture, strip, thumbnail
from rcnn_jax.proposals.sources import SelectiveSearch
from rcnn_jax.storage import check_replaceable, file_digest

_SIDE = 520


def explain(
    image_path: Path, page: Path, detector: Detector, dataset: Dataset | None = None, figure: Path | None = None
) -> Trace:
    """Write the page. With the image's `dataset`, it says which stage lost each missed object.

    `figure` names a picture of the main stages, side by side.
    """
    for path in filter(None, (page, figure)):
        check_replaceable(path)
    image = load_image(image_path)
    sample = None if dataset is None else _sample_of(image_path, dataset)
    traced, proposer = trace(detector, image), detector.model.proposer
    search = search_views(image, proposer.settings) if isinstance(proposer, SelectiveSearch) else None
    has_proposals = len(traced.scored.boxes) > 0
    write_page(
        page,
        "image.html",
        name=image_path.name,
        detector=detector,
        traced=traced,
        photograph=shrink(image, 2 * _SIDE),
        result=_detections(image, 2 * _SIDE, traced.detections),
        truth=truth_views(image, _SIDE, sample, dataset.classes, traced, detector) if sample and dataset else None,
        search=search,
        objectness=traced.learned and objectness_picture(image, traced.learned, _SIDE),
        regions=score_views(image, traced, detector) if has_proposals else None,
        steps=decision_views(traced, detector) if has_proposals else None,
        tiles=tile_views(traced, detector),
    )
    if figure:
        save_picture(figure, _stages(image, search, traced))
    return traced


def _sample_of(path: Path, dataset: Dataset) -> Sample:
    namesakes = [sample for sample in dataset if sample.path.name == path.name]
    for sample in sorted(namesakes, key=lambda sample: sample.path.resolve() != path.resolve()):
        if file_digest(sample.path) == file_digest(path):
            return sample
    raise InputError(f"{path}: is not among the data set's labelled images")


def _detections(image: np.ndarray, side: int, found: Detections) -> np.ndarray:
    return thumbnail(image, side, found.boxes, [class_colour(n) for n in found.labels], captions_of(found))


def _stages(image: np.ndarray, search: dict[str, Any] | None, traced: Trace) -> np.ndarray:
    boxes, pictures = traced.scored.boxes, {}
    if search:
        tree = search["tree"]
        later = tree.labels_after(max(len(tree.children) - 24, 0))
        for caption, labels in {"segments": tree.labels, "merged regions": later}.items():
            pictures[caption] = thumbnail(mean_colours(search["working"], labels), _SIDE, boxes[:0], [])
    if traced.learned:
        pictures["objectness"] = objectness_picture(image, traced.learned, _SIDE)
    first = boxes[:50]
    pictures[f"the first {len(first)} of {len(boxes):,} proposals"] = thumbnail(
        image, _SIDE, first, list(map(class_colour, range(len(first)))), width=1
    )
    pictures["detections, with tiles" if traced.tiles else "detections"] = _detections(image, _SIDE, traced.detections)
    return strip(pictures)
