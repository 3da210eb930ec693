import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs

import rcnn_jax as rcnn
from rcnn_jax.cli import main
from rcnn_jax.detector import ScoredRegions, decide, saving
from rcnn_jax.pictures import sample_photograph
from rcnn_jax.specification import DetectionSpec
from rcnn_kernels.overlap import iou

FIXTURES = Path(__file__).parent / "fixtures"


def test_decisions_by_hand():
    boxes, deltas = (
        np.float32([[0, 0, 10, 10], [2, 0, 12, 10], [50, 0, 60, 10], [80, 0, 90, 10]]),
        np.zeros((4, 1, 4), np.float32),
    )
    deltas[2, 0] = 4.5, 0, 0, 0
    scored = ScoredRegions((10, 100), boxes, np.float32([[1], [1], [3], [0]]), deltas)
    plain, voted = (
        decide(scored, DetectionSpec(per_class=3, nms_iou=0.3, voting_iou=v, threshold=0)).detections(("x",))
        for v in (None, 0.5)
    )
    assert (plain.boxes.tolist(), plain.scores.tolist()) == ([[95, 0, 100, 10], [0, 0, 10, 10]], [3, 1])
    assert voted.boxes[1].tolist() == [1, 0, 11, 10]


def test_the_built_in_detector_finds_the_person_in_the_sample_photograph(voc_detector):
    image = rcnn.load_image(sample_photograph())
    found = voc_detector(image)
    assert found.names == ["person"]
    assert iou(found.boxes, np.float32([[0, 10, 512, 600]])) > 0.6
    everything = voc_detector(image, threshold=None)
    assert len(everything) > 20
    assert (np.diff(everything.scores) <= 0).all()
    assert sum(path.stat().st_size for path in saving.BUILT_IN["voc"].iterdir()) <= 10_000_000


def test_the_built_in_detector_on_unseen_photographs(voc_detector, data):
    dataset = rcnn.load_dataset(data / "VOC2007", "val")
    report = rcnn.evaluate(voc_detector, replace(dataset, samples=dataset.samples[:50]))
    assert (report.map > 0.7, report.trained_on) == (True, 0)


@pytest.mark.parametrize("method", ["warp", "shared"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (107, 342), (40, 5000)])
def test_any_image_goes_through_every_stage(request, shape, method):
    detector = request.getfixturevalue("tiny_detector" if method == "warp" else "voc_detector")
    found = detector(np.full((*shape, 3), 90, np.uint8), threshold=None)
    assert len(found) == len(detector.classes)
    assert np.isfinite(found.scores).all()
    assert ((found.boxes >= 0) & (found.boxes <= [shape[1], shape[0]] * 2)).all()


def test_no_proposals_give_no_detections(tiny_detector):
    assert len(tiny_detector(blobs(0), None, boxes=[])) == 0


def test_a_saved_model_loads_exactly(tiny_detector, tiny_model):
    assert rcnn.Detector.load(tiny_model).fingerprint == tiny_detector.fingerprint


@pytest.mark.parametrize("name", ["model-format-1", "model-format-1-shared"])
def test_a_model_of_format_1_gives_its_detections_and_does_so_when_saved_again(name, tmp_path):
    folder, scene = FIXTURES / name, FIXTURES / "model-format-1" / "scene.png"
    expected = json.loads((folder / "expected.json").read_text())
    rcnn.Detector.load(folder).save(tmp_path)
    for model in (folder, tmp_path):
        found = rcnn.Detector.load(model)(scene, None, expected["proposals"])[:5]
        assert found.names == expected["names"]
        found = np.column_stack([found.scores, found.boxes])
        np.testing.assert_allclose(found, expected["scores_and_boxes"], atol=1e-2)


def test_a_model_is_saved_with_its_search_spelt_out_and_needs_every_setting(tiny_model, tmp_path):
    path = shutil.copytree(tiny_model, tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    assert config["recipe"]["proposals"]["preset"][:2] == ["HSV 50 CTSF", "HSV 50 TSF"]
    del config["recipe"]["detection"]["nms_iou"]
    path.write_text(json.dumps(config))
    with pytest.raises(rcnn.InputError, match=r"detection\.nms_iou is missing"):
        rcnn.Detector.load(tmp_path / "model")


def test_a_model_whose_config_was_edited_loads_and_is_not_overwritten(tiny_detector, scenes, tmp_path, capsys):
    tiny_detector.save(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(merged(json.loads(path.read_text()), {"recipe": {"detection": {"threshold": 7}}})))
    assert main(["train", str(scenes), "--out", str(tmp_path)]) == 1
    assert "config.json: exists, and is not as rcnn wrote it" in capsys.readouterr().err
    assert rcnn.Detector.load(tmp_path).threshold == 7


def test_an_edit_to_published_weights_is_saved(tmp_path):
    detector = rcnn.Detector.load("voc")
    detector.network.weights["block3.norm1.bias"][5] = 0.123
    detector.save(tmp_path)
    assert rcnn.Detector.load(tmp_path).weights["block3.norm1.bias"][5] == np.float32(0.123)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10_000_000


def merged(document, change):
    if not isinstance(change, dict):
        return change
    return document | {name: merged(document.get(name), value) for name, value in change.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "upgrade rcnn-jax"),
        ({"classes": ["one"]}, "lists 1 classes"),
        ({"trained_sha256": "../../x"}, "not a hash"),
        ({"recipe": {"network": "os.system"}}, "unknown network"),
        ({"recipe": 5}, "the recipe must be a group of settings"),
        ({"classes": "abcdef"}, "classes must be a list of names"),
        ({"recipe": {"detection": {"threshold": float("nan")}}}, "config.json: detection.threshold must be a finite"),
        ({"recipe": {"detection": {"per_class": None}}}, "detection.per_class must be a whole number"),
        ({"recipe": {"detection": {"treshold": 1}}}, "no setting named detection.treshold"),
        ({"recipe": {"regions": {"method": "wrap"}}}, "regions.method must be one of shared, warp"),
        ({"recipe": {"svm": {"layer": "fc9"}}}, "no layer named 'fc9'"),
        ({"recipe": {"svm": {"layer": "pool5"}}}, "needs svms.weight of shape"),
    ],
)
def test_a_damaged_config_gets_a_clear_error(tiny_model, tmp_path, change, message):
    config = shutil.copytree(tiny_model, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(merged(json.loads(config.read_text()), change)))
    with pytest.raises(rcnn.InputError, match=message):
        rcnn.Detector.load(tmp_path / "model")


def test_damaged_weights_get_a_clear_error(tiny_model, tmp_path):
    (weights,) = shutil.copytree(tiny_model, tmp_path / "model").glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(rcnn.InputError, match=f"{weights.name}: damaged"):
        rcnn.Detector.load(tmp_path / "model")


@pytest.mark.parametrize("dies_at", [0, 1, 2])
def test_replacing_a_model_leaves_the_old_or_the_new(tiny_detector, tmp_path, monkeypatch, dies_at):
    tiny_detector.save(tmp_path)
    new, steps = replace(tiny_detector, weights=tiny_detector.weights | {"svms.bias": np.ones(6, np.float32)}), []

    def dying(path, target, replace=Path.replace):
        steps.append(target)
        if len(steps) > dies_at:
            raise KeyboardInterrupt
        replace(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    with suppress(KeyboardInterrupt):
        new.save(tmp_path)
    assert rcnn.Detector.load(tmp_path).fingerprint == (new if dies_at == 2 else tiny_detector).fingerprint
    assert dies_at < 2 or len(list(tmp_path.glob("[!.]*"))) == 2


def test_a_foreign_config_is_not_overwritten(tiny_detector, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(rcnn.InputError, match="not an rcnn model"):
        tiny_detector.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_evaluation_says_how_many_images_were_trained_on(tiny_detector, scenes):
    report = rcnn.evaluate(tiny_detector, rcnn.load_dataset(scenes))
    assert (report.images, report.trained_on) == (26, 20)
    assert "trained on 20" in str(report)
