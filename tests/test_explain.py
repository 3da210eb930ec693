"""The pages, in a real browser, and the analysis behind them."""

import shutil
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from annotation_writers import voc_xml, write
from helpers import detections_of, rcnn, rcnn_json, sample_of
from skimage.color import deltaE_ciede2000, rgb2lab

import rcnn_jax
from rcnn_jax.boxes import areas
from rcnn_jax.detector import ScoredRegions, decide
from rcnn_jax.evaluation import diagnosis
from rcnn_jax.explain.evidence import truth_views
from rcnn_jax.explain.trace import Trace
from rcnn_jax.networks import forward
from rcnn_jax.networks.architecture import up_to
from rcnn_jax.pictures import class_colour, draw_boxes, sample_photograph
from rcnn_jax.specification import DetectionSpec
from rcnn_jax.studies.units import find_units, model_for
from rcnn_kernels.overlap import iou

MARKUP = "<img src=x onerror=alert(1)>&"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a file offline. The test fails if the page logs, throws, fetches or shows a broken picture."""
    page, complaints = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield visit
    page.close()
    assert not complaints


def test_explain_shows_detects_result_and_replays_the_merges(tmp_path, capsys, open_page):
    image = shutil.copy(sample_photograph(), tmp_path / "a&amp;b.jpg")
    write(tmp_path / "a&amp;b.xml", voc_xml([("person", 0, 10, 512, 600), (MARKUP, 0, 0, 90, 400)]))
    explained = rcnn_json(
        capsys,
        "explain",
        image,
        "--out",
        tmp_path / "page.html",
        "--data",
        tmp_path,
        "--figure",
        tmp_path / "stages.png",
    )
    assert explained["detections"] == rcnn_json(capsys, "detect", image)[0]["detections"]
    assert (tmp_path / "page.html").stat().st_size < 5_000_000
    assert rcnn_jax.load_image(tmp_path / "stages.png").shape[1] > 4 * 400
    page = open_page(tmp_path / "page.html")
    assert page.inner_text("h1") == "a&amp;b.jpg"
    _, found, missed = page.locator("#truth tr").all_inner_texts()
    assert (found.split()[-1], MARKUP in missed, "unknown class" in missed) == ("found", True, True)
    pictures = set()
    for step in ("0", "50", page.get_attribute("#step", "max")):
        page.fill("#step", step)
        pictures.add(page.evaluate("document.getElementById('regions').toDataURL()"))
    assert len(pictures) == 3
    assert page.inner_text("#status").endswith("regions left: 1")


def test_the_report_accounts_for_every_object(scenes, tiny_detector, tmp_path, capsys, open_page):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in data.rglob("*.xml"):
        path.write_text(path.read_text().replace("disc", MARKUP.replace("&", "&amp;").replace("<", "&lt;")))
    replace(tiny_detector, classes=tuple(name.replace("disc", MARKUP) for name in tiny_detector.classes)).save(
        tmp_path / "model"
    )
    command = "evaluate", data, "--split", "train", "--model", tmp_path / "model"
    assert rcnn_json(capsys, *command, "--report", tmp_path / "report.html") == rcnn_json(capsys, *command)
    page = open_page(tmp_path / "report.html")
    assert (
        sum(map(int, page.locator("#misses .number").all_inner_texts()))
        == rcnn_jax.load_dataset(data, "train").box_counts().sum()
    )
    assert MARKUP in page.locator("figcaption b").all_inner_texts()


def test_units_shows_the_strongest_regions_after_nms(scenes, tiny_model, tiny_detector, tmp_path, capsys, open_page):
    flags = "--model", tiny_model, "--layer", "conv3", "--units", "2", "5,0,1", "--top", 16
    units = rcnn_json(capsys, "units", scenes / "images", "--out", tmp_path / "units.html", *flags)["units"]
    assert list(units) == ["2,3,3", "5,0,1"]
    best, image = units["5,0,1"][0], rcnn_jax.load_image(scenes / "images" / f"{units['5,0,1'][0]['id']}.png")
    maps = rcnn_jax.region_features(
        tiny_detector.network, image, tiny_detector.propose(image).boxes[:16], "conv3", context=4
    )
    assert maps.reshape(-1, 48, 6, 6)[:, 5, 0, 1].max() == pytest.approx(best["activation"], rel=1e-4)
    same_image = np.float32([one["box"] for one in units["5,0,1"] if one["id"] == best["id"]])
    assert np.triu(iou(same_image, same_image), 1).max() <= 0.1
    assert open_page(tmp_path / "units.html").locator(".responses figure").count() == 32
    assert (
        rcnn("units", scenes / "images", "--out", tmp_path / "units.html", "--model", tiny_model, "--units", "999") == 1
    )


def test_a_units_receptive_field_is_where_its_gradient_is():
    network = rcnn_jax.load_network("alexnet-narrow", None)
    (unit,) = find_units(model_for("conv2", network), ["0,4,6"])
    layers, noise = (
        up_to(network.architecture.layers, "conv2"),
        np.random.default_rng(0).standard_normal((30, 48, 48, 3), np.float32),
    )
    rows, columns = np.nonzero(
        abs(jax.grad(lambda x: forward(layers, network.weights, x)[:, 4, 6].sum())(noise)).sum(axis=(0, 3))
    )
    assert unit.field == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def misses(objects, labels, proposals, scores, deltas=0, shown=slice(None), **settings):
    """The stage and the evidence of each object that is missed, with one class "a" and a threshold of 0."""
    deltas = np.zeros((len(proposals), 1, 4), np.float32) + np.float32(deltas)
    scored = ScoredRegions((10, 100), np.float32(proposals), np.float32(scores)[:, None], deltas)
    recipe = SimpleNamespace(detection=DetectionSpec(**{"per_class": 100, "threshold": 0} | settings))
    decisions = decide(scored, recipe.detection)
    whole, detector = decisions.detections(("a",), 0), SimpleNamespace(classes=("a",), threshold=0, recipe=recipe)
    traced, image = Trace(scored, decisions, whole[shown], {}, whole, 0, None), np.zeros((10, 100, 3), np.uint8)
    views = truth_views(image, 100, sample_of(objects, labels), ("a", "b"), traced, detector)
    return [f"{stage}: {text}" for _, stage, text, _ in views["misses"]]


def test_each_miss_is_blamed_on_the_stage_that_lost_it():
    objects = [[0, 0, 10, 10], [4, 0, 14, 10], [30, 0, 40, 10], [50, 0, 60, 10], [80, 0, 90, 10], [30, 0, 34, 10]]
    deltas = np.zeros((4, 1, 4))
    deltas[3, 0, 0] = 0.8
    assert misses([*objects, [0, 0, 5, 5]], [0] * 6 + [1], objects[:4], [2, 1, -1, 1], deltas) == [
        "NMS: A good box (white, IoU 1.00) scores 1.000, but gives way to one that scores 2.000 (yellow). "
        "The two have an IoU of 0.43.",
        "scores: The best-scored proposal that fits it (white, IoU 1.00) has -1.000, under the threshold of 0.000.",
        "regression: Regression moves a well-scored box from an IoU of 1.00 (white) to 0.11 (yellow).",
        "proposals: No proposal touches it.",
        "proposals: The closest proposal (white) has an IoU of only 0.40.",
        "unknown class: The model has no such class.",
    ]


@pytest.mark.parametrize(
    ("changes", "stage", "evidence"),
    [
        ({"per_class": 1}, "scores", "has 1.000, but is not among the class's best 1."),
        ({"nms": lambda _, scores: np.where(scores > 1, scores, -np.inf)}, "NMS", "1.000, but your NMS removes it."),
        ({"nms": lambda _, scores: scores - 1.5}, "NMS", "your NMS lowers that to -0.500, under the threshold."),
        ({"voting_iou": 0, "vote_temperature": 1}, "regression", "Voting moves a well-scored box from an IoU of 1.00"),
        ({"shown": slice(1)}, "tiles", "The whole image's view finds it"),
    ],
)
def test_the_rarer_ways_to_lose_an_object(changes, stage, evidence):
    boxes = [[0, 0, 10, 10], [50, 0, 60, 10]]
    (miss,) = misses(boxes[1:], [0], boxes, [2, 1], **changes)
    assert miss.startswith(stage) and evidence in miss


def test_one_box_finds_only_one_of_two_objects():
    (miss,) = misses([[0, 0, 10, 10], [2, 0, 12, 10]], [0, 0], [[0, 0, 10, 10]], [1])
    assert miss.startswith(
        "NMS: A good box (white, IoU 0.66) scores 1.000 and is kept, but it lies closer to another a"
    )


def test_no_caption_covers_another():
    colours, boxes = list(map(class_colour, range(12))), np.float32([[40, 30, 250, 200]] * 12)
    picture = draw_boxes(np.zeros((240, 320, 3), np.uint8), boxes, colours, ["cat"] * 12)
    # The first box hides the others, so all that shows of their colours is their captions.
    shown = [(picture == colour).all(axis=2).sum() for colour in colours[1:]]
    assert shown[0] > 0 and shown == [shown[0]] * 7 + [0] * 4


def test_twenty_classes_differ_in_colour():
    colours = rgb2lab(np.array([class_colour(label) for label in range(20)]) / 255)
    assert min(deltaE_ciede2000(a, b) for a, b in combinations(colours, 2)) > 15


def test_kinds_of_false_positive():
    classes, box = ("cat", "dog", "car"), [0, 0, 10, 10]
    found = detections_of(
        [box, box, [0, 0, 10, 3], box, box, [50, 50, 60, 60]], [6, 5, 4, 3, 2, 1], [0, 0, 0, 1, 2, 0], classes
    )
    dataset = rcnn_jax.Dataset(classes, (sample_of([box]),))
    assert diagnosis.false_kinds(found, dataset[0], diagnosis.similar_classes(dataset)).tolist() == [-1, 0, 0, 1, 2, 3]
    assert diagnosis.false_kinds(found, dataset[0], diagnosis.similar_classes(dataset, [["cat", "car"]]))[
        3:5
    ].tolist() == [2, 1]


def test_ap_by_size_ignores_what_is_outside_the_range():
    small, large = [0, 0, 10, 10], [100, 100, 200, 200]
    found = detections_of([[50, 0, 60, 10], large, small], [3, 2, 1])
    ranges = {"small": (0, 1000), "large": (1000, 1e5), "huge": (1e5, np.inf)}
    by_size = diagnosis.map_by_range(rcnn_jax.Dataset(("thing",), (sample_of([small, large]),)), [found], areas, ranges)
    assert [(objects, map and map.value) for objects, map in by_size.values()] == [(1, 0.5), (1, 1), (0, None)]


def test_detections_display_as_a_table_of_text():
    found = detections_of([[1, 2, 3, 4]], [0.5], classes=("<b>&",))
    assert "<td>&lt;b&gt;&amp;<td>0.50<td>[1, 2, 3, 4]" in found._repr_html_()
    assert repr(found) == "1 detections\n  <b>& 0.50 at [1, 2, 3, 4]"
