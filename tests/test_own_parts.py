"""A user's own loss, optimiser, sampler, proposer, strategies and NMS: used, cached, saved and loaded by name."""

import json
import runpy
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import optax
import own_parts
import pytest
from helpers import rcnn as command
from helpers import rcnn_json
from own_parts import LIGHT, balance, doubled_loss, grid, lion, nearest_regions, reds, soft_nms

import rcnn_jax as rcnn
from rcnn_jax.cli.parsing import parse
from rcnn_jax.own_code import OwnCode
from rcnn_jax.recipe import LossSettings

BRIEF = rcnn.QUICK.updated(
    {
        "proposals.function": grid,
        "regions.image_side": 96,
        "head.width": 8,
        "sampling.per_image": 8,
        "finetune": {"steps": 2, "batch": 16},
        "svm.enabled": False,
        "regression.enabled": False,
        "detection.threshold": 0,
    }
)


@pytest.fixture(scope="module")
def train(few_squares):
    return lambda changes, **more: rcnn.train(few_squares, BRIEF.updated(changes), network=LIGHT, **more)


@pytest.fixture(scope="module")
def own(train):
    return train({"detection.nms": soft_nms, "finetune.optimiser": lion, "loss.function": doubled_loss})


def test_a_users_loss_is_what_is_minimised(train, tmp_path):
    def first_loss(function):
        train({"loss": {"function": function, "box_weight": 0}}, log_folder=tmp_path)
        return json.loads((tmp_path / "finetune.jsonl").read_text().splitlines()[0])["loss"]

    assert first_loss(doubled_loss) == pytest.approx(2 * first_loss(None))


def test_any_optax_transformation_is_an_optimiser(train):
    still, untrained = train({"finetune.optimiser": optax.set_to_zero()}), train({"finetune.rate": 0})
    np.testing.assert_array_equal(still.weights["fc6.weight"], untrained.weights["fc6.weight"])


def test_a_users_sampler_is_cached_until_its_code_changes(train):
    def retrains(sampler):
        cache = rcnn.Cache()
        train({"sampling.function": sampler}, cache=cache)
        return "fine-tuning" not in cache.reused()

    def farthest_regions(overlaps, count, generator):
        return np.resize(np.argsort(overlaps), count)

    farthest_regions.__qualname__, farthest_regions.__module__ = "nearest_regions", "own_parts"
    assert [retrains(one) for one in (nearest_regions, nearest_regions, farthest_regions)] == [True, False, True]


def test_a_users_proposer_and_nms_decide_what_is_found(own, few_squares):
    path = few_squares[0].path
    np.testing.assert_array_equal(own.propose(path).boxes, grid(None).clip(max=96))
    scored, found = own.score(path), own(path, None)
    order = np.argsort(-scored.scores[:, 0], kind="stable")
    expected = soft_nms(scored.boxes[order], scored.scores[order, 0])
    np.testing.assert_allclose(found.scores[found.labels == 0], np.sort(expected)[::-1], rtol=1e-5)


def test_loading_runs_only_the_code_that_is_named(own, few_squares, tmp_path, capsys):
    own.save(tmp_path)
    path = few_squares[0].path
    with pytest.raises(rcnn.InputError, match="needs your own grid, from own_parts"):
        rcnn.Detector.load(tmp_path, architecture=LIGHT.architecture)
    for code in (own_parts, "own_parts", own_parts.__file__, {"grid": grid, "soft_nms": soft_nms, "trunk": LIGHT}):
        np.testing.assert_array_equal(rcnn.Detector.load(tmp_path, code=code)(path).scores, own(path).scores)
    assert command("detect", path, "--model", tmp_path) == 1
    assert "--code" in capsys.readouterr().err
    assert rcnn_json(capsys, "detect", path, "--model", tmp_path, "--code", "own_parts")


def test_a_partial_is_never_taken_for_the_function_that_it_wraps(own, tmp_path):
    replace(own, recipe=own.recipe.updated({"detection.nms": partial(soft_nms)})).save(tmp_path)
    with pytest.raises(rcnn.InputError, match="<partial>"):
        rcnn.Detector.load(tmp_path, code=vars(own_parts) | {"partial": partial})


def test_a_recipe_holds_a_users_strategies(own, few_squares, tmp_path):
    strategies = [rcnn.Strategy("Lab", 50), rcnn.Strategy(reds, 20, "C", balance, weights=(1, 2))]
    recipe = own.recipe.updated({"proposals": {"function": None, "preset": strategies, "min_side": 4, "k_scale": 1}})
    replace(own, recipe=recipe.updated({"proposals.duplicate_iou": 1})).save(tmp_path)
    path = few_squares[0].path
    found = rcnn.Detector.load(tmp_path, code=own_parts).propose(path)
    np.testing.assert_array_equal(found.boxes, rcnn.propose(path, strategies, min_side=4).boxes)


def test_a_flag_names_a_users_function():
    assert parse(LossSettings, ["--function", "own_parts:doubled_loss"]).function == OwnCode.of(doubled_loss)
    with pytest.raises(rcnn.InputError, match="MODULE:NAME"):
        parse(LossSettings, ["--function", "own_parts:absent"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss.function": lambda logits, targets: logits.sum()}, "a loss for each region"),
        ({"sampling.function": lambda overlaps, count, generator: overlaps > 0}, "8 indices"),
        ({"detection": {"nms": lambda boxes, scores: np.arange(len(scores)), "threshold": None}}, "a new score"),
        ({"loss.function": 3}, "a function of your own"),
    ],
)
def test_a_part_that_breaks_its_contract_is_told_so(train, changes, message):
    with pytest.raises(rcnn.InputError, match=message):
        train(changes)


def run_study(name, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")


@pytest.mark.example
def test_the_study_of_the_focal_loss(scenes, capsys):
    run_study("focal_loss.py", scenes, "--splits", "train", "test", "--images", 5, "--steps", 30, "--seeds", 1)
    assert "95%" in capsys.readouterr().out


@pytest.mark.example
def test_the_study_of_the_gradient(tmp_path, capsys):
    run_study("saliency.py", "--out", tmp_path / "saliency.png")
    assert capsys.readouterr().out.startswith("person") and rcnn.load_image(tmp_path / "saliency.png").any()


def test_a_namesake_is_never_run_in_a_functions_or_a_files_place(own, tmp_path):
    own.save(tmp_path / "model")
    (tmp_path / "json.py").write_text("")
    (tmp_path / "namesakes.py").write_text("from own_parts import LIGHT, grid\ndef soft_nms(boxes, scores): ...")
    for name, message in [("json.py", "another module"), ("namesakes.py", "own soft_nms"), ("absent.py", "no such")]:
        with pytest.raises(rcnn.InputError, match=message):
            rcnn.Detector.load(tmp_path / "model", code=tmp_path / name)
    unnamed = {"detection.nms": partial(soft_nms), "proposals.function": partial(grid)}
    with pytest.raises(rcnn.InputError, match="both be saved"):
        replace(own, recipe=own.recipe.updated(unnamed))


def test_a_users_nms_is_spared_an_image_without_proposals(own, few_squares):
    assert not len(own(few_squares[0].path, boxes=[]))
