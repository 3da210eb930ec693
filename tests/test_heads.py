import numpy as np
import pytest
from helpers import relative_error, sample_of
from sklearn.svm import LinearSVC

from rcnn_jax.heads import Linear, feature_scale, fit_ridge, fit_svms, svm_objective
from rcnn_jax.specification import SvmSpec
from rcnn_jax.training.mining import Miner, negatives_for


def clustered(count, width=64, classes=3):
    """Like fc7: non-negative, of mean norm 20, and mostly background (label -1)."""
    generator = np.random.default_rng(0)
    labels = np.where(generator.random(count) < 0.1, generator.integers(classes, size=count), -1)
    features = np.maximum(
        generator.normal(size=(count, width)) + 0.6 * generator.normal(size=(classes + 1, width))[labels], 0
    )
    return (features * feature_scale(features)).astype(np.float32), labels[:, None] == np.arange(classes)


@pytest.mark.parametrize("c", [0.001, 0.1])
def test_svm_objective_is_within_half_a_percent_of_liblinears(c):
    features, positive = clustered(3000)
    used = np.random.default_rng(1).random(positive.shape) < 0.9
    costs = (c * np.where(positive, 2, -1) * used).astype(np.float32)
    oracle = LinearSVC(
        loss="hinge", C=c, intercept_scaling=10, class_weight={1: 2}, tol=1e-3, max_iter=10**6, random_state=0
    )
    fits = [
        (oracle.fit(features[rows], y[rows]).coef_[0], oracle.intercept_[0])
        for y, rows in zip(positive.T * 1, used.T, strict=True)
    ]
    best = svm_objective(Linear(*map(np.array, zip(*fits, strict=True))), features, costs)
    np.testing.assert_allclose(svm_objective(fit_svms(features, costs), features, costs), best, rtol=0.005)


def test_svms_converge_from_zero_on_a_few_objects_with_a_large_c(caplog):
    """A small data set's first round of mining: the first step is a tiny part of the gradient."""
    features, positive = clustered(3000, classes=12)
    positive[200:] = False
    fit_svms(features, (0.5 * np.where(positive, 2, -1)).astype(np.float32))
    assert "had not converged" not in caplog.text


def test_the_objective_by_hand():
    svm = Linear(np.float32([[3, 4]]), np.float32([-10]))
    assert svm_objective(svm, np.float32([[1, 1], [4, 0], [9, 9]]), np.float32([[2], [-1], [0]])) == [
        12.5 + 0.5 + 8 + 3
    ]


def mined(features, positive, settings):
    objects = positive.any(axis=1)
    start = Linear(np.zeros((3, 64), np.float32), np.zeros(3, np.float32))
    miner = Miner(
        settings, [features[objects]], [np.where(positive[objects], 1, -1).astype(np.int8)], start, np.zeros(3, int)
    )
    for image in np.array_split(features[~objects], 30):
        miner.offer(image, np.ones((len(image), 3), bool))
    miner.retrain()
    return miner


def test_mining_nears_the_objective_of_all_the_data_with_a_part_of_it():
    features, positive = clustered(30_000)
    costs = (0.01 * np.where(positive, 2, -1)).astype(np.float32)
    miner = mined(features, positive, SvmSpec(c=0.01))
    best = svm_objective(fit_svms(features, costs), features, costs)
    np.testing.assert_allclose(svm_objective(miner.svms, features, costs), best, rtol=0.02)
    assert len(miner.rounds) > 1
    assert miner.rounds[-1].kept < len(features) / 4


def test_mining_keeps_no_more_than_its_limit():
    assert max(one.kept for one in mined(*clustered(3000), SvmSpec(c=0.001, max_negatives=100)).rounds) == 100


def test_negatives_overlap_the_class_by_less_than_the_threshold_and_lie_outside_its_crowds():
    sample = sample_of([[0, 0, 100, 100]], crowds=np.float32([[500, 0, 900, 900]]), crowd_labels=np.int32([1]))
    boxes = np.float32([[0, 0, 100, 29], [0, 0, 100, 31], [600, 9, 620, 20]])
    assert negatives_for(boxes, sample, 2, 0.3).tolist() == [[True, True], [False, True], [True, False]]
    assert negatives_for(boxes, sample, 2, 0)[:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize(("rows", "width"), [(900, 40), (100, 700)], ids=["primal", "dual"])
def test_ridge_equals_a_float64_solve(rows, width):
    features, targets = clustered(rows, width)[0], np.random.default_rng(0).normal(0.3, 1, (rows, 4)).astype(np.float32)
    x, mean = np.column_stack([features, np.ones(rows)]), targets.mean(axis=0)
    expected = np.linalg.solve(x.T @ x + 1000 * np.eye(width + 1), x.T @ (targets - mean))
    weight, bias = fit_ridge(features, targets, 1000)
    assert relative_error(weight, expected[:-1].T) < 1e-4
    np.testing.assert_allclose(bias, expected[-1] + mean, atol=1e-5)
