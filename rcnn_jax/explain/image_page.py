"""The page that follows one image through the pipeline."""

from pathlib import Path
from typing import Any

import numpy as np

from rcnn_jax.boxes import rescale
from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.detections import Detections
from rcnn_jax.detector import Detector
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation.diagnosis import FATES, fates
from rcnn_jax.explain import search_views
from rcnn_jax.explain.pages import write_page
from rcnn_jax.explain.trace import Trace, trace
from rcnn_jax.images import fitted_shape, load_image, resize, shrink
from rcnn_jax.pictures import GREEN, RED, WHITE, captions_of, class_colour, mean_colours, save_picture, strip, thumbnail
from rcnn_jax.proposals import Hierarchy, hierarchies
from rcnn_jax.proposals.presets import preset_of
from rcnn_jax.storage import check_replaceable, file_digest
from rcnn_kernels.overlap import iou

_SIDE = 520
_REGIONS = 12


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
    traced = trace(detector, image)
    if not len(traced.scored.boxes):
        raise InputError(f"{image_path}: the model proposes no box in it, so there is nothing to explain")
    working = shrink(image, detector.recipe.proposals.side)
    (tree,) = hierarchies(working, preset_of(detector.recipe.proposals).strategies[:1])
    found, boxes = traced.detections, traced.scored.boxes
    write_page(
        page,
        "image.html",
        name=image_path.name,
        detector=detector,
        traced=traced,
        result=_detections(image, 2 * _SIDE, found),
        truth=_truth(image, sample, dataset.classes, traced, detector) if sample and dataset else None,
        spaces=search_views.colour_spaces(working),
        segmentations=[
            (text, shrink(view, _SIDE)) for text, view in search_views.segmentations(working, tree.strategy.space)
        ],
        textures=search_views.texture_responses(working),
        strategy=tree.strategy,
        replay=search_views.replay(working, tree),
        ranked=[(f"the first {min(top, len(boxes))}", _proposals(image, boxes[:top])) for top in (10, 50, 200)],
        regions=_regions(image, traced, detector),
        **_moves(image, traced, detector),
    )
    if figure:
        save_picture(figure, _stages(image, working, tree, traced))
    return traced


def _sample_of(path: Path, dataset: Dataset) -> Sample:
    namesakes = [sample for sample in dataset if sample.path.name == path.name]
    for sample in sorted(namesakes, key=lambda sample: sample.path.resolve() != path.resolve()):
        if file_digest(sample.path) == file_digest(path):
            return sample
    raise InputError(f"{path}: is not among the data set's labelled images")


def _detections(image: np.ndarray, side: int, found: Detections) -> np.ndarray:
    return thumbnail(image, side, found.boxes, [class_colour(n) for n in found.labels], captions_of(found))


def _proposals(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return thumbnail(
        image, _SIDE, boxes, [class_colour(rank) for rank in range(len(boxes))], width=1 + (len(boxes) <= 10)
    )


def _regions(image: np.ndarray, traced: Trace, detector: Detector) -> list[dict[str, Any]]:
    """The regions behind the best detections, shown or not, each with its three best classes."""
    decisions = traced.decisions
    best = decisions.regions[decisions.kept][np.argsort(-decisions.scores[decisions.kept], kind="stable")]
    regions = sorted(list(dict.fromkeys(best.tolist()))[:_REGIONS], key=lambda n: -traced.scored.scores[n].max())
    crops = detector.model.roi.pictures(image, traced.scored.boxes[regions])
    return [
        {
            "rank": region + 1,
            "picture": resize(crop, (160, 160)),
            "scores": [(detector.classes[label], scores[label]) for label in np.argsort(-scores)[:3]],
        }
        for region, crop, scores in zip(regions, crops, traced.scored.scores[regions], strict=True)
    ]


def _moves(image: np.ndarray, traced: Trace, detector: Detector) -> dict[str, Any]:
    """Of the regions above the threshold; or, if there is none, of the best one."""
    decisions = traced.decisions
    confident = decisions.scores >= min(detector.threshold, decisions.scores.max())
    kept, removed = confident & decisions.kept, confident & ~decisions.kept
    colours = [class_colour(label) for label in np.nonzero(kept)[0].tolist()]
    after, before = decisions.regressed[kept], traced.scored.boxes[decisions.regions[kept]]
    return {
        "regression": thumbnail(image, _SIDE, np.vstack([after, before]), colours + [WHITE] * len(before)),
        "suppression": thumbnail(
            thumbnail(image, _SIDE, decisions.regressed[removed], [RED] * removed.sum(), width=1),
            _SIDE,
            rescale(after, image.shape, fitted_shape(image.shape, _SIDE)),
            colours,
        ),
        "kept": kept.sum(),
        "removed": removed.sum(),
    }


def _truth(
    image: np.ndarray, sample: Sample, classes: tuple[str, ...], traced: Trace, detector: Detector
) -> dict[str, Any]:
    boxes = traced.scored.boxes
    outcomes = fates(sample, classes, boxes, traced.decisions, traced.detections, detector.threshold)
    names = [f"{number} {classes[label]}" for number, label in enumerate(sample.labels, start=1)]
    overlaps = iou(sample.boxes, boxes).max(axis=1, initial=0)
    return {
        "picture": thumbnail(
            image, _SIDE, sample.boxes, [GREEN if fate == "found" else RED for fate in outcomes], names
        ),
        "objects": list(
            zip(names, sample.difficult, overlaps, outcomes, [FATES[fate] for fate in outcomes], strict=True)
        ),
    }


def _stages(image: np.ndarray, working: np.ndarray, tree: Hierarchy, traced: Trace) -> np.ndarray:
    found, boxes, none = traced.detections, traced.scored.boxes, np.zeros((0, 4), np.float32)
    later = tree.labels_after(max(len(tree.children) - 24, 0))
    return strip(
        {
            "segments": thumbnail(mean_colours(working, tree.labels), _SIDE, none, []),
            "merged regions": thumbnail(mean_colours(working, later), _SIDE, none, []),
            f"the first 50 of {len(boxes):,} proposals": _proposals(image, boxes[:50]),
            "detections": _detections(image, _SIDE, found),
        }
    )
