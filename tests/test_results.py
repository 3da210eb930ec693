"""Detections keep their meaning: when selected by name, and when written as COCO results and read back."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, detections_of, rcnn, rcnn_json, sample_of, save_image
from PIL import Image
from pycocotools.coco import COCO

from rcnn_jax import Dataset, InputError, load_dataset
from rcnn_jax.datasets.coco import to_xywh
from rcnn_jax.datasets.inputs import list_inputs
from rcnn_jax.evaluation.export import Export
from rcnn_jax.evaluation.files import read_coco

MODEL = Path(__file__).parent / "fixtures" / "model-format-1"


def test_names_select_and_remain_a_list():
    found = detections_of([[0, 0, 1, 1]] * 3, [3, 2, 1], [0, 1, 0], ("cat", "dog"))
    names, plain = found.names, ["cat", "dog", "cat"]
    assert found[names == "cat"].scores.tolist() == [3, 1]
    assert found[(names != "cat") & (found.scores > 0)].names == ["dog"]
    assert len(found[names == "cow"]) == len(found[:0][found[:0].names == "cat"]) == 0
    assert (names == plain, plain == names, names != plain, names == ["cat"]) == (True, True, False, False)
    assert (str(names), json.dumps(names), " ".join(names)) == (str(plain), json.dumps(plain), "cat dog cat")
    assert (names.count("cat"), "dog" in names, type(names[0]), names[1:]) == (2, True, str, plain[1:])


def dataset_of(paths):
    """A data set of these files by id, with the classes dog (7) and cat (1)."""
    samples = tuple(replace(sample_of([[0, 0, 9, 9]]), id=image_id, path=path) for image_id, path in paths.items())
    return Dataset(("dog", "cat"), samples, category_ids={"dog": 7, "cat": 1})


def export(folder, out, classes=("cow", "cat", "dog")):
    """Results in which the nth image of the folder has one detection of each class, with the score n."""
    inputs, count = list_inputs([folder]), len(classes)
    found = [
        (file, detections_of([[0, 0, 9, 9]] * count, [n] * count, range(count), classes))
        for n, file in enumerate(inputs.files)
    ]
    Export(out, ["coco"], inputs, classes).write(found)
    return out / "coco_results.json"


def scores_of(results, paths):
    return [sorted(set(some.scores.tolist())) for some in read_coco(results, dataset_of(paths))]


@pytest.fixture
def photos(tmp_path):
    return [save_image(tmp_path / "photos" / name, n) for n, name in enumerate(["a/1.png", "a/2.png", "b/1.png"])]


def test_our_results_are_matched_by_content_and_class_name(photos, tmp_path):
    results = export(tmp_path / "photos", tmp_path)
    assert scores_of(results, {2: photos[0], 1: photos[1], 0: photos[2]}) == [[0], [1], [2]]
    assert read_coco(results, dataset_of({1: photos[0]}))[0].names == ["cat", "dog"]
    renamed, namesake = Path(shutil.move(photos[2], tmp_path / "2.png")), save_image(tmp_path / "c" / "1.png", 9)
    assert scores_of(results, {"2": renamed, "1": namesake}) == [[2], []]


def test_copies_and_later_pages_are_not_counted_twice(tmp_path):
    path = save_image(tmp_path / "in" / "a.tif")
    Image.fromarray(blobs(0)).save(path, save_all=True, append_images=[Image.fromarray(blobs(1))])
    copy = Path(shutil.copy(path, path.with_stem("b")))
    assert scores_of(export(path.parent, tmp_path), {1: path, 2: copy}) == [[0], [2]]


def test_without_the_images_a_name_serves_if_it_is_unique(photos, tmp_path):
    results = export(tmp_path / "photos", tmp_path)
    assert scores_of(results, {1: tmp_path / "2.png", 2: tmp_path / "3.png"}) == [[1], []]
    with pytest.raises(InputError, match=r"several images are named 1\.png"):
        scores_of(results, {1: tmp_path / "1.png"})


def test_results_of_other_pictures_or_classes_are_refused(photos, tmp_path):
    with pytest.raises(InputError, match=r"none of its classes \(cow\)"):
        scores_of(export(tmp_path / "photos", tmp_path, ["cow"]), {1: photos[0]})
    results = export(tmp_path / "photos", tmp_path)
    with pytest.raises(InputError, match="none of its images"):
        scores_of(results, {2: save_image(tmp_path / "2.png", 9)})
    with pytest.raises(InputError, match=r"2\.png has changed"):
        scores_of(results, {1: photos[0], 2: save_image(photos[1], 9)})


def test_small_scores_keep_their_order(photos, tmp_path):
    inputs, found = list_inputs(photos[:1]), detections_of([[0, 0, 9, 9]] * 2, [2e-9, 1e-9], classes=("cat",))
    Export(tmp_path, ["coco"], inputs, ["cat"]).write([(inputs.files[0], found)])
    (back,) = read_coco(tmp_path / "coco_results.json", dataset_of({1: photos[0]}))
    np.testing.assert_array_equal(back.scores, found.scores)


def plain_results(folder, *entries):
    results = [{"category_id": 1, "bbox": [0, 0, 9, 9], "score": n} | entry for n, entry in enumerate(entries)]
    (folder / "plain.json").write_text(json.dumps(results))
    return folder / "plain.json"


@pytest.mark.parametrize(
    ("entries", "files", "scores"),
    [
        ([], {1: "2.png"}, [[]]),
        ([{"image_id": 1}, {"image_id": 2.0}], {1: "2.png", 2: "1.png"}, [[0], [1]]),
        ([{"image_id": "1"}, {"image_id": 1}], {1: "a.png"}, [[0, 1]]),
        ([{"image_id": 12}], {"0012": "0012.png"}, [[0]]),
        ([{"image_id": 1, "file_name": "1.png"}], {1: "2.png", 2: "1.png"}, [[], [0]]),
        ([{"image_id": 1, "file_name": "x.png", "category_name": "feline"}], {1: "2.png"}, [[0]]),
    ],
)
def test_another_detectors_ids_are_believed_unless_contradicted(tmp_path, entries, files, scores):
    assert scores_of(plain_results(tmp_path, *entries), {i: tmp_path / name for i, name in files.items()}) == scores


@pytest.mark.parametrize(
    ("image_id", "files"), [("1", {1: "2.png", 2: "1.png"}), (12, {"012": "012.png", "0012": "0012.png"})]
)
def test_an_id_that_could_be_either_of_two_images_is_refused(tmp_path, image_id, files):
    with pytest.raises(InputError, match=r"plain\.json: the image_id .* could be"):
        scores_of(plain_results(tmp_path, {"image_id": image_id}), {i: tmp_path / name for i, name in files.items()})


def write_shuffled_coco(dataset, folder):
    """The data set with numbers for file names, other numbers for ids, and its classes in reverse."""
    folder.mkdir()
    images, annotations = [], []
    for n, sample in enumerate(dataset):
        shutil.copy(sample.path, folder / f"{n}.png")
        images.append({"id": (n + 1) % len(dataset), "file_name": f"{n}.png"})
        for box, label in zip(sample.boxes.tolist(), sample.labels.tolist(), strict=True):
            annotation = {"image_id": images[-1]["id"], "category_id": len(dataset.classes) - label}
            annotations.append(annotation | {"id": len(annotations), "bbox": to_xywh(box)})
    categories = [{"id": len(dataset.classes) - n, "name": name} for n, name in enumerate(dataset.classes)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return folder


def test_results_on_a_plain_folder_score_as_the_model_does(scenes, tmp_path, capsys):
    coco = write_shuffled_coco(load_dataset(scenes, "test"), tmp_path / "coco")
    flags, results = ("--model", MODEL, "--keep-all", "--out", tmp_path, "--formats", "coco"), "coco_results.json"
    assert rcnn("detect", coco, *flags) == 0
    for data, protocol in [(coco, "voc07"), (coco, "coco"), (scenes, "voc12")]:
        direct = rcnn_json(capsys, "evaluate", data, "--protocol", protocol, "--model", MODEL)
        exported = rcnn_json(capsys, "evaluate", data, "--protocol", protocol, "--detections", tmp_path / results)
        assert direct["map"] > 0
        assert exported["ap"] == pytest.approx(direct["ap"])
    assert rcnn("detect", coco / "coco.json", *flags) == 0
    assert COCO(coco / "coco.json").loadRes(str(tmp_path / results)).anns
