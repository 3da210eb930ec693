"""The claims of `explain`'s and `units`' pages, read in real browsers and set against the traced data."""

import re
from dataclasses import replace

import numpy as np
import pytest
from browsers import WIDTH, FirefoxPage, chromium, firefox
from PIL import Image
from squares import write_squares

import rcnn_jax as rcnn
from rcnn_jax.explain.image_page import explain
from rcnn_jax.explain.learned import objectness_picture
from rcnn_jax.explain.report_page import write_report
from rcnn_jax.explain.units_page import write_units
from rcnn_jax.proposals import Strategy
from rcnn_jax.storage import Cache
from rcnn_jax.studies.units import Response, find_units, model_for, top_responses
from rcnn_kernels.grouping import SIZE, similarity_term
from rcnn_kernels.overlap import iou

LONG = "<b>&" + "a_very_long_name" * 5
CASES = "warped", "nothing found", "own code", "nothing proposed", "fast", "faster", "anchors", "tiles"


def grid_of_boxes(image):
    return [[x, y, x + 24, y + 24] for x in range(0, image.shape[1], 8) for y in range(0, image.shape[0], 8)]


def no_boxes(image):
    return []


def soft_nms(boxes, scores):
    overlaps = np.triu(iou(boxes, boxes), 1).max(axis=0)
    return np.where(overlaps > 0.7, -np.inf, scores * (1 - overlaps))


def negative(image):
    return 255.0 - image.transpose(2, 0, 1)


def likeness(a, b, image_size):
    return min(a[SIZE], b[SIZE]) / max(a[SIZE], b[SIZE])


def changed(detector, changes):
    return replace(detector, recipe=detector.recipe.updated(changes))


@pytest.fixture(scope="module", params=[chromium, firefox], ids=lambda browser: browser.__name__)
def page(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as page:
        yield page


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("small"), [3], (64, 96), seed=50)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("large"), [8], (192, 288), seed=60)


@pytest.fixture(scope="module")
def explained(tiny_detector, faster, scenes, small, large, tmp_path_factory):
    """By case: the page's address, the detector, the image's sample, and the trace."""
    folder, shapes = tmp_path_factory.mktemp("pages"), rcnn.load_dataset(scenes, "test")
    threshold = float(np.mean(tiny_detector(shapes[0].path, threshold=None).scores[5:7]))
    strategy = Strategy(negative, 20, "CS", similarity_term(likeness), (2, 0.5, 3))
    fast = changed(faster, {"rpn.enabled": False, "proposals": {"preset": [strategy], "min_side": 4, "k_scale": 1}})
    # Three anchors a cell, which all have the weights of the one that was trained.
    tripled = {name: np.tile(array, 3) for name, array in faster.weights.items() if name.startswith("rpn_logits")}
    anchors = replace(changed(faster, {"rpn.ratios": (0.5, 1, 2)}), weights=faster.weights | tripled)
    cases = {
        "warped": (changed(tiny_detector, {"detection.threshold": threshold}), shapes),
        "nothing found": (replace(changed(faster, {"detection.threshold": 2}), classes=(LONG, "blue")), small),
        "own code": (changed(fast, {"proposals.function": grid_of_boxes, "detection.nms": soft_nms}), small),
        "nothing proposed": (changed(fast, {"proposals.function": no_boxes}), small),
        "fast": (fast, small),
        "faster": (faster, small),
        "anchors": (anchors, small),
        "tiles": (faster, large),
    }
    return {
        name: (path.as_uri(), detector, data[0], explain(data[0].path, path, detector, data, path.with_suffix(".png")))
        for name, (detector, data) in cases.items()
        for path in [folder / f"{name}.html"]
    }


def texts(page, selector):
    found = page.evaluate("s => [...document.querySelectorAll(s)].map(one => one.textContent)", selector)
    return [" ".join(text.split()) for text in found]


def drawn(page, selector):
    """The boxes that the browser draws, in the image's pixels."""
    script = "s => [...document.querySelectorAll(s)].map(r => [r.x, r.y, r.width, r.height].map(v => v.baseVal.value))"
    boxes = np.reshape(page.evaluate(script, selector), (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def leave_and_go_back(page):
    if not isinstance(page, FirefoxPage):
        page.goto("about:blank")
        page.go_back()
        return
    page.driver.navigate("about:blank")
    page.driver.go_back()
    page.driver.switch_to_frame(0)


def assert_draws(page, selector, boxes):
    np.testing.assert_allclose(drawn(page, selector), boxes, atol=0.11)


def assert_fits_a_phone(page):
    assert page.evaluate("() => document.documentElement.scrollWidth") <= page.evaluate("() => innerWidth") == WIDTH
    assert page.evaluate("() => [...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("case", CASES)
def test_the_page_ends_in_the_detectors_own_boxes(page, explained, case):
    address, detector, sample, traced = explained[case]
    found = detector(sample.path)
    assert list(traced.detections.rows()) == list(found.rows())
    assert bool(found) == (not case.startswith("nothing"))
    page.goto(address)
    assert_fits_a_phone(page)
    assert texts(page, "#detections td") == [
        cell for name, score, box in found.rows() for cell in (name, f"{score:.3f}", *(f"{v:.0f}" for v in box))
    ]
    assert ("finds nothing" in texts(page, "#summary")[0]) == (not found)
    assert_draws(page, "#with-tiles .solid" if case == "tiles" else "#final .solid", found.boxes)
    assert_draws(page, "#first-10 .solid", detector.propose(sample.path).boxes[:10])
    assert bool(texts(page, "#whole-only")) == bool(texts(page, "#tiles")) == (case == "tiles")
    hits = (iou(sample.boxes, found.boxes) >= 0.5).any(axis=1)
    outcomes = np.array(texts(page, "#truth td:last-child")) == "found"
    assert (outcomes <= hits).all() and len(texts(page, "#misses img")) == (~outcomes).sum()


@pytest.mark.parametrize("case", ["warped", "nothing found", "own code", "faster"])
def test_each_decision_is_drawn_as_it_was_made(page, explained, case):
    address, detector, _, traced = explained[case]
    scored, decisions = traced.scored, traced.decisions
    scores = np.take_along_axis(scored.scores.T, decisions.regions, axis=1)
    followed = scores >= (np.sort(scores, axis=None)[-10] if case == "nothing found" else detector.threshold)
    kept, removed = followed & decisions.kept, followed & ~decisions.kept
    page.goto(address)
    best = np.argsort(-scored.scores.max(axis=1), kind="stable")[:6]
    assert texts(page, "#best .rank") == [f"proposal {rank + 1}" for rank in best]
    survivors = sorted(np.argwhere(decisions.kept).tolist(), key=lambda at: -decisions.scores[tuple(at)])
    kept_as = {}
    for label, place in survivors:
        kept_as.setdefault(f"proposal {decisions.regions[label, place] + 1}", f"kept as {detector.classes[label]}")
    cards = zip(texts(page, "#behind .rank"), texts(page, "#behind .kept"), strict=True)
    assert list(cards) == list(kept_as.items())[:6]
    assert_draws(page, "#regression .dashed", scored.boxes[decisions.regions[kept]])
    assert_draws(page, "#nms .solid", decisions.regressed[kept])
    assert_draws(page, "#nms .dashed", decisions.regressed[removed])
    assert re.findall(r"\d+", texts(page, "#nms figcaption")[0]) == [str(kept.sum()), str(removed.sum())]
    assert_draws(
        page, "#voting .solid", decisions.final[kept if detector.recipe.detection.voting_iou else kept & False]
    )
    assert ("none of which will be a detection" in texts(page, "#followed")[0]) == (case == "nothing found")
    assert ("soft_nms" in texts(page, "#suppression")[0]) == (case == "own code")
    assert ("SVM" in texts(page, "#scoring")[0]) == (case == "warped") != ("RoIAlign" in texts(page, "#features")[0])


@pytest.mark.parametrize("case", CASES)
def test_the_steps_are_those_of_the_models_proposer(page, explained, case):
    page.goto(explained[case][0])
    steps, own = texts(page, "h2.step"), case in ("own code", "nothing proposed")
    assert ("Merging" in steps) == (case in ("warped", "fast")) and ("Texture" in steps) == (case == "warped")
    assert ("Objectness" in steps) == explained[case][1].recipe.rpn.enabled
    assert (steps[0] == "Proposals") == own == ("Your own" in texts(page, "#proposals")[0])
    assert (steps[-1] == "Proposals") == (case == "nothing proposed")


@pytest.mark.parametrize("case", ["faster", "anchors"])
def test_learned_proposals_before_and_after_nms(page, explained, case):
    address, detector, sample, traced = explained[case]
    inside = traced.learned
    page.goto(address)
    before, after = drawn(page, "#before-nms .solid"), drawn(page, "#after-nms .solid")
    assert len(before) == 50 > len(after) and np.triu(iou(after, after), 1).max() <= detector.recipe.rpn.nms_iou + 0.02
    count = min(len(after), detector.recipe.rpn.top)
    unrefined = changed(detector, {"rpn.refiner": 0}).propose(sample.path).boxes
    np.testing.assert_allclose(after[:count], unrefined[:count], atol=0.11)
    assert_draws(page, "#first-10 .solid", detector.propose(sample.path).boxes[:10])
    assert "moves its sides" in texts(page, "#proposals")[0]
    # The best cell lies on an object, and its anchors are centred on it.
    row, column = np.unravel_index(inside.objectness.argmax(), inside.objectness.shape)
    centre, anchors = 4 * np.array([column, row]) + 2, drawn(page, "#anchors .dashed")
    assert inside.objectness.shape == (16, 24) and len(anchors) == (3 if case == "anchors" else 1)
    np.testing.assert_allclose((anchors[:, :2] + anchors[:, 2:]) / 2 - centre, 0, atol=0.11)
    assert ((sample.boxes[:, :2] < centre) & (centre < sample.boxes[:, 2:])).all(axis=1).any()
    yellow = objectness_picture(np.zeros((64, 96, 3), np.uint8), inside, 96)[..., 0]
    np.testing.assert_allclose(yellow, 255 * inside.objectness.repeat(4, axis=0).repeat(4, axis=1), atol=1)


def test_the_merges_show_weights_and_the_users_term_and_survive_going_back(page, explained):
    address, detector, sample, _ = explained["fast"]
    (tree,) = rcnn.proposals.hierarchies(sample.path, rcnn.proposals.presets.preset_of(detector.recipe.proposals))
    page.goto(address)
    page.evaluate("() => Object.assign(document.getElementById('step'), {value: 1}).dispatchEvent(new Event('input'))")
    weights, values = (np.float32(texts(page, f".term td:nth-child({n})")) for n in (2, 3))
    assert weights.tolist() == [2, 0, 0.5, 0, 3]
    assert values == pytest.approx([*tree.similarities()[0], likeness(*tree.segments[tree.children[0]], 0)], abs=6e-4)
    assert float(texts(page, "#total")[0]) == pytest.approx(weights @ values, abs=4e-3)
    leave_and_go_back(page)
    slider = page.evaluate("() => document.getElementById('step').value")
    assert texts(page, "#status")[0].startswith(f"Merge {slider} of {len(tree.children)};")


def test_a_large_images_page_and_report_count_what_the_tiles_found(page, explained, large, tmp_path):
    address, detector, _, traced = explained["tiles"]
    page.goto(address)
    assert_draws(page, "#final .solid", changed(detector, {"tiles.enabled": False})(large[0].path).boxes)
    assert len(traced.detections) > len(traced.whole) and f"looked at {traced.tiles}." in texts(page, "#tiling")[0]
    added, whole, removed, left = map(int, re.findall(r"\d+", texts(page, "#merged")[0].partition("That adds")[2]))
    assert whole + added - removed == left == len(traced.detections)
    found = texts(page, "#truth td:last-child").count("found")

    report = write_report(tmp_path / "report.html", detector, large)
    assert report.map == pytest.approx(rcnn.evaluate(detector, large).map)
    page.goto((tmp_path / "report.html").as_uri())
    assert int(texts(page, "#misses .number")[0]) == found > len(traced.whole)
    assert "whole-image view only" in texts(page, "#tiles")[0] and "proposal network" in texts(page, "#proposer")[0]


def test_a_flat_sliver_has_a_page_too(explained, tmp_path):
    Image.new("RGB", (90, 1), "grey").save(tmp_path / "flat.png")
    for case in ("fast", "faster"):
        explain(tmp_path / "flat.png", tmp_path / "page.html", explained[case][1], figure=tmp_path / "stages.png")
        assert "finds nothing" in (tmp_path / "page.html").read_text("utf-8")


def test_a_field_larger_than_the_region_is_drawn_whole(page, small, tmp_path):
    network = rcnn.load_network("resnet18", None)
    model, sample = model_for("conv5_2", network), small[0]
    responses = [[Response(1.0, sample.file, box) for box in sample.boxes]]
    write_units(tmp_path / "units.html", network, model, find_units(model, ["0"]), responses, 3)
    page.goto((tmp_path / "units.html").as_uri())
    assert_fits_a_phone(page)
    left, _, side, _ = map(
        float, page.evaluate("() => document.querySelector('.scale svg').getAttribute('viewBox')").split()
    )
    ((x1, _, x2, _),) = drawn(page, ".scale .field")
    assert left < x1 < 0 and 224 < x2 < left + side and x2 - x1 == 435
    assert "435 pixels" in texts(page, "#sight")[0] and "same activation" in texts(page, ".warning")[0]


@pytest.mark.parametrize("layer", ["cells", "fc7"])
def test_units_of_a_detector_are_tried_on_its_own_proposals(faster, small, layer, tmp_path):
    model = model_for(layer, faster.network, faster.model)
    units, image = find_units(model, ["1"]), small[0].path
    responses = top_responses(model, faster.weights, units, [small[0].file], Cache(), 8, faster)
    shown = np.array([response.box for response in responses[0]])
    assert (iou(shown, faster.propose(image).boxes[:8]).max(axis=1) > 0.999).all()
    write_units(tmp_path / "units.html", faster.network, model, units, responses, 8, faster)
    text = (tmp_path / "units.html").read_text("utf-8")
    assert "own proposal network" in text and ("not the activations that it detects with" in text) == (layer == "cells")


def test_units_says_when_nothing_is_proposed(explained, small, tmp_path):
    detector = explained["nothing proposed"][1]
    model = model_for("fc7", detector.network, detector.model)
    units = find_units(model, ["1"])
    responses = top_responses(model, detector.weights, units, [small[0].file], Cache(), 8, detector)
    write_units(tmp_path / "units.html", detector.network, model, units, responses, 8, detector)
    assert "No image has a proposal" in (tmp_path / "units.html").read_text("utf-8")
