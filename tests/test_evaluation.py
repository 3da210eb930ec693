import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import detections_of, random_boxes, rcnn, rcnn_json, sample_of
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rcnn_jax import Dataset, InputError
from rcnn_jax.evaluation.precision import area_ap, curves, eleven_point_ap
from rcnn_jax.evaluation.recall import proposal_quality
from rcnn_jax.evaluation.report import score_detections
from rcnn_jax.evaluation.thresholds import best_threshold, tempered_threshold

TEN_BOXES = [[20 * n, 0, 20 * n + 10, 10] for n in range(10)]


def score(sample, detections, protocol="voc07", classes=("thing",), **options):
    return score_detections(Dataset(classes, (sample,)), [detections], protocol, **options)


def test_ap_equals_the_published_example(data):
    def rows(kind):
        paths = sorted((data / "metrics" / "voc_example" / kind).glob("*.txt"))
        return [np.array([line.split()[1:] for line in path.read_text().splitlines() if line], float) for path in paths]

    def corners(xywh):
        return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:] + 1])

    dataset = Dataset(("thing",), tuple(sample_of(corners(truth)) for truth in rows("groundtruths")))
    (curve,) = curves(
        dataset, [detections_of(corners(found[:, 1:]), found[:, 0]) for found in rows("detections")], 0.3
    ).values()
    assert (round(area_ap(curve), 4), round(eleven_point_ap(curve), 4)) == (0.2457, 0.2684)


def test_the_coco_example_gives_pycocotools_figures(data, capsys):
    folder = data / "metrics" / "coco_example"
    report = rcnn_json(
        capsys,
        "evaluate",
        folder / "ground_truth.json",
        "--detections",
        folder / "detections.json",
        "--protocol",
        "coco",
    )
    assert [round(report[name], 6) for name in ("map", "ap50", "ap75")] == [0.503647, 0.696973, 0.571667]


@pytest.mark.parametrize("protocol", ["voc07", "voc12", "coco"])
def test_one_perfect_detection_and_none_at_all(protocol):
    sample = sample_of(TEN_BOXES[:1])
    assert score(sample, detections_of(TEN_BOXES[:1], [1]), protocol).map == pytest.approx(1)
    assert score(sample, detections_of([], []), protocol).map == 0
    assert protocol in str(score(sample, detections_of([], []), protocol))


def test_three_of_ten():
    found = detections_of(TEN_BOXES[:3], [3, 2, 1])
    assert score(sample_of(TEN_BOXES), found).map == pytest.approx(4 / 11)
    assert score(sample_of(TEN_BOXES), found, "voc12").map == pytest.approx(0.3)


def test_a_detection_goes_to_its_best_box_even_if_that_is_taken():
    sample = sample_of([[0, 0, 100, 100], [0, 0, 100, 80]])
    assert score(sample, detections_of([[0, 0, 100, 100], [0, 0, 100, 99]], [2, 1]), "voc12").map == 0.5


@pytest.mark.parametrize("protocol", ["voc12", "coco"])
def test_difficult_objects_and_crowds_count_neither_way(protocol):
    sample = sample_of(
        TEN_BOXES[:3], difficult=[0, 1, 1], crowds=np.float32([[0, 50, 99, 99]]), crowd_labels=np.int32([0])
    )
    assert score(
        sample, detections_of([TEN_BOXES[1], [5, 55, 9, 60], TEN_BOXES[0]], [3, 2, 1]), protocol
    ).map == pytest.approx(1)


def test_classes_are_matched_by_name():
    found = detections_of(TEN_BOXES[:3], [3, 2, 1], [2, 1, 0], classes=("other", "dog", "cat"))
    assert score(sample_of(TEN_BOXES[:2], [0, 1]), found, classes=("cat", "dog")).ap == {"cat": 1, "dog": 1}


def test_a_split_without_objects_is_refused():
    with pytest.raises(InputError, match="no labelled objects"):
        score(sample_of([]), detections_of([], []))


def test_the_best_threshold_parts_true_from_false():
    found = detections_of([*TEN_BOXES[:2], [0, 90, 9, 99]], [0.9, 0.6, 0.2])
    assert best_threshold(curves(Dataset(("thing",), (sample_of(TEN_BOXES[:2]),)), [found]).values()) == pytest.approx(
        0.4
    )


@pytest.mark.parametrize(("images", "expected"), [(1, 0.9), (10, 0.7), (90, 0.46)])
def test_few_objects_move_the_threshold_little_from_its_prior(images, expected):
    found = detections_of([*TEN_BOXES[:2], [0, 90, 9, 99]], [0.9, 0.6, 0.2])
    by_class = curves(Dataset(("thing",), (sample_of(TEN_BOXES[:2]),) * images), [found] * images)
    assert tempered_threshold(list(by_class.values()), prior=1) == pytest.approx(expected, abs=0.05)


def test_mabo_averages_classes_not_objects():
    dataset = Dataset(("a", "b"), (sample_of(TEN_BOXES[:4], [0, 0, 1, 1], [0, 0, 0, 1]),))
    quality = proposal_quality(dataset, [np.float32([TEN_BOXES[0], [40, 0, 44, 10]])])
    assert (quality.mabo, quality.recall(), quality.boxes) == pytest.approx(((0.5 + 0.4) / 2, 1 / 3, 2))


@pytest.mark.parametrize("field", ["image_id", "category_id"])
def test_results_with_unknown_ids_name_the_file(scenes, tmp_path, capsys, field):
    result = {"image_id": 20, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}
    (tmp_path / "results.json").write_text(json.dumps([result, result | {field: 777}]))
    assert rcnn("evaluate", scenes, "--detections", tmp_path / "results.json") == 1
    assert f"results.json: the {field} 777 is not" in capsys.readouterr().err


def cluttered(seed, classes=("a", "b", "c")):
    """Overlapping boxes on whole pixels, with crowds, difficult objects, tied scores and shuffled ids."""
    generator, samples, found = np.random.default_rng(seed), [], []
    wider = np.array([0, 0, 6, 6])
    for image in generator.permutation(12).tolist():
        boxes, crowds = (random_boxes(generator, generator.integers(n), 40).round() + wider for n in (9, 3))
        labels, crowd_labels = (generator.integers(3, size=len(some), dtype=np.int32) for some in (boxes, crowds))
        difficult = generator.random(len(boxes)) < 0.2
        sample = sample_of(boxes, labels, difficult, crowds=np.float32(crowds), crowd_labels=crowd_labels)
        near = np.repeat(np.vstack([boxes, crowds]), 3, axis=0)
        called = np.repeat(np.append(labels, crowd_labels), 3)
        called = np.where(generator.random(len(near)) < 0.3, generator.integers(3, size=len(near)), called)
        near += generator.integers(-2, 3, near.shape)
        samples.append(replace(sample, id=image))
        found.append(detections_of(near, generator.integers(9, size=len(near)), called, classes))
    return Dataset(classes, tuple(samples)), found


def pycocotools_aps(dataset, detections, cap):
    """(classes, 10). An area outside every range is how it can be made to ignore a difficult object."""

    def entries(image, boxes, labels, **columns):
        for n, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
            entry = {"image_id": image, "category_id": int(labels[n]), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            yield entry | {"area": 1, "iscrowd": 0} | {name: column[n] for name, column in columns.items()}

    def index(annotations):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": sample.id} for sample in dataset],
            "categories": [{"id": n} for n in range(len(dataset.classes))],
            "annotations": [entry | {"id": n} for n, entry in enumerate(annotations, start=1)],
        }
        coco.createIndex()
        return coco

    truth, results = [], []
    for sample, found in zip(dataset, detections, strict=True):
        truth += entries(sample.id, sample.boxes, sample.labels, area=np.where(sample.difficult, -1, 1))
        truth += entries(sample.id, sample.crowds, sample.crowd_labels, iscrowd=[1] * len(sample.crowds))
        results += entries(sample.id, found.boxes, found.labels, score=found.scores)
    run = COCOeval(index(truth), index(results), "bbox")
    run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [cap]
    run.evaluate()
    run.accumulate()
    return run.eval["precision"][..., 0, 0].mean(axis=1).T


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("cap", [3, 100])
def test_the_coco_protocol_equals_pycocotools(seed, cap):
    dataset, found = cluttered(seed)
    report = score_detections(dataset, found, "coco", max_detections=cap)
    np.testing.assert_allclose(list(report.ap_by_iou.values()), pycocotools_aps(dataset, found, cap), atol=1e-12)


def test_the_cap_says_when_it_drops_a_crowd_and_can_be_raised():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(300)]
    sample, found = sample_of(boxes), detections_of([*boxes, [0, 50, 9, 59]], -np.arange(301))
    capped, raised = score(sample, found, "coco"), score(sample, found, "coco", max_detections=301)
    assert (capped.map, capped.recall) == (pytest.approx(34 / 101), {"thing": 1})
    assert capped.as_json()["cap"] == {"most": 100, "dropped": 201, "dropped_true": 200}
    assert "left out 201, of which 200 were true; raise --max-detections" in str(capped)
    assert (raised.map, raised.warnings, score(sample, found, "voc12").map) == (1, [], 1)
    assert "at most 301" in raised.heading


@pytest.mark.parametrize("option", [{"max_detections": 0}, {"max_detections": 2.5}, {"threshold": float("nan")}])
def test_senseless_options_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        score(sample_of(TEN_BOXES), detections_of([], []), **option)


def test_what_a_user_gets_at_the_threshold():
    classes = ("cat", "dog", "fox", "unseen")
    sample = sample_of(TEN_BOXES[:5], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1])
    # A cat and its duplicate; a cat taken for a dog; a dog; a difficult dog; a stray fox; a cat under the threshold.
    boxes = [TEN_BOXES[n] for n in (0, 0, 1, 3, 4, 9, 2)]
    found = detections_of(boxes, [9, 8, 7, 6, 5, 4, 3], [0, 0, 1, 1, 1, 2, 0], classes)
    report = score(sample, found, classes=classes, threshold=4)
    assert report.confusion.classes == classes[:3]
    assert report.confusion.matrix.tolist() == [[1, 1, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 0]]
    assert report.precision == {"cat": 0.5, "dog": 0.5, "fox": 0}
    assert report.recall == {"cat": 1 / 3, "dog": 1, "fox": None}
    assert [report.by_image[0][name] for name in ("objects", "found", "missed", "false")] == [4, 2, 2, 3]
    assert report.confusion.commonest() == [{"object": "cat", "taken for": "dog", "times": 1}]
    lines = [line.split() for line in str(report).splitlines()]
    assert ["1", "cat", "1", "1", ".", "1"] in lines
    assert ["dog", "0.500", "1", "1", "1", "0.500", "1.000"] in lines
    assert score(sample, found, classes=classes, threshold=10).precision == {"cat": None, "dog": None}


@pytest.mark.parametrize("seed", range(5))
def test_precision_and_recall_are_the_curves_at_the_threshold(seed):
    dataset, found = cluttered(seed)
    report = score_detections(dataset, found, threshold=4)
    for name, curve in curves(dataset, found).items():
        last = (curve.scores >= 4).sum() - 1
        assert (report.precision[name], report.recall[name]) == (curve.precision[last], curve.recall[last])
    assert sum(row["found"] for row in report.by_image) == report.confusion.matrix.trace()


def test_many_classes_print_their_commonest_confusions():
    classes, boxes = tuple(f"c{n}" for n in range(30)), [[20 * n, 0, 20 * n + 10, 10] for n in range(30)]
    report = score(sample_of(boxes, range(30)), detections_of(boxes[:1], [1], [7], classes), classes=classes)
    assert ["c0", "c7", "1"] in [line.split() for line in str(report).splitlines()]
