import json

import numpy as np
import pytest
from helpers import detections_of, rcnn, rcnn_json, sample_of

from rcnn_jax import Dataset, InputError
from rcnn_jax.evaluation.precision import area_ap, curves, eleven_point_ap
from rcnn_jax.evaluation.recall import proposal_quality
from rcnn_jax.evaluation.report import score_detections
from rcnn_jax.evaluation.thresholds import best_threshold, tempered_threshold

TEN_BOXES = [[20 * n, 0, 20 * n + 10, 10] for n in range(10)]


def score(sample, detections, protocol="voc07", classes=("thing",)):
    return score_detections(Dataset(classes, (sample,)), [detections], protocol)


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
