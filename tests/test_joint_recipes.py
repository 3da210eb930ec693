"""Fast and Faster R-CNN as wholes, on coloured squares and a trunk of one layer."""

import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import rcnn as command
from helpers import rcnn_json
from squares import LIGHT, SMALL, squares, write_squares

import rcnn_jax as rcnn
from rcnn_jax.boxes import areas
from rcnn_jax.proposals.files import read_proposals
from rcnn_jax.recipe import FAST, FASTER
from rcnn_jax.studies.ablation import variants
from rcnn_jax.training.resolve import resolve
from rcnn_kernels.overlap import iou


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("unseen"), [3] * 6, seed=100)


def test_faster_rcnn_learns_its_proposals_and_the_classes(faster, unseen):
    assert rcnn.evaluate(faster, unseen).map > 0.9
    proposals = faster.propose(unseen[0].path).boxes
    assert len(proposals) == faster.recipe.rpn.top and (areas(proposals) > 0).all()


def test_the_refiner_tightens_the_proposals(faster, unseen):
    def best_overlaps(detector):
        return np.hstack([iou(one.boxes, detector.propose(one.path).boxes[:3]).max(axis=1) for one in unseen])

    assert (
        best_overlaps(faster).mean()
        > best_overlaps(replace(faster, recipe=faster.recipe.updated({"rpn.refiner": 0}))).mean()
    )


def test_layers_that_serve_only_training_are_not_kept(faster):
    assert faster.recipe.neck.cell_weight and faster.weights.keys() == faster.model.weight_shapes(2).keys()


@pytest.mark.parametrize(("copies", "optimiser", "stretch"), [(1, "adamw", 1.5), (8, "adamw", 1), (40, "muon", 1)])
def test_the_defaults_suit_the_number_of_boxes(few_squares, copies, optimiser, stretch):
    spec = resolve(FASTER, replace(few_squares, samples=few_squares.samples * copies), LIGHT)
    assert (spec.finetune.optimiser, spec.sampling.stretch, spec.neck.cell_weight > 0) == (
        optimiser,
        stretch,
        stretch > 1,
    )


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        (
            FAST,
            {
                "regression.shared": False,
                "proposals.preset": "single",
                "sampling.mirror": True,
                "finetune.optimiser": "muon",
            },
        ),
        (FASTER, {"rpn": {"form": "anchors", "refiner": 0}, "trunk": "tuned", "svm.enabled": True}),
    ],
    ids=["fast, by Muon, a regression for each class", "the paper's anchors, a tuned trunk and SVMs"],
)
def test_the_other_forms_learn_too(recipe, changes, few_squares, unseen):
    detector = rcnn.train(few_squares, recipe.updated(SMALL).updated(changes), network=LIGHT)
    assert rcnn.evaluate(detector, unseen).map > 0.8
    is_moved = not np.allclose(detector.weights["cells.weight"], LIGHT.weights["cells.weight"], atol=1e-4)
    assert is_moved == ("trunk" in changes)
    assert detector.recipe.sampling.scales == ((0.7, 1, 1.3) if is_moved else (1,))


@pytest.mark.parametrize("shape", [(96, 96), (70, 110)])
def test_one_compiled_function_gives_what_the_stages_do(faster, shape):
    image, *_ = squares(7, 3, shape)
    whole, staged = faster(image, 0.05), faster.detections(faster.score(image), 0.05)
    boxes, scores = jax.device_get(jax.jit(faster.locate)(faster.weights, image.astype("f")))
    assert boxes.shape == (2, faster.recipe.rpn.top, 4) and len(whole) >= 2
    order = np.argsort(-scores[scores >= 0.05])
    for found_boxes, found_scores in [
        (staged.boxes, staged.scores),
        (boxes[scores >= 0.05][order], np.sort(scores[scores >= 0.05])[::-1]),
    ]:
        np.testing.assert_allclose(found_boxes, whole.boxes, atol=0.02)
        np.testing.assert_allclose(found_scores, whole.scores, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 150)])
def test_a_sliver_of_an_image_gives_finite_boxes_inside_it(faster, shape):
    found = faster(np.zeros((*shape, 3), np.uint8), None)
    assert len(found) and np.isfinite(found.scores).all()
    assert (found.boxes >= 0).all() and (found.boxes <= np.tile(shape[::-1], 2) + 1e-3).all()


def test_three_hundred_objects_come_back_and_a_cap_says_when_it_bites(faster, caplog):
    image, boxes, _ = squares(0, 300, (576, 576), classes=1)
    wide = faster.recipe.updated({"regions.image_side": 576, "tiles.enabled": False})
    enough = replace(faster, recipe=wide.updated({"rpn.top": 1200, "detection.per_class": 1200}))
    found = enough(image, 0.2)
    assert len(boxes) == 300 and (iou(boxes, found.boxes).max(axis=1) >= 0.5).all() and not caplog.text
    assert len(replace(faster, recipe=wide)(image)) <= faster.recipe.rpn.top
    assert "rpn.top" in caplog.text


def test_an_accelerators_one_program_finds_what_a_cpus_two_do(faster, monkeypatch):
    image, *_ = squares(7, 3)
    expected = faster(image)
    monkeypatch.setattr("rcnn_jax.detector.finding.on_cpu", lambda: False)
    found = replace(faster)(image)
    assert len(found) == 3
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)


def test_the_caps_suit_a_crowd(tmp_path):
    spec = resolve(FASTER, write_squares(tmp_path, [300], (576, 576), classes=1), LIGHT)
    assert min(spec.rpn.top, spec.detection.per_class) >= 1200


def test_the_commands_take_learned_proposals(faster, unseen, tmp_path, capsys):
    faster.save(tmp_path / "model")
    model = "--model", tmp_path / "model", "--code", "squares"
    assert rcnn_json(capsys, "propose", unseen[0].path, "--out", tmp_path / "p.npz", "--top", 5, *model)["images"] == 1
    (written,) = read_proposals(tmp_path / "p.npz").values()
    np.testing.assert_allclose(written, faster.propose(unseen[0].path).boxes[:5], atol=1e-3)
    assert command("detect", unseen[0].path, *model) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"regions.method": "warp", "regions.input_side": 64}, "whole image"),
        ({"sampling.per_image": None}, "per_image"),
        ({"proposals.function": len}, "fast-rcnn"),
        ({"loss.box_weight": 0}, "box_weight"),
        ({"finetune.steps": 0, "svm.enabled": True}, "finetune.steps"),
    ],
)
def test_settings_that_cannot_learn_are_refused(few_squares, changes, message):
    with pytest.raises(rcnn.InputError, match=message):
        rcnn.train(few_squares, FASTER.updated(changes), network=LIGHT)


def test_other_anchors_are_trained_anew(faster, few_squares, monkeypatch):
    def key_for(sizes):
        with pytest.raises(SystemExit) as stop:
            rcnn.train(few_squares, faster.recipe.updated({"rpn.sizes": sizes}), network=LIGHT)
        return stop.value.code

    monkeypatch.setattr("rcnn_jax.training.finetune.fetch_together", lambda cache, stage, key, compute: sys.exit(key))
    assert key_for([16]) == key_for([16]) != key_for([32])


@pytest.mark.parametrize("study", ["layers", "classifier", "base", "negatives"])
def test_a_studys_variants_can_learn_and_have_svms_where_they_say_so(study, few_squares):
    for variant in variants(study, FASTER):
        spec = resolve(FASTER.updated(variant.changes), few_squares, LIGHT)
        assert spec.svm.enabled == (study != "base" and variant.name != "softmax")
