"""The evaluation page's claims, read in real browsers and set against the data."""

from dataclasses import replace

import numpy as np
import pytest
from browsers import WIDTH, chromium, firefox
from helpers import detections_of, sample_of

from rcnn_jax import Dataset, load_dataset
from rcnn_jax.boxes import areas
from rcnn_jax.evaluation.diagnosis import similar_classes
from rcnn_jax.evaluation.matching import Outcome, match
from rcnn_jax.explain.mistakes import Mistakes
from rcnn_jax.explain.report_page import write_report

LONG = "<b>&" + "a_very_long_name" * 5


@pytest.fixture(scope="module", params=[chromium, firefox], ids=lambda browser: browser.__name__)
def page(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as page:
        yield page


@pytest.fixture(scope="module")
def subject(scenes, tiny_detector):
    """A detector and its test images, with one class renamed, and a threshold that lets some mistakes through."""
    dataset = load_dataset(scenes, "test")
    threshold = float(np.mean(tiny_detector(dataset[0].path, threshold=None).scores[5:7]))
    detector = replace(tiny_detector, recipe=tiny_detector.recipe.updated({"detection.threshold": threshold}))
    return [replace(one, classes=tuple(n.replace("disc", LONG) for n in one.classes)) for one in (detector, dataset)]


@pytest.fixture(scope="module")
def written(subject, tmp_path_factory):
    """By case, the page's address and its report."""
    folder, (detector, dataset) = tmp_path_factory.mktemp("pages"), subject
    blind = {sample.id: np.zeros((0, 4), np.float32) for sample in dataset}
    cases = {
        "voc": {},
        "coco": {"protocol": "coco", "max_detections": 1},
        "too low": {"threshold": 1e9},
        "no boxes": {"proposals": blind},
    }
    return {
        name: ((folder / f"{name}.html").as_uri(), write_report(folder / f"{name}.html", detector, dataset, **options))
        for name, options in cases.items()
    }


def texts(page, selector):
    return page.evaluate("s => [...document.querySelectorAll(s)].map(one => one.textContent.trim())", selector)


def cells(page, table):
    script = "s => [...document.querySelector(s).rows].map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.evaluate(script, table)


def figure(value):
    return "\N{EN DASH}" if value is None else f"{value:.3f}"


@pytest.mark.parametrize("case", ["voc", "coco", "too low", "no boxes"])
def test_the_figures_are_the_reports_and_the_page_fits_a_phone(page, written, case):
    address, report = written[case]
    page.goto(address)
    head, *rows = cells(page, "#classes")
    assert head[1] == ("AP, IoU 0.5 to 0.95" if case == "coco" else "AP")
    assert [row[1] for row in rows if row[0] in report.ap] == [figure(ap) for ap in sorted(report.ap.values())[::-1]]
    assert {row[0]: (row[1], row[3], row[4]) for row in rows} == {
        name: (figure(report.ap.get(name)), figure(report.precision[name]), figure(report.recall[name]))
        for name in report.confusion.classes
    }
    assert [[int(n or 0) for n in row[1:]] for row in cells(page, "#confusion")[1:]] == report.confusion.matrix.tolist()
    found, false, objects = (sum(row[name] for row in report.by_image) for name in ("found", "false", "objects"))
    fates = [int(row[1]) for row in cells(page, "#misses")]
    assert (fates[0], sum(fates), sum(int(row[1]) for row in cells(page, "#false")[1:])) == (found, objects, false)
    assert "{:.3f} to {:.3f}".format(*report.interval) in texts(page, "#interval")[0]
    assert bool(texts(page, "#nothing")) == (found + false == 0)
    assert (found > 0 and false > 0) == (case in ("voc", "coco"))
    assert texts(page, ".warning:not(#nothing)") == report.warnings
    assert bool(report.warnings) == (case == "coco")

    page.evaluate("() => document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= page.evaluate("() => innerWidth") == WIDTH
    assert page.evaluate(
        "() => [...document.querySelectorAll('figcaption')].every(c => c.scrollWidth <= c.clientWidth)"
    )
    assert page.evaluate("() => [...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("case", ["coco", "no boxes"])
def test_curves_start_at_recall_0_under_their_own_ap(page, written, case):
    address, report = written[case]
    page.goto(address)
    lines = page.evaluate(
        "() => [...document.querySelectorAll('#curves polyline')].map(one => one.getAttribute('points'))"
    )
    names = texts(page, "#curves b")
    assert sorted(names) == sorted(report.ap)
    for name, caption, line in zip(names, texts(page, "#curves figcaption"), lines, strict=True):
        curve, points = report.curves[name], np.array([point.split(",") for point in line.split()], float)
        if case == "no boxes":
            assert (line, caption) == ("", f"{name}AP 0.000, no detections")
        else:
            assert caption == f"{name}AP at IoU 0.5: {report.ap_by_iou[name][0]:.3f}"
            assert points[0].tolist() == [0, 100 - 100 * curve.precision[0]]
            assert points[-1] == pytest.approx([150 * curve.recall[-1], 100 - 100 * curve.precision[-1]], abs=0.06)


def test_each_class_opens_on_its_own_worst_mistakes(page, written, subject):
    (address, _), (detector, dataset) = written["voc"], subject
    false, missed = [], []
    for sample in dataset:
        found = detector(sample.path, threshold=None).with_classes(dataset.classes)
        wrong = found[match(found, sample)[0] == Outcome.FALSE]
        false += [(name, -score, sample.path.name) for name, score in zip(wrong.names, wrong.scores, strict=True)]
        lost = np.setdiff1d(range(len(sample.boxes)), match(found[found.scores >= detector.threshold], sample)[1])
        missed += [(dataset.classes[sample.labels[n]], -areas(sample.boxes)[n], sample.path.name) for n in lost]
    assert false and missed
    page.goto(address)
    for number, name in enumerate(texts(page, "#classes a"), start=1):
        for gallery, mistakes in (("false", false), ("missed", missed)):
            captions = texts(page, f"#class-{number} .{gallery} figcaption")
            assert [one.split()[-1] for one in captions] == [f for own, _, f in sorted(mistakes) if own == name][:6]
    assert not texts(page, "details[open]")
    page.click("#classes a[href='#class-2']")
    assert texts(page, "details[open] summary b") == texts(page, "#classes a")[1:2]


def test_captions_say_what_went_wrong(scenes):
    classes, cat, dog = ("cat", "dog"), [0, 0, 10, 10], [50, 0, 70, 20]
    sample = replace(sample_of([[90, 90, 99, 99], cat, dog], [1, 0, 1], [1, 0, 0]), path=scenes / "a.png")
    dataset = Dataset(classes, (sample,))
    found = detections_of([cat, cat, dog, [0, 0, 10, 4], [0, 50, 9, 59]], [5, 4, 3, 2, 1], [0] * 5, classes)
    mistakes = Mistakes(dataset, [found], [["scores", "found", "scores"]], 2, similar_classes(dataset))
    assert [case.caption for case in mistakes.worst_false("label", 0, 6) + mistakes.worst_misses(1, 6)] == [
        "cat 4.00: a duplicate. a.png",
        "cat 3.00: overlaps dog. a.png",
        "cat 2.00: IoU only 0.40. a.png",
        "cat 1.00, under the threshold: IoU under 0.1 with every object. a.png",
        "Lost by: scores, and taken for cat. a.png",
    ]
