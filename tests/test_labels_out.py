"""Detections as a data set, as records and in a notebook; and data sets from arrays."""

import base64
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import blobs, detections_of, random_boxes, rcnn, rcnn_json, save_image
from PIL import Image
from pycocotools.coco import COCO

from rcnn_jax import Dataset, Detector, InputError, load_dataset, load_image
from rcnn_jax.datasets.inputs import list_inputs
from rcnn_jax.evaluation.export import Export
from rcnn_jax.pictures import class_colour

MODEL = Path(__file__).parent / "fixtures" / "model-format-1"
FORMATS = ["yolo", "coco-dataset", "voc-dataset"]
CLASSES = ("traffic light", "小猫", "<b>&", "no", "007", "a: b #c", "unused")
ONE = detections_of([[10, 20, 40, 50]], [0.9], [1], CLASSES)


def export(photos, out, formats, found=lambda file: ONE):
    inputs = list_inputs([photos])
    pairs = [(file, found(file)) for file in inputs.files]
    Export(out, formats, inputs, CLASSES).write(pairs)
    return pairs


def save_turned(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(blobs(orientation)).save(path, exif=exif, quality=95)
    return path


@pytest.fixture
def photos(tmp_path):
    save_image(tmp_path / "photos" / "a.jpg")
    save_image(tmp_path / "photos" / "b.png", seed=1)
    return tmp_path / "photos"


@pytest.mark.parametrize("formats", [*([name] for name in FORMATS), FORMATS], ids="+".join)
def test_awkward_images_and_names_come_back_with_their_boxes(tmp_path, formats):
    names = "a/1.jpg b/1.jpg 1.png a_1_jpg.jpg A.png a/a.png classes.png test.png train.png x.jpg x.jpg.png é%#.webp"
    for seed, name in enumerate([*names.split(), " two words .bmp"]):
        save_image(tmp_path / "in" / name, seed + 10)
    save_turned(tmp_path / "in" / "turned.jpg", 6)
    Image.fromarray(blobs(1)).save(tmp_path / "in/scan.tif", save_all=True, append_images=[Image.fromarray(blobs(2))])
    generator = np.random.default_rng(0)

    def found(file):
        count = generator.integers(4)
        return detections_of(
            random_boxes(generator, count, 60), [1] * count, generator.integers(6, size=count), CLASSES
        )

    pairs = export(tmp_path / "in", tmp_path / "out", [*formats, "csv", "json", "pictures"], found)
    (tmp_path / "out").rename(tmp_path / "moved")
    assert rcnn("check", tmp_path / "moved") == 0
    dataset = load_dataset(tmp_path / "moved", prefer=["train"])
    assert len(dataset) == len(pairs) == 16 and any(not len(some) for _, some in pairs)
    assert "voc-dataset" in formats or dataset.classes == CLASSES
    copies = {sample: np.asarray(Image.open(sample.path), int) for sample in dataset}  # as if EXIF were unknown
    for file, some in pairs:
        original = load_image(file.path, file.page)
        (sample,) = (
            one for one, copy in copies.items() if copy.shape == original.shape and abs(copy - original).mean() < 8
        )
        assert np.array_equal(load_image(sample.path), copies[sample])
        assert [dataset.classes[label] for label in sample.labels] == some.names
        np.testing.assert_allclose(sample.boxes, some.boxes, atol=0.5 if "voc-dataset" in formats else 2e-3)


def test_plain_images_are_copied_and_others_become_what_we_saw(photos, tmp_path):
    Image.fromarray(np.uint16(blobs(0)[..., 0]) * 16).save(photos / "deep.png")
    Image.fromarray(np.dstack([blobs(0), blobs(1)[..., 0]])).save(photos / "clear.png")
    Image.fromarray(blobs(0)).save(photos / "misnamed.png", "JPEG")
    export(photos, tmp_path, ["yolo"])
    for name in ("a.jpg", "b.png"):
        assert (tmp_path / "images" / name).read_bytes() == (photos / name).read_bytes()
    for name in ("deep.png", "clear.png", "misnamed.png"):
        assert np.array_equal(Image.open(tmp_path / "images" / name, formats=["PNG"]), load_image(photos / name))


def test_the_files_are_as_other_tools_need_them(photos, tmp_path):
    boxes = [[-5, 15, 40, 90], [10, 10, 10.2, 30], [100, 0, 120, 20]]
    found = {"a": detections_of(boxes, [3, 2, 1], [2, 0, 0], CLASSES), "b": ONE[:0]}
    export(photos, tmp_path, FORMATS, lambda file: found[file.id])
    assert (tmp_path / "labels/a.txt").read_text() == "2 0.250000 0.625000 0.500000 0.750000\n"
    assert (tmp_path / "labels/b.txt").read_text() == ""
    assert tuple((tmp_path / "labels/classes.txt").read_text("utf-8").splitlines()) == CLASSES
    config = yaml.safe_load((tmp_path / "data.yaml").read_bytes())
    assert config == {"train": "images", "val": "images", "nc": 7, "names": dict(enumerate(CLASSES))}
    coco = COCO(tmp_path / "annotations/instances_default.json")
    assert {"info", "licenses"} <= coco.dataset.keys()
    assert [image["file_name"] for image in coco.loadImgs([1, 2])] == ["a.jpg", "b.png"]
    (only,) = coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds(["<b>&"])))
    assert (only["id"], only["image_id"], only["bbox"], only["area"], len(coco.anns)) == (
        1,
        1,
        [0, 15, 40, 45],
        1800,
        1,
    )
    voc = ElementTree.parse(tmp_path / "annotations/a.xml")
    assert [side.text for side in voc.iterfind("object/bndbox/*")] == ["1", "16", "40", "60"]
    assert (voc.findtext("filename"), voc.findtext("size/width"), voc.findtext("object/name")) == (
        "a.jpg",
        "80",
        "<b>&",
    )


@pytest.mark.parametrize(
    "changed", ["labels/a.txt", "labels/new.txt", "data.yaml", "annotations/b.xml", "images/b.png", "images/own.jpg"]
)
def test_a_corrected_data_set_is_left_alone(photos, tmp_path, changed):
    out = tmp_path / "out"
    export(photos, out, FORMATS)
    export(photos, out, FORMATS, lambda file: ONE[:0])
    assert not load_dataset(out).box_counts().any()
    inputs = list_inputs([photos])
    begun = Export(out, ["coco-dataset"], inputs, CLASSES)
    (out / changed).write_text("0 0.5 0.5 0.1 0.1\n")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=f"{Path(changed).name}: exists, and is not as rcnn wrote it"):
        Export(out, ["coco-dataset"], inputs, CLASSES)
    with pytest.raises(InputError, match="not as rcnn wrote it"):
        begun.write([(file, ONE) for file in inputs.files])
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_data_set_may_grow_but_keeps_nothing_stale(photos, tmp_path):
    export(photos / "a.jpg", tmp_path / "out", ["yolo"])
    export(photos, tmp_path / "out", ["yolo"])
    assert len(load_dataset(tmp_path / "out")) == 2
    with pytest.raises(InputError, match=r"b\.png: is from a run on other images"):
        export(photos / "a.jpg", tmp_path / "out", ["yolo"])


def test_copies_are_inputs_only_where_there_is_nothing_else(photos, tmp_path):
    for out in (photos, photos, tmp_path / "out"):
        assert [file.path.parent for file, _ in export(photos, out, ["yolo"])] == [photos] * 2
    assert [file.id for file in list_inputs([tmp_path / "out"]).files] == ["a", "b"]


def test_detect_then_check(photos, tmp_path, capsys):
    (photos / "broken.jpg").write_bytes(b"")
    flags = "--model", MODEL, "--keep-all", "--out", tmp_path / "out", "--formats", "yolo", "json"
    assert rcnn("detect", photos, *flags) == 1
    count = sum(len(image["detections"]) for image in json.loads((tmp_path / "out/detections.json").read_bytes()))
    checked = rcnn_json(capsys, "check", tmp_path / "out")
    assert (checked["images"], checked["boxes"], checked["errors"]) == (2, count, []) and count


def test_records_are_plain_values():
    records = detections_of([[1, 2, 3.1, 4]], [0.7]).records(image="a")
    assert json.dumps(records) == json.dumps(
        [{"image": "a", "class": "thing", "score": 0.7, "x1": 1.0, "y1": 2.0, "x2": 3.1, "y2": 4.0}]
    )
    assert ONE[:0].records() == []


def test_a_notebook_shows_the_selected_boxes_on_the_image():
    found = detections_of([[400, 400, 1200, 800], [1600, 200, 2000, 900]], [2, 1], [0, 2], CLASSES)
    found = found.with_image(np.zeros((1120, 2240, 3), np.uint8))
    page = found[found.names == "<b>&"]._repr_html_()
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', page)[1]))), int)
    assert picture.shape == (280, 560, 3) and picture[:, :350].max() < 10
    assert picture[150, 400:402].mean() == pytest.approx(np.mean(class_colour(2)), abs=40)
    assert "<b>" not in page and "Nothing found" in found[:0]._repr_html_()
    assert "<img" in Detector.load(MODEL)(blobs(0))._repr_html_()


def test_arrays_give_what_the_same_labels_in_a_file_do(tmp_path):
    given = {
        save_image(tmp_path / "a.png"): (
            np.array([[1, 2, 30, 40], [50, 9, 99, 70], [5, 5, 5, 9]]),
            ["dog", "Cat ", "dog"],
        ),
        str(save_turned(tmp_path / "b.jpg", 6)): ([[0, 0, 50, 75], [3, 3, 9, 9]], "cat"),
        save_image(tmp_path / "sub/a.png"): ([], []),
    }
    rows = [
        "a.png,dog,1,2,30,40",
        "a.png,Cat,50,9,99,70",
        "a.png,dog,5,5,5,9",
        "b.jpg,cat,0,0,50,75",
        "b.jpg,cat,3,3,9,9",
    ]
    (tmp_path / "boxes.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows, "sub/a.png,,,,,"]))
    ours, read = Dataset.from_boxes(given), load_dataset(tmp_path)
    assert (ours.classes, ours.files, ours.summary()) == (("cat", "dog"), read.files, read.summary())
    for one, other in zip(ours, read, strict=True):
        assert (one.shape, one.boxes.tolist(), one.labels.tolist()) == (
            other.shape,
            other.boxes.tolist(),
            other.labels.tolist(),
        )
    assert ours[0].boxes.tolist() == [[1, 2, 30, 40], [50, 9, 80, 60]]


def test_declared_classes_keep_their_order_and_take_indices(photos):
    box = [[1, 2, 30, 40]]
    dataset = Dataset.from_boxes({photos / "a.jpg": (box, np.array([2])), photos / "b.png": (box, ["z"])}, list("zyx"))
    assert (dataset.classes, [sample.labels.tolist() for sample in dataset]) == (("z", "y", "x"), [[2], [0]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (([[0.1, 0.1, 0.5, 0.5]], ["cat"]), "fractions"),
        (([[30, 30, 10, 10]], ["cat"]), "x1 <= x2"),
        (([[0, 0, np.nan, 9]], ["cat"]), "finite"),
        (([0, 0, 9, 9], ["cat"]), r"shape \(N, 4\)"),
        (([[0, 0, 9, 9]], ["cat", "cat"]), "as many names"),
        (([[0, 0, 9, 9]], [" "]), "no name"),
        (([[0, 0, 9, 9]], [np.nan]), "neither a name nor an index"),
        (([[0, 0, 9, 9]], ["dog"]), "not among"),
        (([[0, 0, 9, 9]], [-1]), "not among"),
        (np.zeros((2, 4)), "a pair"),
    ],
)
def test_a_mistake_in_arrays_names_the_image(photos, given, message):
    with pytest.raises(InputError, match=rf"a\.jpg: .*{message}"):
        Dataset.from_boxes({photos / "a.jpg": given}, ["cat"])


def test_absent_and_repeated_images_are_refused(photos):
    for paths, message in [(["c.jpg"], "No such file"), (["a.jpg", "../photos/a.jpg"], "twice"), ([], "dictionary")]:
        with pytest.raises(InputError, match=message):
            Dataset.from_boxes({photos / path: ([], []) for path in paths})
