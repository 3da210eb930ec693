"""COCO's protocol, as pycocotools computes it."""

import io
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_jax.datasets.coco import to_xywh
from rcnn_jax.detections import Detections
from rcnn_jax.errors import optional_module
from rcnn_jax.evaluation.files import category_ids, coco_results


def coco_precisions(dataset: Dataset, detections: Iterable[Detections]) -> dict[str, np.ndarray]:
    """For each class that has objects, its AP at IoU 0.5, 0.55 .. 0.95."""
    evaluation = optional_module("pycocotools.cocoeval", "the COCO protocol")
    ids = category_ids(dataset)
    # pycocotools breaks ties in score by image id, so numeric ids are kept.
    numbered = all(isinstance(sample.id, int) for sample in dataset)
    images = [sample.id if numbered else index for index, sample in enumerate(dataset)]
    truth = []
    for image, sample in zip(images, dataset, strict=True):
        boxes, labels = (
            np.vstack([sample.boxes, sample.crowds]).tolist(),
            np.append(sample.labels, sample.crowd_labels),
        )
        for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            crowd = index >= len(sample.boxes)
            entry = {"image_id": image, "category_id": ids[dataset.classes[label]], "bbox": to_xywh(box)}
            # An area outside every range is how pycocotools can be made to ignore a difficult object.
            truth.append(entry | {"iscrowd": crowd} | ({"area": -1} if not crowd and sample.difficult[index] else {}))
    found = zip(images, detections, strict=True)
    results = [{"image_id": image} | result for image, some in found for result in coco_results(some, ids)]
    with redirect_stdout(io.StringIO()):
        run = evaluation.COCOeval(*(_index(images, ids.values(), entries) for entries in (truth, results)), "bbox")
        run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [100]
        run.evaluate()
        run.accumulate()
    by_id = dict(zip(run.params.catIds, run.eval["precision"][..., 0, 0].mean(axis=1).T, strict=True))
    return {name: by_id[category] for name, category in ids.items() if by_id[category][0] >= 0}


def _index(images: Iterable[Any], categories: Iterable[int], entries: list[dict[str, Any]]) -> Any:
    index = optional_module("pycocotools.coco", "the COCO protocol").COCO()
    index.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": category} for category in categories],
        # From 1, as pycocotools takes a match with id 0 for no match.
        "annotations": [{"id": n, "area": e["bbox"][2] * e["bbox"][3]} | e for n, e in enumerate(entries, start=1)],
    }
    index.createIndex()
    return index
