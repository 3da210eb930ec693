"""Intervals, comparisons, and the studies' verdicts."""

import csv
import importlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_FLAGS, detections_of, rcnn, rcnn_json, sample_of
from scipy import stats

from rcnn_jax import Dataset, InputError, compare, load_dataset
from rcnn_jax.evaluation.intervals import Estimate, image_weights
from rcnn_jax.evaluation.precision import Judged, objects_by_class, rankings
from rcnn_jax.evaluation.protocols import PROTOCOLS
from rcnn_jax.evaluation.recall import ProposalQuality
from rcnn_jax.evaluation.report import score_detections
from rcnn_jax.studies.proposal_ablation import ablate_proposals
from rcnn_jax.studies.verdicts import study_rows
from rcnn_jax.tables import markdown

BOX = [0, 0, 10, 10]


@pytest.fixture(scope="module")
def simulation():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
        return importlib.import_module("intervals")


@pytest.fixture(scope="module")
def small(simulation):
    """A data set, and a good and a poor detector's output."""
    dataset, (good, poor) = simulation.world(60, 3, skills=(2.0, 0.0))
    return dataset, good, poor


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_weighted_draw_scores_as_the_repeated_images_do(small, protocol):
    (dataset, found, _), rules = small, PROTOCOLS[protocol]
    judged = [Judged.of(some, rules.outcomes(some, sample)) for some, sample in zip(found, dataset, strict=True)]
    weights = image_weights(dataset)
    redrawn = rules.score(rankings(dataset, judged), weights).redrawn
    for draw in range(4):
        chosen = np.repeat(np.arange(len(dataset)), weights[:, draw])
        assert len(chosen) == len(dataset) > len(set(chosen))
        repeated = replace(dataset, samples=tuple(dataset[n] for n in chosen))
        expected = score_detections(repeated, [found[n] for n in chosen], protocol).ap_by_iou
        np.testing.assert_allclose(redrawn[..., draw], list(expected.values()), atol=1e-12)


def test_about_95_in_100_intervals_hold_the_truth(simulation):
    _, *shares = simulation.coverage(simulation.world(2000, 3), images=30, protocol="voc12", trials=100)
    for share in shares:
        assert 0.88 <= share < 1  # three standard errors under 0.95; and not so wide as never to miss


def test_the_error_of_a_mean_is_the_textbooks():
    overlaps = np.random.default_rng(0).uniform(0.2, 0.9, 25)
    dataset = Dataset(("thing",), tuple(replace(sample_of([BOX]), id=n) for n in range(25)))
    quality = ProposalQuality(overlaps, np.zeros(25, int), 1)
    estimate = quality.mabo_estimate(objects_by_class(dataset), image_weights(dataset))
    assert estimate.value == pytest.approx(quality.mabo)
    assert estimate.score_interval() == pytest.approx(stats.ttest_1samp(overlaps, 0).confidence_interval(), abs=0.01)


def test_a_rare_class_does_not_shake_the_mean_by_being_absent():
    samples = [replace(sample_of([BOX], [int(n < 2)]), id=n) for n in range(40)]
    found = [detections_of([BOX], [1], [0], ("common", "rare"))[: int(n >= 2)] for n in range(40)]
    report = score_detections(Dataset(("common", "rare"), tuple(samples)), found)
    assert (report.map, report.estimate.margin) == (0.5, 0)


@pytest.mark.parametrize(("images", "hits"), [(10, 1), (10, 0), (200, 1)])
def test_a_score_of_0_or_1_has_the_exact_binomial_interval(images, hits):
    dataset = Dataset(("thing",), (sample_of([BOX]),) * images)
    report = score_detections(dataset, [detections_of([BOX][:hits], [1][:hits])] * images, "coco")
    assert report.interval == pytest.approx(tuple(stats.binomtest(hits * images, images).proportion_ci()))


def test_one_image_tells_nothing():
    report = score_detections(Dataset(("thing",), (sample_of([BOX, [20, 0, 30, 10]]),)), [detections_of([BOX], [1])])
    assert (report.interval, compare(report, report).interval) == ((0, 1), (-1, 1))


def test_a_comparison_is_paired_whatever_the_order_of_the_images(small):
    dataset, good, poor = small
    report, other = score_detections(dataset, good), score_detections(dataset, poor)
    backwards = score_detections(replace(dataset, samples=dataset.samples[::-1]), good[::-1])
    assert (compare(report, backwards).interval, compare(report, backwards).verdict) == ((0, 0), "noise")
    difference = compare(report, other)
    assert difference.map == pytest.approx(report.map - other.map) == np.mean(list(difference.ap.values()))
    assert 0 < difference.interval[0] < difference.map < difference.interval[1]
    assert compare(other, report).interval == pytest.approx([-end for end in difference.interval[::-1]])
    assert "B is better than A." in str(compare(other, report))


def test_seeds_that_disagree_make_a_difference_noise(small):
    dataset, good, poor = small
    high, low = score_detections(dataset, good), score_detections(dataset, poor)
    assert compare([high] * 3, [low] * 3).interval == pytest.approx(compare(high, low).interval)
    assert compare([high, high, low], [low] * 3).verdict == "noise"


def test_unlike_reports_are_not_compared(small):
    dataset, good, _ = small
    report = score_detections(dataset, good)
    for other, cause in [
        (score_detections(dataset, good, "voc12"), "scored differently"),
        (score_detections(dataset, good, max_detections=5), "scored differently"),
        (score_detections(replace(dataset, samples=dataset.samples[1:]), good[1:]), "differ in 0"),
        (score_detections(replace(dataset, classes=("x", *dataset.classes[1:])), good), "class 0"),
        ([report, report], "each seed"),
        ("voc", "rcnn.evaluate"),
    ]:
        with pytest.raises(InputError, match=cause):
            compare(report, other)


def test_a_studys_margin_over_seeds_is_the_paired_t_tests():
    runs = np.array([[0.50, 0.55, 0.60], [0.61, 0.64, 0.70], [0.52, 0.50, 0.61], [0.3, 0.36, 0.4]])
    rows = study_rows("study", "abcd", "mAP", [Estimate(one, np.zeros(9), 50) for one in runs], baseline=0)
    assert [row["verdict"] for row in rows] == ["baseline", "better", "noise", "worse"]
    assert (rows[0]["mAP"], rows[0]["spread"]) == pytest.approx((0.55, 0.05))
    assert rows[1]["difference"] + rows[1]["margin"] == pytest.approx(
        stats.ttest_rel(runs[1], runs[0]).confidence_interval().high
    )
    assert "|     -0.197 |" in markdown(rows)


def test_the_compare_command_takes_models_and_result_files(scenes, tiny_model, tmp_path, capsys):
    flags = "--model", tiny_model, "--split", "test", "--keep-all", "--out", tmp_path, "--formats", "coco"
    assert rcnn("detect", scenes, *flags) == 0
    results, empty = tmp_path / "coco_results.json", tmp_path / "empty.json"
    same = rcnn_json(capsys, "compare", scenes, "--models", tiny_model, results)
    assert (same["map"], same["interval"], same["verdict"]) == (0, [0, 0], "noise")
    alone = rcnn_json(capsys, "evaluate", scenes, "--model", tiny_model)
    assert same["models"][0] == {"name": str(tiny_model)} | alone
    exported = rcnn_json(capsys, "evaluate", scenes, "--detections", results, "--threshold", alone["threshold"])
    assert exported == alone
    empty.write_text(json.dumps([]))
    assert rcnn_json(capsys, "compare", scenes, "--models", empty, results)["map"] == -alone["map"] < 0
    for missing in ("absent.json", "absent"):
        assert rcnn("compare", scenes, "--models", results, tmp_path / missing) == 1
        assert missing in capsys.readouterr().err.splitlines()[-1]


def test_ablate_gives_the_mean_and_spread_of_its_seeds(scenes, tmp_path, capsys):
    command = "ablate", scenes, *TINY_FLAGS, "--svm.no-enabled", "--out", tmp_path, "--studies", "regression"
    singles = [rcnn_json(capsys, *command, "--seed", seed)["detector"] for seed in (0, 1)]
    assert "With one seed" in (tmp_path / "detector.md").read_text()
    both = rcnn_json(capsys, *command, "--seeds", 2)["detector"]
    for row, *runs in zip(both, *singles, strict=True):
        maps = [run["mAP"] for run in runs]
        assert (row["mAP"], row["spread"]) == pytest.approx((np.mean(maps), np.std(maps, ddof=1)))
        assert row["low"] < row["mAP"] < row["high"]
        assert row["spread"] > 0
    with (tmp_path / "detector.csv").open() as file:
        assert [row["verdict"] for row in csv.DictReader(file)] == ["baseline", both[1]["verdict"]]
    assert rcnn(*command, "--seeds", 0) == 1


def test_proposal_variants_are_set_against_the_unchanged_strategy(scenes):
    dataset = load_dataset(scenes, "test")
    rows = ablate_proposals(replace(dataset, samples=dataset.samples[:3]), seeds=2)
    baselines = {row["study"]: row for row in rows if row["verdict"] == "baseline"}
    assert [row["variant"] for row in baselines.values()] == ["CTSF", "RGB", "50", "single"]
    for row in rows:
        assert (row["difference"] or 0) == pytest.approx(row["MABO"] - baselines[row["study"]]["MABO"])
