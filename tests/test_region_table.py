"""The paper's batches from the table are the paper's regions, warped as detection warps them."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import blobs, random_boxes
from scipy.stats import chisquare

import rcnn_jax as rcnn
from rcnn_jax.boxes import mirror
from rcnn_jax.model import warping_model
from rcnn_jax.regions.canvas import Canvas
from rcnn_jax.training import corpus
from rcnn_jax.training.region_table import RegionTable, region_examples
from rcnn_jax.training.sampling import label_regions, targets_of
from rcnn_kernels.warping import warp_windows


@pytest.fixture(scope="module")
def view(scenes):
    """Six scenes with unequal numbers of proposals, on a canvas that shrinks them."""
    dataset, network = rcnn.load_dataset(scenes, "test"), rcnn.load_network("alexnet-narrow", None)
    given = {str(one.id): random_boxes(np.random.default_rng(n), 10 + 40 * n, 160) for n, one in enumerate(dataset)}
    model = warping_model(network, context=4)
    model = replace(model, roi=replace(model.roi, canvas=Canvas(120)))
    return corpus.CorpusView(corpus.Corpus.open(dataset, model.proposer, rcnn.Cache(), given), model, network.weights)


@pytest.fixture(scope="module")
def table(view):
    return RegionTable(view, view.prepared.model.roi, rcnn.PAPER.sampling, 0)


@pytest.mark.parametrize("crop", ["stretch", "square-blank"])
@pytest.mark.parametrize("shape", [(200, 150), (1, 9)])
def test_the_kernel_equals_the_readable_warp(view, crop, shape):
    warp, image = replace(view.prepared.model.roi, crop=crop, canvas=Canvas(999)), blobs(0, *shape)
    windows = warp.windows(random_boxes(np.random.default_rng(0), 20, 1.3 * max(shape) + 9) - 5, shape)
    crops, colours = np.empty((20, 48, 48, 3), "f"), np.float32([warp.normalise.mean, warp.normalise.deviation])
    warp_windows(image.ravel(), np.array([[0, *shape]] * 20), windows, np.zeros(20, bool), *colours, crops)
    np.testing.assert_allclose(crops, jax.jit(warp)(np.float32(image), windows), atol=1e-3)


def test_a_block_shows_its_regions_with_their_targets(view, table):
    (regions, mirrored), (crops, targets), warp = table.drawn(5), table.block(5), table.warp
    assert ((targets.overlaps >= 0.5).sum(), (targets.overlaps[:24] >= 0.5).sum()) == (32, 6)
    for row in range(0, 128, 5):
        sample = view.corpus.dataset[image := int(regions["image"][row])]
        boxes = np.concatenate([sample.boxes, view.corpus.proposals(image)])
        box = boxes[(warp.windows(boxes, sample.shape) == regions["window"][row]).all(axis=(1, 2))][:1]
        if mirrored[row]:
            box, sample = mirror(box, 160), replace(sample, boxes=mirror(sample.boxes, 160))
        np.testing.assert_allclose(crops[row], view.reader(image, mirrored[row])(box)[0], atol=2e-2)
        for found, expected in zip(targets, targets_of(box, sample), strict=True):
            np.testing.assert_allclose(found[row], expected[0], atol=1e-4)


def test_every_region_of_a_kind_is_equally_likely_and_half_are_mirrored(view, table):
    regions, mirrored = map(np.concatenate, zip(*map(table.drawn, range(300)), strict=True))
    boxes = [np.concatenate([sample.boxes, view.corpus.proposals(n)]) for n, sample in enumerate(view.corpus.dataset)]
    kinds = [label_regions(*pair, 0.5)[1] for pair in zip(boxes, view.corpus.dataset, strict=True)]
    for kind, drawn in ((0, regions[regions["overlap"] >= 0.5]), (2, regions[regions["overlap"] < 0.5])):
        _, counts = np.unique(drawn["window"], axis=0, return_counts=True)
        assert len(counts) == sum(len(some[kind]) for some in kinds)
        assert chisquare(counts).pvalue > 0.001
    assert mirrored.mean() == pytest.approx(0.5, abs=0.01)


def test_each_image_is_decoded_once_and_a_resumed_run_sees_the_same(view, table, monkeypatch):
    decoded = []
    monkeypatch.setattr(corpus, "load_image", lambda path: decoded.append(path) or rcnn.load_image(path))
    resumed = region_examples(view, rcnn.PAPER.sampling, 0)
    np.testing.assert_equal([resumed.block(n) for n in (9, 3)], [table.block(n) for n in (3, 9)][::-1])
    assert len(decoded) == len(set(decoded)) == 6
