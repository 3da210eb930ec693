"""What each format's shapes, rows, sizes and class names mean."""

import pytest
from annotation_writers import label_studio_result
from helpers import rcnn, rcnn_json, save_image
from small_folders import BOX, CAT, NAMES, boxes, build, coco, read, xml

from rcnn_jax import InputError, load_dataset


def one_image(root, name, content, **options):
    return load_dataset(build(root, "a.jpg", {name: content}), **options)


@pytest.mark.parametrize(
    "row",
    [
        pytest.param("0 .3 .5 .4 .5 .87", id="score"),
        pytest.param("0 .3 .5 .4 .5 17", id="track"),
        pytest.param("0 1 .3 .5 .4 .5", id="track first"),
        pytest.param("0 .3 .5 .4 .5 .87 1", id="score and track"),
        pytest.param("0 .3 .5 .4 .5 .2 .3 2 0 0 0", id="pose"),
        pytest.param("0 .3 .5 .4 .5 .2 .3 1.0", id="pose of one point"),
        pytest.param("0 .3 .5 .4 .5 .2 .3 2 0 0 0 7", id="pose and track"),
        pytest.param("0 .1 .25 .5 .25 .5 .75", id="triangle"),
        pytest.param("0 .1 .25 .5 .25 .5 .75 .1 .75 .9", id="polygon and score"),
        pytest.param("0 .1 .25 .5 .25 .5 .75 .1 .75 .9 4", id="polygon, score and track"),
    ],
)
def test_yolo_rows_give_their_box(tmp_path, row):
    assert boxes(one_image(tmp_path, "a.txt", row)) == [BOX]


def test_kpt_shape_tells_plain_keypoints_from_a_polygon(tmp_path):
    build(tmp_path, "a.jpg", {"a.txt": "0 .3 .5 .4 .5 .2 .3 .4 .6", "a.yaml": f"train: .\nkpt_shape: [2, 2]\n{NAMES}"})
    assert read(tmp_path) == "a.jpg:cat"


def test_plain_keypoints_without_kpt_shape_are_refused_and_polygons_among_them_are_not(tmp_path):
    pose = "0 .7 .7 .2 .2 .65 .7 0 0 .75 .75"
    with pytest.raises(InputError, match=r"a\.txt: .*keypoints.*kpt_shape"):
        one_image(tmp_path / "pose", "a.txt", f"{pose}\n0 .5 .5 .4 .4 .5 .6 .4 .4 .6 .6")
    assert len(one_image(tmp_path / "polygons", "a.txt", f"{pose}\n0 .1 .25 .5 .25 .5 .75")[0].boxes) == 2


def test_detectron2s_corners_are_not_taken_for_a_size(tmp_path):
    assert boxes(one_image(tmp_path, "a.json", coco(("a.jpg", "cat"), bbox=BOX, bbox_mode=0))) == [BOX]


def test_a_yaml_with_a_number_of_classes_and_no_names_keeps_its_splits(tmp_path):
    rows = {"one/a.txt": "0 .3 .5 .4 .5", "two/b.txt": "1 .3 .5 .4 .5"}
    build(tmp_path, "one/a.jpg two/b.jpg", rows | {"data.yaml": "train: one\nval: two\nnc: 2"})
    assert read(tmp_path, split="val") == "two/b.jpg:1"


def test_boxes_take_the_one_size_that_holds_them(tmp_path):
    shrunk = one_image(tmp_path, "a.xml", xml("cat", [40, 80, 200, 240], (400, 320)))
    assert (boxes(shrunk), "scaled from the stated size: 1" in shrunk.summary()) == ([BOX], True)
    misstated = one_image(tmp_path, "a.xml", xml("cat", BOX, (32, 32)))
    assert (boxes(misstated), "stated size was ignored: 1" in misstated.summary()) == ([BOX], True)


@pytest.mark.parametrize(
    ("box", "size", "doubt"),
    [(BOX, (200, 160), "both sizes"), ([0, 0, 300, 9], (200, 160), "neither"), ([0, 0, 9, 95], (80, 100), "turned")],
)
def test_a_doubt_about_the_size_names_both_and_the_flag(tmp_path, box, size, doubt):
    with pytest.raises(InputError, match=rf"100x80 .* {size[0]}x{size[1]}, .*{doubt}.* --image-size"):
        one_image(tmp_path, "a.xml", xml("cat", box, size))


def test_the_flag_chooses_the_size(tmp_path, capsys):
    build(tmp_path, "a.jpg", {"a.xml": xml("cat", BOX, (200, 160))})
    assert boxes(load_dataset(tmp_path, image_size="real")) == [BOX]
    assert boxes(load_dataset(tmp_path, image_size="stated")) == [[5, 10, 25, 30]]
    assert [file.id for file in load_dataset(tmp_path, errors=[]).files] == ["a"]
    assert rcnn("check", tmp_path) == 1
    assert rcnn_json(capsys, "check", tmp_path, "--image-size", "real")["boxes"] == 1
    with pytest.raises(InputError, match="'stated' or 'real'"):
        load_dataset(tmp_path, image_size="true")


@pytest.mark.parametrize("command", ["train", "evaluate", "ablate", "explain"])
def test_every_command_that_reads_labels_passes_the_flag_on(tmp_path, monkeypatch, capsys, command):
    def refuse(*_, image_size, **__):
        raise InputError(f"asked for {image_size}")

    monkeypatch.setattr("rcnn_jax.datasets.load_dataset", refuse)
    more = {"evaluate": [], "explain": ["--data", tmp_path, "--out", "x"]}.get(command, ["--out", tmp_path / "out"])
    assert rcnn(command, tmp_path, *more, "--image-size", "stated") == 1
    assert "asked for stated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", coco(("a.jpg", "cat"), bbox=[0.6, 0.25, 0.6, 0.5])),
        ("a.xml", xml("cat", [-0.9, -0.75, 0.5, 0.75])),
        ("a.csv", "a.jpg,0.1,0.25,0.5,0.75,cat"),
    ],
)
def test_fractions_are_not_taken_for_pixels(tmp_path, name, content):
    with pytest.raises(InputError, match="fractions of the image"):
        one_image(tmp_path, name, content)


def test_coco_as_other_tools_write_it(tmp_path):
    rotated = coco(("a.jpg", "cat"), bbox=[20, 35, 60, 10], attributes={"rotation": 90})
    assert boxes(one_image(tmp_path, "a.json", rotated)) == [[45, 10, 55, 70]]
    outlined = coco(("a.jpg", "cat"), bbox=[], segmentation=[[10, 20, 50, 20, 30, 60]])
    outlined["categories"] *= 2
    assert boxes(one_image(tmp_path, "a.json", outlined)) == [BOX]
    outlined["categories"].append({"id": 1, "name": "bird"})
    with pytest.raises(InputError, match="'cat' and 'bird' have the same id"):
        one_image(tmp_path, "a.json", outlined)


def test_cvats_voc_keeps_an_angle_too(tmp_path):
    angle = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    dataset = one_image(tmp_path, "a.xml", xml("cat", [20, 35, 80, 45]).replace("</object>", angle))
    assert boxes(dataset) == [[45, 10, 55, 70]]


def test_typed_class_names_take_their_commonest_spelling_in_every_split(tmp_path):
    names = ["cat", "cat", " CAT", "caf\xe9", "caf\xe9", "cafe\u0301", "a", "A"]
    files = {f"train/{n}.xml": xml(name) for n, name in enumerate(names)} | {"val/9.xml": xml("Cat")}
    build(tmp_path, " ".join(files).replace(".xml", ".jpg"), files)
    assert load_dataset(tmp_path).classes == ("A", "a", "caf\xe9", "cat")
    assert load_dataset(tmp_path, "val").summary().endswith("boxes of 'Cat' read as 'cat': 1")


def test_declared_class_names_stay_apart(tmp_path):
    build(tmp_path, "a.jpg", {"a.txt": "1 .3 .5 .4 .5", "classes.txt": "cat\nCat"})
    assert load_dataset(tmp_path).classes == ("cat", "Cat")


def test_labelmes_shapes(tmp_path):
    shapes = [
        {"label": "cat", "shape_type": "circle", "points": [[30, 40], [42, 56]]},
        {"label": "dog", "shape_type": "polygon", "group_id": 1, "points": [[10, 20], [20, 20], [15, 30]]},
        {"label": "dog", "group_id": 1, "points": [[50, 60], [40, 60], [45, 50]]},
        {"label": "nose", "shape_type": "point", "points": [[1, 1]]},
    ]
    dataset = one_image(tmp_path, "a.json", {"shapes": shapes, "imagePath": "renamed.jpg"})
    assert (boxes(dataset), dataset.classes) == ([BOX, BOX], ("cat", "dog"))
    assert dataset.summary().endswith("shapes skipped for giving no box: 1")
    (tmp_path / "a.json").unlink()
    assert boxes(one_image(tmp_path, "other.json", {"shapes": shapes[:1], "imagePath": "a.jpg"})) == [BOX]


@pytest.mark.parametrize(
    ("change", "cause"), [({"label": None}, "a class has no name"), ({"shape_type": "star"}, "'star' is none of")]
)
def test_a_labelme_shape_that_is_not_understood_is_named(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        one_image(tmp_path, "a.json", {"shapes": [{"label": "cat", "points": [[1, 1], [9, 9]]} | change]})


def task(*annotations, image="/data/upload/1/a.jpg"):
    return {"data": {"photo": image}, "annotations": list(annotations)}


DRAWN = label_studio_result("cat", *BOX)
OTHER = {"result": [label_studio_result("dog", 1, 1, 9, 9)]}
UNNAMED = DRAWN | {"id": "r", "value": DRAWN["value"] | {"rectanglelabels": []}}


@pytest.mark.parametrize(
    "export",
    [
        [task({"result": [DRAWN]}, image="/data/local-files/?d=pets%2Fa.jpg")],
        [task({"result": [DRAWN]}, image="https://example.com/pets/a.jpg?signature=1")],
        [task({"result": [DRAWN]}, OTHER | {"was_cancelled": True}) | {"predictions": [OTHER]}, task(image="b.jpg")],
        [task(OTHER, {"result": [DRAWN], "ground_truth": True})],
        [task({"result": [label_studio_result("cat", 50, 20, 90, 60, rotation=90)]})],
        [task({"result": [UNNAMED, UNNAMED | {"value": {"labels": ["cat"]}}, {"type": "choices", "value": {}}]})],
        [{"image": "a.jpg", "label": [DRAWN["value"] | {"original_width": 80, "original_height": 60}]}],
        task({"result": [DRAWN]}),
    ],
)
def test_label_studios_exports(tmp_path, export):
    for name in ("a.jpg", "b.jpg"):
        save_image(tmp_path / name)
    assert read(build(tmp_path, "", {"export.json": export})) == "a.jpg:cat"


def test_label_studio_annotations_that_differ_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.jpg has 2 annotations that differ"):
        one_image(tmp_path, "export.json", [task({"result": [DRAWN]}, OTHER)])


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,10,20,40,40,a.jpg,100,80",
        '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",10,20,50,60,"cat"',
        ",Image ID,Label,X,Y,Width (px),Height (px)\n0,a,cat,10,20,40,40",
        "file,class,x_center,y_center,w,h\na.jpg,cat,30,40,40,40",
        "file,class,x0,y0,x1,y1\na.jpg,cat,10,20,50,60",
        "sep=;\nMy boxes;;\n;;\nfile;class;x1;y1;x2;y2\n;;;;;\na.jpg ; cat;10,0;20;50;60,00;;\n",
        "file\tclass\tx1\ty1\tx2\ty2\ra.jpg\tcat\t10\t20\t50\t60\r",
        "/gone/a.jpg,10,20,50,60,cat",
        "a.jpg,100,80,cat,10,20,50,60",
        "cat,10,20,40,40,a.jpg,100,80",
        "a.jpg;cat;10;20;50;60",
    ],
)
def test_tables_as_tools_and_spreadsheets_save_them(tmp_path, table):
    assert read(build(tmp_path, "a.jpg", {"boxes.csv": table})) == "a.jpg:cat"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a.jpg,30,30,20,20,cat", "row 1: the box ends before it starts"),
        ("a.jpg,n/a,2,50,60,cat\na.jpg,1,2,50,60,cat", "row 1: x1 is 'n/a'"),
        ("file,class,x1,y1,x2,y2", "no images; none is listed"),
        ("file;class;x1;y1;x2;y2\na.jpg;cat;1;2;1,050;60", "row 2: x2 is '1,050'"),
        ("file,class,x1,y1,x2,y2\na.jpg,cat,1,,50,60", "row 2: y1 is missing"),
        ("file,class,x1,y1,x2,y2\na.jpg,,1,2,50,60", "row 2: the class is missing"),
        ("file,class,x1,y1,x2,y2\na.jpg,caf\xe9,1,2,50,60".encode("cp1252"), "save it as UTF-8"),
        ("file,class,x1,y1,x2,y2\na.jpg,cat,1,2,50,60".encode("utf-16"), "save it as UTF-8"),
        ("bild,oben,links,unten,rechts,tier\na.jpg,20,10,60,50,cat", "a table needs columns such as"),
    ],
)
def test_doubtful_tables_name_the_cause(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        one_image(tmp_path, "boxes.csv", table)


def test_a_table_without_a_header_may_be_in_any_language(tmp_path):
    assert read(build(tmp_path, "猫.jpg", {"boxes.csv": "猫.jpg,10,20,50,60,小猫"})) == "猫.jpg:小猫"


def test_check_fails_when_nothing_is_labelled(tmp_path):
    build(tmp_path, "a.jpg b.jpg", {"a.xml": CAT, "test.txt": "b"})
    assert rcnn("check", tmp_path, "--split", "test") == 1


@pytest.mark.parametrize("rest", [".2 .3 .98 .4 .6 .87", ".2 .3 .98 .4 .6 .87 .2 .4 .9 .77", ".2 .3 1 .4 .6 1 7"])
def test_keypoints_with_scores_are_no_polygon(tmp_path, rest):
    with pytest.raises(InputError, match="kpt_shape"):
        one_image(tmp_path, "a.txt", f"0 .3 .5 .4 .5 {rest}")
    assert read(build(tmp_path, "", {"a.yaml": f"kpt_shape: [2, 3]\n{NAMES}"})) == "a.jpg:cat"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a.jpg,1,10,20,50,60", "file,class,x1,y1,x2,y2; say which in a header"),
        ("file,class,x,y,width,height,width,height\na.jpg,cat,10,20,40,40,100,80", "two columns .* 'width'"),
        ("file,class,x1,y1,x2,y2\na.jpg,cat,10,5,20,5,50,5,60,5", "row 2 has more cells"),
        ("a.jpg,40,40,cat,10,20,50,60\na.jpg,10,10,cat,10,20,20,30", "row 2: a.jpg has another size"),
    ],
)
def test_a_table_in_doubt_stops_only_its_own_reading(tmp_path, table, cause):
    build(tmp_path, "a.jpg", {"bad.csv": table, "good.csv": "a.jpg,10,20,50,60,1"})
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path / "bad.csv")
    assert read(tmp_path, "good.csv") == "a.jpg:1"


def studio_export(**data):
    value = {"x": 10, "y": 25, "width": 40, "height": 50, "rectanglelabels": ["cat"]}
    return [{"id": 1, "data": data, "annotations": [{"result": [{"type": "rectanglelabels", "value": value}]}]}]


def test_label_studio_finds_a_name_that_uploading_tidied(tmp_path):
    build(tmp_path, "a.jpg", {"a.json": studio_export(image="/data/upload/1/abcdef12-my_cat_1.jpg")})
    (tmp_path / "a.jpg").rename(tmp_path / "my cat (1).jpg")
    assert read(tmp_path) == "my cat (1).jpg:cat"


def test_label_studio_does_not_guess_among_a_tasks_pictures(tmp_path):
    assert read(build(tmp_path, "a.jpg b.jpg", {"a.json": studio_export(before="a.jpg", image="b.jpg")})) == "b.jpg:cat"
    with pytest.raises(InputError, match="several images"):
        one_image(tmp_path, "a.json", studio_export(left="a.jpg", right="b.jpg"))
