import codecs
import json

import annotation_writers as writers
import numpy as np
import pytest
from annotation_writers import CLASSES, IMAGES, LAYOUTS, voc_xml, write
from helpers import rcnn, rcnn_json, save_image
from PIL import Image

from rcnn_jax import InputError, load_dataset, load_image
from rcnn_jax.datasets import parsing


def contents(dataset):
    return {
        sample.path.stem: [
            (dataset.classes[n], *box) for n, box in zip(sample.labels, sample.boxes.round(3).tolist(), strict=True)
        ]
        for sample in dataset
    }


def one_voc_image(folder, xml):
    save_image(folder / "a.jpg")
    write(folder / "a.xml", xml)
    return load_dataset(folder)


SAVED_AS = {
    "clean": lambda content: content,
    "bom": lambda content: codecs.BOM_UTF8 + content,
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "blank lines": lambda content: b"\n" + content.replace(b"\n", b"\n\n"),
    "stray spaces": lambda content: (
        content.replace(b"\n", b"  \n").replace(b"<name>", b"<name> ").replace(b" 0.", b" \t0.")
    ),
}


@pytest.mark.parametrize("saved_as", [*SAVED_AS, "upper-case extensions"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_loads_the_same_boxes_however_it_was_saved(tmp_path, layout, saved_as):
    LAYOUTS[layout](tmp_path)
    for path in list(tmp_path.rglob("?*.*")):
        if saved_as not in SAVED_AS:
            path.rename(path.with_suffix(path.suffix.upper()))
        elif path.suffix != ".jpg":
            path.write_bytes(SAVED_AS[saved_as](path.read_bytes()))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    dataset = load_dataset(tmp_path)
    assert (list(dataset.classes), contents(dataset)) == (CLASSES, IMAGES)


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("voc devkit", "Annotations"),
        ("coco", "annotations/instances_train2017.json"),
        ("ultralytics", "data.yaml"),
        ("darknet", "obj.names"),
        ("cvat", "annotations.xml"),
        ("labelme", "labels"),
        ("label studio", "project.json"),
        ("csv", "boxes.csv"),
    ],
)
def test_the_annotation_file_serves_for_its_folder(tmp_path, layout, file):
    LAYOUTS[layout](tmp_path)
    dataset = load_dataset(tmp_path / file)
    assert contents(dataset) == IMAGES
    assert all(sample.path.exists() for sample in dataset)


def test_several_formats_are_listed_as_choices_once_they_differ(tmp_path):
    writers.voc(tmp_path, "images")
    writers.cvat(tmp_path)
    assert contents(load_dataset(tmp_path)) == IMAGES
    write(tmp_path / "Annotations" / "empty.xml", voc_xml([("Cat", 1, 1, 9, 9)]))
    with pytest.raises(InputError, match=r"Annotations \(VOC\), .*annotations\.xml \(CVAT\)"):
        load_dataset(tmp_path)


def test_voc_as_tools_really_write_it(tmp_path):
    box = "<bndbox><ymax>30</ymax><xmax>48.5</xmax><ymin>3</ymin><xmin>0</xmin></bndbox>"
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    wrong = "<filename>other.png</filename><size><width>0</width><height>999</height></size>"
    dataset = one_voc_image(
        tmp_path, f"<annotation>{wrong}<object>{part}{box}<name>person</name></object></annotation>"
    )
    assert contents(dataset) == {"a": [("person", 0, 2, 48.5, 30)]}
    assert (dataset[0].shape, dataset[0].difficult.tolist(), dataset.notes) == ((60, 80), [False], ())


def test_voc_pairs_with_the_photographs_not_the_masks(tmp_path):
    writers.voc(tmp_path)
    save_image(tmp_path / "SegmentationClass" / "empty.png")
    assert {sample.path.parent.name for sample in load_dataset(tmp_path)} == {"JPEGImages"}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_exif_rotation_turn_with_the_image(tmp_path, orientation):
    stored, exif = np.zeros((60, 80), np.uint8), Image.Exif()
    stored[5:20, 10:40], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    write(tmp_path / "a.xml", voc_xml([("x", 10, 5, 40, 20)], "<size><width>80</width><height>60</height></size>"))
    rows, columns = np.nonzero(load_image(tmp_path / "a.png")[..., 0])
    assert load_dataset(tmp_path)[0].boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


def test_bad_boxes_are_mended_and_counted(tmp_path):
    dataset = one_voc_image(tmp_path, voc_xml([("x", 9, 9, 9, 20), ("x", 70, 50, 99, 99), ("x", 90, 0, 99, 9)]))
    assert contents(dataset) == {"a": [("x", 70, 50, 80, 60)]}
    assert dataset.summary().endswith("boxes clipped to the image: 1; boxes dropped for having no area: 2")


def test_an_image_without_xml_is_unlabelled_not_background(tmp_path, capsys):
    writers.voc(tmp_path)
    save_image(tmp_path / "JPEGImages" / "new.jpg")
    write(tmp_path / "ImageSets" / "Main" / "test.txt", "new\n")
    assert "new" not in contents(load_dataset(tmp_path))
    assert "unlabelled images skipped: 1" in load_dataset(tmp_path).summary()
    assert [file.id for file in load_dataset(tmp_path, "test").files] == ["new"]
    assert rcnn("evaluate", tmp_path, "--detections", write(tmp_path / "none.json", "[]")) == 1
    assert "no labelled objects" in capsys.readouterr().err


def test_a_split_file_sets_the_order_and_its_mistakes_are_named(tmp_path):
    writers.voc(tmp_path)
    ids = write(tmp_path / "mine.txt", "empty\r\n\r\n data\\obj\\a.1.jpg \r\n")
    assert [sample.id for sample in load_dataset(tmp_path, ids)] == ["empty", "a.1"]
    with pytest.raises(InputError, match=r"val\.txt: 'gone' is no image"):
        load_dataset(tmp_path, write(tmp_path / "val.txt", "gone"))
    with pytest.raises(InputError, match="its splits: val"):
        load_dataset(tmp_path, "train")


def test_coco_keeps_its_ids_and_sets_crowds_apart(tmp_path):
    writers.coco(tmp_path, ".", "a.json")
    document = writers.coco_document()
    document["annotations"][1]["iscrowd"] = 1
    dataset = load_dataset(write(tmp_path / "a.json", json.dumps(document)))
    assert ([sample.id for sample in dataset], list(dataset.category_ids.values())) == ([0, 5, 10], [1, 7, 8, 90])
    assert (dataset[0].labels.tolist(), dataset[0].crowd_labels.tolist()) == ([1], [3])


def test_coco_ids_may_be_floats_or_text_and_an_empty_export_is_named(tmp_path):
    writers.coco(tmp_path, ".", "a.json")
    document = writers.coco_document()
    for image in document["images"]:
        image["id"] = float(image["id"])
    document["annotations"][0] |= {"image_id": "0", "category_id": 7.0}
    dataset = load_dataset(write(tmp_path / "a.json", json.dumps(document)))
    assert (contents(dataset), [str(sample.id) for sample in dataset]) == (IMAGES, ["0", "5", "10"])
    write(tmp_path / "valid" / "_annotations.coco.json", "")
    with pytest.raises(InputError, match=r"_annotations\.coco\.json: Expecting value"):
        load_dataset(tmp_path)


def test_roboflows_splits_may_repeat_ids_and_names(tmp_path):
    for split in ("train", "valid"):
        writers.coco(tmp_path, split, f"{split}/_annotations.coco.json")
    assert {sample.path.parent.name for sample in load_dataset(tmp_path, "val")} == {"valid"}
    assert load_dataset(tmp_path, prefer=["test", "train"]).split == "train"
    assert len({sample.id for sample in load_dataset(tmp_path)}) == 6


@pytest.mark.parametrize("field", ["image_id", "category_id"])
def test_unknown_coco_ids_name_the_file(tmp_path, field):
    document = writers.coco_document()
    document["annotations"][0][field] = 77
    with pytest.raises(InputError, match=rf"a\.json: .*unknown {field.replace('_', ' ')} 77"):
        load_dataset(write(tmp_path / "a.json", json.dumps(document)))


def test_yolo_polygons_absent_files_and_odd_names(tmp_path):
    writers.ultralytics(tmp_path)
    write(tmp_path / "data.yaml", "train: images/train\nnames: [no, 007, x, y]")
    write(tmp_path / "labels" / "train" / "a.1.txt", "1 0.25 0.5 0.5 0.1 0.75 1.0\n")
    (tmp_path / "labels" / "train" / "b é.txt").unlink()
    dataset = load_dataset(tmp_path)
    assert contents(dataset) == {"a.1": [("007", 20, 6, 60, 60)], "b é": [], "empty": []}
    assert (dataset.classes[0], dataset.summary().endswith("background images: 2")) == ("no", True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9 .5 .5 .1 .1", "index 9"),
        ("0 0,5 .5 .1 .1", "'0,5'"),
        ("0 40 30 9 9", "not pixels"),
        ("0 .5 .5 .1", "4 fields"),
        ("0 .3 .5 .4 .5 .2 .3 .9", "may be keypoints"),
        ("0 .95 .3 .5 .4 .5", "score must come last"),
    ],
)
def test_bad_yolo_rows_name_file_line_and_cause(tmp_path, row, cause):
    writers.darknet(tmp_path)
    write(tmp_path / "obj_train_data" / "empty.txt", f"\n{row}")
    with pytest.raises(InputError, match=rf"empty\.txt, line 2: .*{cause}"):
        load_dataset(tmp_path)


def test_cvats_rotated_boxes_and_polygons_give_their_enclosing_boxes(tmp_path):
    save_image(tmp_path / "a.jpg")
    shapes = (
        '<box label="x" xtl="20" ytl="25" xbr="60" ybr="35" rotation="90"/><polygon label="x" points="1,2;9,4;5,8"/>'
    )
    write(tmp_path / "annotations.xml", f'<annotations><image name="a.jpg">{shapes}</image></annotations>')
    assert contents(load_dataset(tmp_path)) == {"a": [("x", 35, 10, 45, 50), ("x", 1, 2, 9, 8)]}


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>', "XML entity"),
        ("<annotation>" + "<a>" * 99, "nested deeper"),
        ("<annotation><object>", "line 1"),
        (voc_xml([("x", 1, 1, "4,5", 9)]), "<xmax> is '4,5'"),
    ],
)
def test_bad_xml_names_file_and_cause(tmp_path, xml, cause):
    with pytest.raises(InputError, match=rf"a\.xml: .*{cause}"):
        one_voc_image(tmp_path, xml)


def test_oversized_and_overnested_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="nested too deeply"):
        load_dataset(write(tmp_path / "a.json", '{"images": ' + "[" * 10**6))
    monkeypatch.setattr(parsing, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load_dataset(tmp_path / "a.json")


def test_check_counts_draws_and_lists_every_problem(tmp_path, capsys):
    writers.voc(tmp_path)
    summary = rcnn_json(capsys, "check", tmp_path, "--sheet", tmp_path / "JPEGImages" / "sheet.jpg")
    assert (summary["images"], summary["boxes"], summary["classes"]) == (3, 4, CLASSES)
    assert load_image(tmp_path / "JPEGImages" / "sheet.jpg").shape[1] > 3 * 280
    assert rcnn_json(capsys, "check", tmp_path) == summary
    write(tmp_path / "Annotations" / "empty.xml", "<annotation>")
    write(tmp_path / "JPEGImages" / "a.1.jpg", "")
    assert rcnn("check", tmp_path) == 1
    errors = [line for line in capsys.readouterr().out.splitlines() if line.startswith("error")]
    assert ["empty.xml" in errors[0], "a.1.jpg" in errors[1]] == [True, True]


@pytest.mark.parametrize(
    ("folder", "split", "images", "boxes"),
    [
        ("VOC2007", "val", 636, 1940),
        ("raccoon", None, 200, 217),
        ("formats/coco_roboflow", "train", 16, 43),
        ("formats/coco_roboflow", "valid", 8, 30),
        ("formats/voc_flat", None, 10, 12),
        ("formats/yolo", None, 10, 58),
    ],
)
def test_real_exports(data, folder, split, images, boxes):
    dataset = load_dataset(data / folder, split)
    assert (len(dataset), dataset.box_counts().sum()) == (images, boxes)
