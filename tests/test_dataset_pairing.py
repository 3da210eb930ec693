"""Each label goes to its own image, or to none."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import rcnn, rcnn_json
from small_folders import CAT, CAT_ROW, DOG, DOG_ROW, NAMES, build, coco, read

from rcnn_jax import InputError, load_dataset

CLASSES = {"classes.txt": "cat\ndog"}
PAIRED = {
    "a missing twin": ("cam2/1.jpg", {"a.json": coco(("cam1/1.jpg", "cat"), ("cam2/1.jpg", "dog"))}, "cam2/1.jpg:dog"),
    "a twin that no label claims": (
        "left/2.jpg right/1.jpg",
        {"a.json": coco(("left/1.jpg", "cat"), ("left/2.jpg", "dog"))},
        "left/2.jpg:dog",
    ),
    "a numbered sibling": (
        "cam2/1.jpg 2.jpg",
        {"a.json": coco(("cam1/1.jpg", "cat"), ("2.jpg", "dog"))},
        "2.jpg:dog",
    ),
    "another file's twin": (
        "left/1.jpg",
        {"left/a.json": coco(("1.jpg", "cat")), "right/a.json": coco(("1.jpg", "dog"))},
        "left/1.jpg:cat",
    ),
    "a twin in another case": ("A.jpg", {"a.json": coco(("A.jpg", "cat"), ("a.JPG", "dog"))}, "A.jpg:cat"),
    "a twin below labels that lie beside their images": ("2.jpg x/1.jpg", {"1.xml": CAT, "2.xml": DOG}, "2.jpg:dog"),
    "a thumbnail": (
        "images/2.jpg thumbs/1.jpg",
        {"a.json": coco(("1.jpg", "cat"), ("2.jpg", "dog"))},
        "images/2.jpg:dog",
    ),
    "one folder divided by two files": (
        "train/a.jpg train/b.jpg",
        {"train.json": coco(("a.jpg", "cat")), "val.json": coco(("b.jpg", "dog"))},
        "train/a.jpg:cat train/b.jpg:dog",
    ),
    "mirrored folders": ("images/x/1.jpg", {"labels/x/1.xml": CAT, "labels/y/1.xml": DOG}, "images/x/1.jpg:cat"),
    "mirrored under free names": (
        "raw/x/1.jpg raw/y/1.jpg",
        {"truth/x/1.xml": CAT, "truth/y/1.xml": DOG, "truth/z/1.xml": DOG},
        "raw/x/1.jpg:cat raw/y/1.jpg:dog",
    ),
    "side by side under free names": (
        "x/raw/1.jpg y/raw/1.jpg y/raw/2.jpg",
        {"x/truth/1.xml": CAT, "y/truth/1.xml": DOG, "z/truth/2.xml": CAT},
        "x/raw/1.jpg:cat y/raw/1.jpg:dog",
    ),
    "a mask is no photograph": (
        "JPEGImages/a.jpg SegmentationClass/b.png",
        {"Annotations/a.xml": CAT, "Annotations/b.xml": DOG},
        "JPEGImages/a.jpg:cat",
    ),
    "flat labels, nested images": (
        "images/a.jpg images/more/b.jpg",
        {"Annotations/a.xml": CAT, "Annotations/b.xml": DOG},
        "images/a.jpg:cat images/more/b.jpg:dog",
    ),
    "another machine's paths": (
        "images/x/1.jpg images/y/1.jpg",
        {"a.json": coco(("C:\\me\\x\\1.jpg", "cat"), ("/home/me/y/1.jpg", "dog"))},
        "images/x/1.jpg:cat images/y/1.jpg:dog",
    ),
    "a path from the top": (
        "train/images/1.jpg val/images/1.jpg",
        {"train/a.json": coco(("train/images/1.jpg", "cat"))},
        "train/images/1.jpg:cat",
    ),
    "another case and Unicode form": ("e\u0301.JPG", {"a.json": coco(("\xe9.jpg", "cat"))}, "e\u0301.JPG:cat"),
    "converted images": ("a.png", {"a.json": coco(("a.jpg", "cat"))}, "a.png:cat"),
    "a twin of another type": ("a.png b.jpg", {"a.json": coco(("a.jpg", "cat"), ("b.jpg", "dog"))}, "b.jpg:dog"),
    "a YAML with VOC's folders": (
        "JPEGImages/a.jpg",
        {"annotations/a.txt": DOG_ROW, "data.yaml": f"train: JPEGImages\n{NAMES}"},
        "JPEGImages/a.jpg:dog",
    ),
    "a label named with the suffix": ("a.jpg a.png", {"a.jpg.xml": CAT, "a.png.xml": DOG}, "a.jpg:cat a.png:dog"),
    "<filename> between two": (
        "a.jpg a.png",
        {"a.xml": CAT.replace("<size>", "<filename>a.png</filename><size>")},
        "a.png:cat",
    ),
    "two entries for one file": (
        "a.jpg",
        {"a.json": coco(("a.jpg", "cat"), ("./a.jpg", "dog"), ("a.jpg", "cat"))},
        "a.jpg:cat+dog",
    ),
    "two files that agree": ("a.jpg", dict.fromkeys(["x.json", "y.json"], coco(("a.jpg", "cat"))), "a.jpg:cat"),
    "Label Studio's YOLO": (
        "images/a.jpg",
        CLASSES | {"labels/a.txt": DOG_ROW, "notes.json": {"categories": [{"id": 0, "name": "cat"}]}},
        "images/a.jpg:dog",
    ),
    "Roboflow's Darknet": (
        "train/a.jpg train/b.jpg",
        {"train/_darknet.labels": "cat\ndog", "train/a.txt": DOG_ROW, "README.roboflow.txt": "Hello"},
        "train/a.jpg:dog train/b.jpg:",
    ),
    "no class list": ("images/a.jpg", {"labels/a.txt": DOG_ROW}, "images/a.jpg:1"),
    "a YAML of names alone": ("images/a.jpg", {"labels/a.txt": DOG_ROW, "data.yaml": NAMES}, "images/a.jpg:dog"),
    "XML converted in place": ("a.jpg", CLASSES | {"a.xml": DOG, "a.txt": DOG_ROW}, "a.jpg:dog"),
    "XML converted with no class list": ("a.jpg", {"a.xml": DOG, "a.txt": DOG_ROW}, "a.jpg:dog"),
    "captions beside XML": ("a.jpg", {"a.xml": DOG, "a.txt": "a dog", "scores.csv": "a,b\n1,2"}, "a.jpg:dog"),
    "a class list beside XML": ("a.jpg", CLASSES | {"a.xml": DOG, "train.txt": "a"}, "a.jpg:dog"),
}


@pytest.mark.parametrize("case", PAIRED)
def test_labels_find_their_own_images(tmp_path, monkeypatch, case):
    images, files, expected = PAIRED[case]
    assert read(build(tmp_path, images, files)) == expected
    monkeypatch.chdir(tmp_path)
    assert read(Path()) == expected


REFUSED = {
    "no images": ("", {"Annotations/a.xml": CAT}, None, r"no images; .*a\.xml"),
    "no images for COCO": ("", {"a.json": coco(("a.jpg", "cat"))}, None, r"no images; .*a\.jpg"),
    "no images for YOLO": ("", {"labels/a.txt": CAT_ROW, "data.yaml": f"train: images\n{NAMES}"}, None, "no images"),
    "val without images": (
        "train/images/1.jpg",
        {"train/annotations/1.xml": CAT, "val/annotations/1.xml": DOG},
        "val",
        "no images in the split val",
    ),
    "COCO's val without images": (
        "train2017/1.jpg",
        {f"annotations/instances_{split}2017.json": coco(("1.jpg", "cat")) for split in ("train", "val")},
        "val",
        "no images in the split val",
    ),
    "two images of a name": ("x/a.jpg y/a.jpg", {"a.json": coco(("a.jpg", "cat"))}, None, "could be .* or "),
    "two versions of the labels": (
        "images/a.jpg",
        {"labels/a.xml": CAT, "labels_v2/a.xml": DOG},
        None,
        "both label a, differently",
    ),
    "two class lists": ("a.jpg", {"a.txt": CAT_ROW, "coco.names": "x", "obj.names": "y"}, None, "different classes"),
    "two YAMLs": (
        "a.jpg",
        {"a.txt": CAT_ROW, "x.yaml": "train: .\nnames: [x]", "y.yaml": "train: .\nnames: [y]"},
        None,
        r"x\.yaml and .*y\.yaml both label",
    ),
    "formats that differ": ("a.jpg", CLASSES | {"a.xml": CAT, "a.txt": DOG_ROW}, None, r"a\.xml \(VOC\), .*a\.txt"),
    "a format that is not read": (
        "a.jpg b.jpg",
        {"via.json": {"a.jpg1": {"regions": []}}},
        None,
        r"found no VOC .* LabelMe .* holds 2 \.jpg, 1 \.json \(via\.json starts .*regions",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_paired_is_named(tmp_path, case):
    images, files, split, cause = REFUSED[case]
    with pytest.raises(InputError, match=cause):
        load_dataset(build(tmp_path, images, files), split)
    assert rcnn("check", tmp_path, *(["--split", split] if split else [])) == 1


@pytest.mark.parametrize(("give", "name"), [("truth", "dog"), ("labels", "cat"), ("truth/a.xml", "dog")])
def test_the_label_folder_that_is_given_counts(tmp_path, give, name):
    build(tmp_path, "images/a.jpg", {"labels/a.xml": CAT, "truth/a.xml": DOG})
    assert read(tmp_path, give) == f"images/a.jpg:{name}"


@pytest.mark.parametrize(("give", "name"), [("cfg/obj.names", "y"), ("coco.names", "q"), ("mine.txt", "n")])
def test_the_class_list_that_is_given_counts(tmp_path, give, name):
    lists = {"cfg/obj.names": "x\ny", "coco.names": "p\nq", "mine.txt": "m\nn"}
    build(tmp_path, "images/a.jpg", lists | {"labels/a.txt": DOG_ROW})
    assert read(tmp_path, give) == f"images/a.jpg:{name}"


def test_a_label_folder_takes_the_class_list_beside_it(tmp_path):
    build(tmp_path, "images/a.jpg", CLASSES | {"truth/a.txt": DOG_ROW})
    assert read(tmp_path, "truth") == "images/a.jpg:dog"


@pytest.mark.parametrize("labels", [{"truth/a.xml": DOG}, {"truth/a.json": coco(("a.jpg", "dog"))}])
def test_a_label_folder_takes_the_only_pictures_beside_it(tmp_path, labels):
    build(tmp_path, "frames/a.jpg", labels | {"notes/a.md": ""})
    assert read(tmp_path, "truth") == "frames/a.jpg:dog"


@pytest.mark.parametrize(
    ("images", "files"), [("other/images/a.jpg", {}), ("other/a.jpg", {"other/a.xml": DOG}), ("x/a.jpg y/b.jpg", {})]
)
def test_a_data_set_borrows_nothing_from_its_neighbours(tmp_path, images, files):
    build(tmp_path, images, files | {"mine/a.xml": CAT})
    with pytest.raises(InputError, match=r"no images.*give a folder that holds both"):
        load_dataset(tmp_path / "mine")


def test_saved_detections_are_scored_without_the_images(tmp_path, capsys):
    results = [{"image_id": n, "category_id": 1, "bbox": [10, 20, 40, 40], "score": 1} for n in (0, 1)]
    build(tmp_path, "data/a.jpg", {"data/a.json": coco(("a.jpg", "cat"), ("b.jpg", "cat")), "found.json": results})
    assert rcnn_json(capsys, "evaluate", tmp_path / "data", "--detections", tmp_path / "found.json")["images"] == 2


@pytest.mark.parametrize(
    ("folder", "config"),
    [
        ("data/train", "path: /Users/someone/pets/data\ntrain: train/images"),
        ("train", "path: C:\\Users\\someone\\pets\ntrain: train\\images"),
        ("train", "path: ../datasets/pets\ntrain: train/images\nval: null"),
        ("train", "train: /content/pets-1/train/images\nval: /content/pets-1/valid/images"),
        ("train", "train: ../train/images\nval: ../valid/images"),
        ("train", "train: [train/images, gone/images]"),
        ("day", "extra: day/images"),
        ("Train", "path: .\nTrain: Train.txt"),
        ("Train", "path: .\ndefault: default.txt"),
    ],
)
def test_a_yamls_paths_lead_to_the_images_beside_it(tmp_path, folder, config):
    lists = dict.fromkeys(["Train.txt", "default.txt"], f"data/{folder}/images/a.jpg")
    files = {f"{folder}/labels/a.txt": DOG_ROW, "data.yaml": f"{config}\n{NAMES}"}
    build(tmp_path, f"{folder}/images/a.jpg", files | lists)
    assert read(tmp_path) == read(tmp_path, "data.yaml", prefer=["train"]) == f"{folder}/images/a.jpg:dog"


@pytest.mark.parametrize("config", ["path: {}\ntrain: images", "train: {}/images", "train: list.txt"])
def test_a_copied_folder_reads_the_copy(tmp_path, config):
    first = tmp_path / "first"
    files = {"labels/a.txt": CAT_ROW, "data.yaml": f"{config.format(first)}\n{NAMES}"}
    build(first, "images/a.jpg", files | {"list.txt": str(first / "images" / "a.jpg")})
    shutil.copytree(first, tmp_path / "copy")
    build(tmp_path, "", {"copy/labels/a.txt": DOG_ROW})
    assert read(tmp_path, "copy") == "copy/images/a.jpg:dog"


@pytest.mark.parametrize("entry", ["images", "list.txt"])
def test_a_yaml_may_lie_apart_from_its_data(tmp_path, entry):
    files = {"pets/labels/a.txt": CAT_ROW, "cfg/pets.yaml": f"path: {tmp_path / 'pets'}\ntrain: {entry}\n{NAMES}"}
    build(tmp_path, "pets/images/a.jpg", files | {"pets/list.txt": "./images/a.jpg"})
    assert read(tmp_path, "cfg/pets.yaml") == "pets/images/a.jpg:cat"


def test_one_splits_folder_takes_the_names_from_above(tmp_path):
    build(tmp_path, "valid/images/a.jpg", {"valid/labels/a.txt": DOG_ROW, "data.yaml": f"val: valid/images\n{NAMES}"})
    assert read(tmp_path, "valid") == "valid/images/a.jpg:dog"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    build(tmp_path, f"{name}/{name}.jpg", {f"{name}/{name}.xml": CAT, f"{name}/{name}2.xml": CAT})
    assert read(tmp_path) == f"{name}/{name}.jpg:cat"


def calls_to_read(root):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        load_dataset(root, prefer=["train"])
    finally:
        sys.setprofile(None)
    return calls


REPEATING = {
    "VOC": lambda names: {f"{name}/labels/1.xml": CAT for name in names},
    "VOC under free names": lambda names: {f"{name}/truth/{n}.xml": CAT for name in names for n in (1, 2)},
    "YOLO": lambda names: {f"{name}/labels/1.txt": CAT_ROW for name in names} | {f"{n}/obj.names": "x" for n in names},
    "a YAML": lambda names: {f"{name}/labels/1.txt": CAT_ROW for name in names} | {"a.yaml": f"train: .\n{NAMES}"},
    "one COCO file": lambda names: {"a.json": coco(*((f"/gone/{name}/1.jpg", "cat") for name in names))},
    "many COCO files": lambda names: {f"{name}/a.json": coco(("1.jpg", "cat")) for name in names},
    "a list": lambda names: REPEATING["VOC"](names) | {"train.txt": "\n".join(f"{n}/images/1.jpg" for n in names)},
}


@pytest.mark.parametrize("layout", REPEATING)
def test_work_is_linear_when_folders_repeat_file_names(tmp_path, layout):
    work = []
    for count in (2, 40, 160):  # the first warms up
        names = [f"clip{n}" for n in range(count)]
        images = " ".join(f"{name}/images/1.jpg" for name in names)
        work.append(calls_to_read(build(tmp_path / str(count), images, REPEATING[layout](names))))
    assert work[2] < 4.2 * work[1]
