"""The pages, in a real browser, and the analysis behind them."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from annotation_writers import voc_xml, write
from helpers import detections_of, rcnn, rcnn_json, sample_of

import rcnn_jax
from rcnn_jax.boxes import areas
from rcnn_jax.detector import ScoredRegions, decide
from rcnn_jax.evaluation import diagnosis
from rcnn_jax.networks import forward
from rcnn_jax.networks.architecture import up_to
from rcnn_jax.pictures import sample_photograph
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
        tiny_detector.network, image, rcnn_jax.propose(image, top=16).boxes, "conv3", context=4
    )
    assert maps.reshape(-1, 48, 6, 6)[:, 5, 0, 1].max() == pytest.approx(best["activation"], rel=1e-4)
    same_image = np.float32([one["box"] for one in units["5,0,1"] if one["id"] == best["id"]])
    assert np.triu(iou(same_image, same_image), 1).max() <= 0.1
    assert open_page(tmp_path / "units.html").locator("figure").count() == 32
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


def test_each_miss_is_blamed_on_the_stage_that_lost_it():
    objects = np.float32(
        [[0, 0, 10, 10], [4, 0, 14, 10], [30, 0, 40, 10], [50, 0, 60, 10], [80, 0, 90, 10], [0, 0, 5, 5]]
    )
    deltas = np.zeros((4, 1, 4), np.float32)
    deltas[3, 0, 0] = 0.8
    decisions = decide(
        ScoredRegions((10, 100), objects[:4], np.float32([[2], [1], [-1], [1]]), deltas),
        DetectionSpec(per_class=100, threshold=0),
    )
    fates = diagnosis.fates(
        sample_of(objects, [0] * 5 + [1]), ("a", "b"), objects[:4], decisions, decisions.detections(("a",), 0), 0
    )
    assert fates == ["found", "NMS", "scores", "regression", "proposals", "unknown class"]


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
