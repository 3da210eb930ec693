import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rcnn_jax as rcnn
from rcnn_jax.evaluation.proposal_comparison import compare_proposals

STUDY = Path(__file__).parents[1] / "examples" / "similarity_term.py"


def test_the_interval_is_near_a_paired_t_tests(scenes):
    dataset = rcnn.load_dataset(scenes, "train")
    one_object = {"boxes": np.float32([[0, 0, 100, 100]]), "labels": np.int32([0]), "difficult": np.array([False])}
    dataset = replace(dataset, samples=tuple(replace(sample, **one_object) for sample in dataset))
    generator = np.random.default_rng(0)
    theirs = generator.uniform(0.2, 0.9, len(dataset))
    ours = theirs + generator.normal(0.02, 0.01, len(dataset))
    boxes = ([np.float32([[0, 0, 100, 100 * overlap]]) for overlap in side] for side in (ours, theirs))
    difference = compare_proposals(dataset, *boxes)
    assert difference.mabo == pytest.approx(np.mean(ours - theirs), abs=1e-6)
    assert difference.interval == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()), abs=5e-4)
    assert difference.verdict == "better"


@pytest.mark.example
@pytest.mark.parametrize("weight", [0, 1])
def test_the_study_finds_a_difference_only_if_the_term_has_weight(weight, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [STUDY.name, "--images", "8", "--weight", str(weight)])
    runpy.run_path(str(STUDY), run_name="__main__")
    mabo, low, high = map(float, re.findall(r"[+-]\d\.\d+", capsys.readouterr().out))
    assert low < mabo < high if weight else low == mabo == high == 0
