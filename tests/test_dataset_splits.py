"""Which images a split holds, and which ones training and scoring take by default."""

import pytest
from small_folders import CAT, CAT_ROW, NAMES, build, coco, read, xml

from rcnn_jax import InputError, load_dataset

TRAINING, SCORING = ["train"], ["val", "test"]


def stems(root, split=None, prefer=()):
    return "".join(sample.path.stem for sample in load_dataset(root, split, prefer))


def beside(root, paths, files=None):
    """Images with their XML beside them."""
    labels = {f"{path}.xml": CAT for path in paths.split()}
    return build(root, " ".join(f"{path}.jpg" for path in paths.split()), labels | (files or {}))


def devkit(root, ids, **lists):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    labels = {f"Annotations/{one}.xml": CAT for one in ids}
    return build(root, " ".join(f"JPEGImages/{one}.jpg" for one in ids), files | labels)


@pytest.mark.parametrize(
    ("paths", "trained", "scored"),
    [
        ("training/a validation/b testing/c", "a", "b"),
        ("Train_set/a TestImages/b", "a", "b"),
        ("train_val/a test-dev2017/b", "a", "b"),
        ("train_test_split/train/a train_test_split/test/b", "a", "b"),
        ("test_project/train/a test_project/valid/b", "a", "b"),
        ("day1/a day2/b test/c", "ab", "c"),
        ("train/a unseen/b", "a", "b"),
        ("traindata/a testimages/b", "a", "b"),
        ("petsTrain/a petsVal/b", "a", "b"),
        ("contest/a valve/b", "ab", "ab"),
    ],
)
def test_folders_name_the_splits(tmp_path, paths, trained, scored):
    beside(tmp_path, paths)
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, prefer=SCORING)) == (trained, scored)


@pytest.mark.parametrize(
    ("lists", "trained", "scored"),
    [
        ({"trainval": "a\nb", "test": "c"}, "ab", "c"),
        ({"train": "a", "val": "b", "trainval": "a\nb", "test": "c"}, "a", "b"),
        ({"trainval": "a\nb", "val": "b", "test": "c"}, "a", "b"),
        ({"test": "c"}, "ab", "c"),
        ({"train": "a\nb", "test": "b\nc"}, "a", "bc"),
        ({"train_list": "b 1\na 2", "val_list": "c 1"}, "ba", "c"),
        ({"cat_train": "a.jpg  1\nb.jpg -1", "dog_train": "a.jpg -1\nb.jpg  0", "cat_val": "c.jpg -1"}, "ab", "c"),
        ({"train": "JPEGImages/a.jpg Annotations/a.xml", "cat_train": "b 1"}, "a", "bc"),
    ],
)
def test_lists_name_the_splits(tmp_path, lists, trained, scored):
    devkit(tmp_path, "abc", **lists)
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, prefer=SCORING)) == (trained, scored)


def test_a_listed_name_may_end_in_a_number(tmp_path):
    picture = (beside(tmp_path, "a") / "a.jpg").read_bytes()
    build(tmp_path, "", {"a 1.jpg": picture, "a 1.xml": CAT, "val.txt": "a 1", "test.txt": "a 1 -1\na 7"})
    assert (stems(tmp_path, "val"), stems(tmp_path, "test")) == ("a 1", "a 1a")


def test_a_devkit_gives_both_its_years(tmp_path):
    devkit(tmp_path / "VOC2007", "abc", trainval="a\nb", test="c")
    devkit(tmp_path / "VOC2012", "ade", train="a", val="d", trainval="a\nd")
    assert (stems(tmp_path, "trainval"), stems(tmp_path, "VOC2012")) == ("abad", "ade")
    trained = [sample.path.parts[-3] for sample in load_dataset(tmp_path, prefer=TRAINING)]
    assert trained == ["VOC2007", "VOC2007", "VOC2012"]


@pytest.mark.parametrize("above", ["", "train/"])
def test_a_folder_of_trains_is_a_class(tmp_path, above):
    labels = {f"{above}bus/a.xml": xml("bus"), f"{above}train/b.xml": xml("train")}
    held_out = {"test/bus/c.xml": xml("bus"), "test/train/d.xml": xml("train")} if above else {}
    build(tmp_path, " ".join(labels | held_out).replace(".xml", ".jpg"), labels | held_out)
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, prefer=SCORING)) == ("ab", "cd" if above else "ab")


@pytest.mark.parametrize(
    "files",
    [
        {"all.json": coco(("train/a.jpg", "cat"), ("test/a.jpg", "dog"))},
        {"train.json": coco(("a.jpg", "cat")), "test.json": coco(("a.jpg", "dog"))},
        {"all.csv": "file,class,x1,y1,x2,y2,split\na.jpg,cat,10,20,50,60,TRAIN\na.jpg,dog,10,20,50,60,TEST"},
    ],
)
def test_one_file_may_hold_several_splits(tmp_path, files):
    build(tmp_path, "train/a.jpg test/a.jpg", files)
    assert (read(tmp_path, prefer=TRAINING), read(tmp_path, prefer=SCORING)) == ("train/a.jpg:cat", "test/a.jpg:dog")


def test_darknets_lists_divide_its_train_folder(tmp_path):
    lists = {"train.txt": "data/obj_train_data/a.jpg", "test.txt": "data/obj_train_data/b.jpg", "obj.names": "cat"}
    labels = {f"obj_train_data/{stem}.txt": CAT_ROW for stem in "ab"}
    build(tmp_path, "obj_train_data/a.jpg obj_train_data/b.jpg", lists | labels)
    assert (stems(tmp_path, "train"), stems(tmp_path, "test")) == ("a", "b")


def test_one_folder_may_be_both_train_and_val(tmp_path):
    build(tmp_path, "images/a.jpg", {"labels/a.txt": CAT_ROW, "data.yaml": f"train: images\nval: images\n{NAMES}"})
    assert stems(tmp_path, prefer=TRAINING) == stems(tmp_path, prefer=SCORING) == "a"


def test_training_on_held_out_images_must_be_asked_for(tmp_path):
    build(tmp_path, "valid/a.jpg", {"valid/a.json": coco(("a.jpg", "cat"))})
    with pytest.raises(InputError, match="no training split; name one with --split: val"):
        load_dataset(tmp_path, prefer=TRAINING)
    assert stems(tmp_path, "val", TRAINING) == stems(tmp_path / "valid", prefer=TRAINING) == "a"


def test_a_split_of_images_alone_can_be_named(tmp_path):
    build(beside(tmp_path, "train/a"), "test/b.jpg", {})
    dataset = load_dataset(tmp_path, "test")
    assert (len(dataset), [file.id for file in dataset.files]) == (0, ["b"])


def test_an_image_without_labels_is_background_unless_another_split_labels_it(tmp_path):
    build(tmp_path / "apart", "train/a.jpg train/b.jpg val/b.jpg", {"train/a.txt": CAT_ROW, "val/b.txt": CAT_ROW})
    build(tmp_path / "flat", "images/a.jpg images/b.jpg", {"labels/train/a.txt": CAT_ROW, "labels/val/b.txt": CAT_ROW})
    assert (stems(tmp_path / "apart", "train"), stems(tmp_path / "flat", "train")) == ("ab", "a")


def test_the_devkits_lists_for_the_class_train_are_no_training_split(tmp_path):
    devkit(tmp_path, "abc", trainval="a\nb", test="c", train_trainval="a 1\nb -1", train_test="c 1", train_val="b 1")
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, "val")) == ("a", "b")


@pytest.mark.parametrize(
    "classes", [{"buses": "bus", "train": "train"}, {"people": "person", "test_tubes": "test tube"}]
)
def test_a_class_folder_is_known_by_what_it_shows(tmp_path, classes):
    labels = {f"{folder}/{stem}.xml": xml(name) for stem, (folder, name) in zip("ab", classes.items(), strict=True)}
    build(tmp_path, " ".join(labels).replace(".xml", ".jpg"), labels)
    assert stems(tmp_path, prefer=TRAINING) == stems(tmp_path, prefer=SCORING) == "ab"


def test_a_training_split_may_show_some_trains(tmp_path):
    beside(tmp_path, "train/a train/b train/c unseen/d", {"train/a.xml": xml("train")})
    assert stems(tmp_path, prefer=TRAINING) == "abc"
    assert "label folders in no split, left out: 1" in load_dataset(tmp_path, prefer=TRAINING).summary()


@pytest.mark.parametrize(
    ("config", "trained", "scored"),
    [
        ("train: train/images", "a", "b"),
        ("test: test/images", "a", "b"),
        ("train: train/images\nval: gone/val", "a", "b"),
        ("train: [train/images, test/images]", "ab", "ab"),
    ],
)
def test_a_split_that_the_yaml_omits_is_still_held_out(tmp_path, config, trained, scored):
    images = "train/images/a.jpg test/images/b.jpg other/test/images/c.jpg"
    labels = dict.fromkeys(images.replace("images", "labels").replace(".jpg", ".txt").split(), CAT_ROW)
    build(tmp_path, images, labels | {"data.yaml": f"{config}\n{NAMES}"})
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, prefer=SCORING)) == (trained, scored)


def test_a_list_may_have_a_prefix(tmp_path):
    lists = {"autosplit_train.txt": "./a.jpg\r\n", "autosplit_test.txt": "./b.jpg", "log_val.txt": "epoch 1"}
    beside(tmp_path, "a b", lists)
    assert (stems(tmp_path, prefer=TRAINING), stems(tmp_path, prefer=SCORING)) == ("a", "b")


def test_tables_divide_the_xml_that_they_were_made_from(tmp_path):
    tables = {"data/train_labels.csv": "a.jpg,10,20,50,60,cat", "data/test_labels.csv": "b.jpg,10,20,50,60,cat"}
    beside(tmp_path, "a b", tables)
    assert (read(tmp_path, prefer=TRAINING), read(tmp_path, prefer=SCORING)) == ("a.jpg:cat", "b.jpg:cat")
