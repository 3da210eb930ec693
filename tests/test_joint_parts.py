"""The parts of Fast and Faster R-CNN, each against an outside statement or a value worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_boxes, sample_of
from onnx import helper
from onnx.reference import ReferenceEvaluator

from rcnn_jax.boxes import decode, encode
from rcnn_jax.images import crop
from rcnn_jax.model import overlaps
from rcnn_jax.model.rpn import Predictions, ProposalNetwork
from rcnn_jax.networks import forward
from rcnn_jax.networks.architecture import trace_shapes
from rcnn_jax.networks.initialise import initialise
from rcnn_jax.networks.neck import Zoom
from rcnn_jax.networks.shortcut import ShortcutEnd, ShortcutStart
from rcnn_jax.regions import Align
from rcnn_jax.regions.pooling import Frame
from rcnn_jax.specification import RpnSpec
from rcnn_jax.training.cell_loss import CellLoss
from rcnn_jax.training.objects import Objects
from rcnn_jax.training.rpn_losses import LOSSES, anchor_loss, label_anchors, label_cells, smooth_l1
from rcnn_jax.training.stretching import Stretch
from rcnn_jax.training.views import View, cut_to
from rcnn_kernels import overlap

FRAME = Frame(np.float32([80, 48]), np.float32([8, 8]), np.float32(0), np.float32([10, 6]))


def aligned(maps, boxes, grid, samples):
    frame = Frame(None, np.ones(2, "f"), 0, np.float32(maps.shape[1::-1]))
    pool = jax.jit(Align(None, grid, 1, (), samples))
    return np.asarray(pool(maps, frame.windows(boxes))).reshape(len(boxes), grid, grid, -1)


@pytest.mark.parametrize(("samples", "rows"), [(1, 7), (2, 7), (2, 120)], ids=["1", "2", "large maps"])
def test_roi_align_is_that_of_the_onnx_standard(samples, rows):
    generator = np.random.default_rng(0)
    maps, boxes = generator.normal(size=(rows, 9, 2)).astype("f"), random_boxes(generator, 12, 16) - 2
    options = {"output_height": 3, "output_width": 3, "sampling_ratio": samples}
    node = helper.make_node("RoiAlign", ["x", "boxes", "images"], ["y"], **options)
    inputs = {"x": maps.transpose(2, 0, 1)[None], "boxes": boxes, "images": np.zeros(12, int)}
    (expected,) = ReferenceEvaluator(node).run(None, inputs)
    np.testing.assert_allclose(aligned(maps, boxes, 3, samples), expected.transpose(0, 2, 3, 1), atol=1e-5)


def test_on_a_ramp_each_bin_is_the_ramp_at_its_centre():
    ramp = np.stack(np.meshgrid(np.arange(9), np.arange(7)), axis=-1).astype("f") + 0.5
    (bins,) = aligned(ramp, np.float32([[1.3, 2, 7.3, 5]]), 2, 2)
    np.testing.assert_allclose(bins, [[[2.8, 2.75], [5.8, 2.75]], [[2.8, 4.25], [5.8, 4.25]]], atol=1e-5)


@pytest.mark.parametrize("threshold", [0, 0.3, 0.7, 1])
def test_nms_in_jax_is_the_kernels(threshold):
    chain = np.float32([[x, 0, x + 10, 10] for x in range(200, 260, 1)])  # each round settles one link
    boxes = np.vstack([random_boxes(np.random.default_rng(0), 200), chain * [1.003, 1, 1.003, 1]]).astype("f")
    found = jax.jit(lambda: overlaps.suppressors(overlaps.iou(boxes[:, None], boxes), threshold + 1e-6))()
    np.testing.assert_array_equal(found, overlap.suppressors(boxes, threshold + 1e-6))


def test_generalised_iou_and_smooth_l1_by_hand():
    first, second = np.float32([[0, 0, 2, 2]] * 2), np.float32([[1, 1, 3, 3], [3, 0, 5, 2]])
    np.testing.assert_allclose(overlaps.generalised_iou(first, second), [1 / 7 - 2 / 9, -0.2], atol=1e-6)
    np.testing.assert_allclose(smooth_l1(jnp.array([0.5, -3]), width=1), [0.125, 2.5])


def test_zoom_puts_each_cells_quarters_where_the_cell_lies():
    zoom, x = Zoom("zoom", 2), np.zeros((1, 3, 4, 5), "f")
    x[0, 1, 2] = 1
    y = np.asarray(zoom(initialise(zoom.weight_shapes(x.shape), 0), x))[0, ..., 0]
    assert np.argwhere(y).tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]] and len(np.unique(y)) == 5


def predictions_of(form):
    sizes, ratios = ((16, 32), (0.5, 1, 2)) if form == "anchors" else ((16,), (1,))
    rpn = ProposalNetwork(RpnSpec(form=form, sizes=sizes, ratios=ratios, top=20, width=4))
    maps = np.random.default_rng(0).normal(size=(8, 10, 2)).astype("f")
    return rpn, jax.jit(rpn.predict)(initialise(rpn.weight_shapes(maps.shape), 0), maps, FRAME)


def test_anchors_are_centred_on_their_cells_and_padding_proposes_nothing():
    rpn, predictions = predictions_of("anchors")
    np.testing.assert_allclose(predictions.anchors[6 * 12 + 1], [12, 4, 28, 20])  # row 1, column 2, the first square
    ranked = jax.device_get(jax.jit(lambda: rpn.ranked(predictions, FRAME, 480).best(400))())
    assert np.isfinite(ranked.logits).sum() == 360 and ranked.anchors[:360].max() < 360
    assert (ranked.boxes >= 0).all() and (ranked.boxes <= [80, 48, 80, 48]).all()
    survivors = ranked.boxes[:360][ranked.survives[:360]]
    assert np.triu(overlap.iou(survivors, survivors), 1).max() <= 0.7 and ranked.survives[: len(survivors)].all()


@pytest.mark.parametrize("form", LOSSES)
def test_a_tiny_object_has_a_positive_and_an_empty_slot_none(form):
    _, predictions = predictions_of(form)
    label = jax.jit(lambda objects: label_anchors(predictions, objects)[:2])
    if form == "centres":
        label = jax.jit(lambda objects: label_cells(predictions, objects, FRAME))
    nearest, positive = label(Objects.of(sample_of([[0, 0, 80, 48], [38, 22, 42, 26]]), 4))
    assert set(np.asarray(nearest)[np.asarray(positive)]) == {0, 1}
    assert not label(Objects.of(sample_of([]), 4))[1].any()


@pytest.mark.parametrize("form", LOSSES)
def test_gradients_are_finite_on_background_alone_and_absent_inside_a_crowd(form):
    _, predictions = predictions_of(form)
    crowd = sample_of([], crowds=np.float32([[0, 0, 40, 48]]), crowd_labels=np.int32([0]))

    def loss(logits, deltas, objects):
        return LOSSES[form](predictions._replace(logits=logits, deltas=deltas), objects, FRAME)

    by_logit, by_delta = jax.jit(jax.grad(loss, (0, 1)))(
        predictions.logits, predictions.deltas + 100, Objects.of(crowd, 4)
    )
    by_cell = np.asarray(by_logit).reshape(8, 10, -1)
    assert not np.asarray(by_delta).any()
    assert (by_cell[:6, 7:] > 0).all() and not by_cell[2:4, 2].any() and not by_cell[6:].any()


def test_the_papers_loss_by_hand():
    anchors, wanted = np.float32([[0, 0, 10, 10], [20, 0, 30, 10], [3, 0, 13, 12]]), np.float32([[0, 0, 10, 12]])
    deltas = encode(anchors, wanted) + np.float32([1, 0, 0, 0])
    predictions = Predictions(anchors, jnp.zeros(3), deltas, np.ones(3, bool))
    # A positive, a negative, and one of IoU 0.54 that is neither.
    expected = (2 * np.log(2) + 1 - 1 / 18) / 256
    assert jax.jit(anchor_loss)(predictions, Objects.of(sample_of(wanted), 2), FRAME) == pytest.approx(expected)


def test_targets_in_a_compiled_step_are_those_on_the_host():
    generator = np.random.default_rng(0)
    boxes, sample = random_boxes(generator, 50), sample_of(random_boxes(generator, 5), [0, 1, 2, 1, 0])
    targets, table = (
        jax.device_get(jax.jit(Objects.targets)(Objects.of(sample, 8), boxes)),
        overlap.iou(boxes, sample.boxes),
    )
    np.testing.assert_allclose(targets.overlaps, table.max(axis=1), atol=1e-6)
    np.testing.assert_array_equal(targets.labels, sample.labels[table.argmax(axis=1)] + 1)
    np.testing.assert_allclose(decode(boxes, targets.deltas), sample.boxes[table.argmax(axis=1)], atol=1e-3)


@pytest.mark.parametrize("view", [View(True, 1), View(False, 0.7), View(True, 1.3)])
def test_a_views_labels_lie_on_its_pixels(view):
    image, sample = np.zeros((1000, 1000, 3), np.uint8), sample_of([[300, 400, 350, 600]])
    image[400:600, 300:350] = 255
    seen, labels = view.pixels(image)[:, :: -1 if view.mirrored else 1], view.labels(sample)
    assert seen.shape[:2] == labels.shape and len(seen) == round(1000 / view.scale)
    assert (crop(seen, labels.boxes[0].astype(int)) == 255).sum() == (seen == 255).sum() == 200 * 50 * 3


def test_what_is_left_of_a_cut_object_is_ignored_unless_it_is_most_of_it():
    sample = sample_of([[90, 10, 130, 20], [70, 10, 110, 20], [300, 10, 310, 20]], [0, 1, 2])
    seen = cut_to(sample, np.array([0, 5, 100, 55]))
    assert (seen.boxes.tolist(), seen.labels.tolist()) == ([[70, 5, 100, 15]], [1])
    assert (seen.crowds.tolist(), seen.crowd_labels.tolist()) == ([[90, 5, 100, 15]], [0])


@pytest.mark.parametrize("seed", range(6))
def test_stretched_labels_lie_on_the_stretched_maps(seed):
    canvas, sample = (96, 128), sample_of([[40, 30, 72, 50]])
    stretch = Stretch.drawn(1.5, (90, 128), canvas, np.random.default_rng(seed))
    # Each cell holds its own centre, so the stretched maps say where they were read from.
    centres = 4 * (np.stack(np.meshgrid(np.arange(32), np.arange(24)), axis=-1) + 0.5) - 2
    maps, labels = stretch.maps(centres, canvas, offset=-2), stretch.labels(sample)
    assert maps.shape == centres.shape and (np.array(labels.shape) <= canvas).all()
    (bins,) = aligned(maps, (labels.boxes + 2) / 4, 2, 1)
    np.testing.assert_allclose(bins, [[[48, 35], [64, 35]], [[48, 45], [64, 45]]], atol=1e-3)


def test_the_shortcut_carries_the_inner_bins_mean_past_both_layers():
    layers, bins = (ShortcutStart("fc6", 5, grid=4), ShortcutEnd("fc7", 5)), np.full((1, 4, 4, 2), 9, "f")
    bins[0, 1:3, 1:3] = [[[1, -1], [2, -2]], [[3, -3], [6, -6]]]
    shapes, (*_, last) = trace_shapes(layers, (1, 32))
    assert last == (1, 7)
    np.testing.assert_allclose(forward(layers, initialise(shapes, 0), bins.reshape(1, 32))[0, 5:], [3, -3])


def test_the_cells_loss_by_hand():
    # Of the 60 cells that show, four lie in a box of the second class, and two in a crowd.
    sample = sample_of([[8, 8, 24, 24]], [1], crowds=np.float32([[40, 0, 56, 8]]), crowd_labels=np.int32([0]))
    weights = {"cell_logits.weight": np.zeros((1, 1, 3, 2), "f"), "cell_logits.bias": np.float32([3, 4])}
    loss = CellLoss(classes=2, weight=2)(weights, jnp.ones((8, 10, 3)), Objects.of(sample, 4), FRAME)
    assert loss == pytest.approx(2 * (58 * np.log(2) + 4 * np.log1p(1 / np.e) + 54 * np.log1p(np.e)) / 80, 1e-5)
