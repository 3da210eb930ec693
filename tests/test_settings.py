from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from rcnn_jax import PAPER, QUICK, InputError
from rcnn_jax.proposals.presets import PRESETS, preset_of, spelt_out
from rcnn_jax.recipe import ProposalSettings, SvmSettings


def leaves(document, prefix=""):
    for name, value in document.items():
        yield from leaves(value, f"{name}.") if isinstance(value, dict) else [prefix + name]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), {"a": 1}, [[None]], object()])
def test_no_setting_takes_nonsense(value):
    for name in leaves(asdict(QUICK)):
        with pytest.raises(InputError, match=f"{name.removeprefix('finetune.')} must be"):
            QUICK.updated({name: value})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"regions.method": "wrap"}, "regions.method must be one of shared, warp; got 'wrap'"),
        ({"network": "resnet81"}, "network must be one of .*resnet18"),
        ({"proposals.preset": "quick"}, "proposals.preset must be .*best.*'HSV 100 CTSF'"),
        ({"proposals.preset": ["HSV 0 C"]}, "proposals.preset must be"),
        ({"finetune.steps": 2.5}, "steps must be a whole number from 0, or None; got 2.5"),
        ({"sampling.mirror": "no"}, "sampling.mirror must be true or false"),
        ({"head.width": True}, "head.width must be a whole number"),
        ({"finetune.layer_rates": [("fc6", -1)]}, "layer_rates must be pairs"),
        ({"svm": 5}, "svm must be a group of settings"),
        ({"svm.c.x": 5}, "no setting named svm.c.x"),
        ({"sampling.foreground_share": 0.8}, "near_share must be at most 1 - foreground_share"),
    ],
)
def test_a_mistake_names_the_setting(changes, message):
    with pytest.raises(InputError, match=message):
        QUICK.updated(changes)


def test_settings_are_checked_when_made_directly():
    with pytest.raises(InputError, match=r"svm\.c must be a finite number"):
        SvmSettings(c="1")


def test_changes_to_one_group_count_together():
    shares = {"sampling.foreground_share": 0.8, "sampling.near_share": 0.2}
    assert PAPER.updated(asdict(QUICK.updated(shares))) == QUICK.updated(shares)


def test_numpys_numbers_paths_and_lists_become_plain_values():
    recipe = QUICK.updated(
        {"seed": np.int64(3), "weights": Path("a"), "finetune.layer_rates": [["fc6", np.float32(2)]]}
    )
    assert repr((recipe.seed, recipe.weights, recipe.finetune.layer_rates)) == "(3, 'a', (('fc6', 2.0),))"


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_spelt_out_is_the_same_preset(name):
    assert preset_of(spelt_out(ProposalSettings(name))) == PRESETS[name]


def test_a_models_recipe_can_be_opened_again(tiny_detector):
    assert tiny_detector.recipe.updated({"finetune.steps": None}).finetune.steps is None
