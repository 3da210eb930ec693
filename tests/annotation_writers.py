"""The same labelled images, written as each tool exports them."""

import json
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

from helpers import save_image

CLASSES = ["<b>&", "Cat", "traffic light", "小猫"]
IMAGES = {
    "a.1": [("Cat", 10, 6, 50, 30), ("小猫", 0, 0, 80, 60)],
    "b é": [("traffic light", 20, 15, 30, 45), ("<b>&", 5, 3, 15, 9)],
    "empty": [],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_images(folder):
    for stem in IMAGES:
        save_image(folder / f"{stem}.jpg")


def voc_xml(objects, extra=""):
    entries = "".join(
        f"<object>\n<name>{escape(name)}</name>\n<bndbox>\n<xmin>{x1 + 1}</xmin>\n<ymin>{y1 + 1}</ymin>\n"
        f"<xmax>{x2}</xmax>\n<ymax>{y2}</ymax>\n</bndbox>\n</object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    return f'<?xml version="1.0"?>\n<annotation>\n{extra}{entries}</annotation>\n'


def voc(root, images="JPEGImages", labels="Annotations"):
    write_images(root / images)
    for stem, objects in IMAGES.items():
        write(root / labels / f"{stem}.xml", voc_xml(objects))


def coco_document():
    ids = dict(zip(CLASSES, [1, 7, 8, 90], strict=True))
    boxes = [(index, found) for index, objects in enumerate(IMAGES.values()) for found in objects]
    return {
        "images": [
            {"id": 5 * n, "file_name": f"{stem}.jpg", "height": 60, "width": 80} for n, stem in enumerate(IMAGES)
        ],
        "categories": [
            {"id": 0, "name": "all"},
            *({"id": n, "name": name, "supercategory": "all"} for name, n in ids.items()),
        ],
        "annotations": [
            {"id": n, "image_id": 5 * image, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, (image, (name, x1, y1, x2, y2)) in enumerate(boxes)
        ],
    }


def coco(root, images="train2017", file="annotations/instances_train2017.json"):
    write_images(root / images)
    write(root / file, json.dumps(coco_document(), indent=1, ensure_ascii=False))


def yolo_labels(folder):
    for stem, objects in IMAGES.items():
        rows = (
            f"{CLASSES.index(n)} {(a + c) / 160} {(b + d) / 120} {(c - a) / 80} {(d - b) / 60}\n"
            for n, a, b, c, d in objects
        )
        write(folder / f"{stem}.txt", "".join(rows))


def ultralytics(root):
    write_images(root / "images" / "train")
    yolo_labels(root / "labels" / "train")
    names = "".join(f"  {index}: '{name}'\n" for index, name in enumerate(CLASSES))
    write(root / "data.yaml", f"path: /elsewhere/datasets/mine\ntrain: images/train\nnames:\n{names}")


def roboflow_yolo(root):
    write_images(root / "train" / "images")
    yolo_labels(root / "train" / "labels")
    write(root / "data.yaml", f"train: ../train/images\ntest: ../test/images\nnames: {CLASSES}\n")


def darknet(root, folder="obj_train_data", names="obj.names"):
    write_images(root / folder)
    yolo_labels(root / folder)
    write(root / names, "\n".join(CLASSES) + "\n")


def cvat(root):
    write_images(root / "images")
    text = "".join(f"<label><name>{escape(name)}</name></label>\n" for name in CLASSES)
    text = f"<annotations>\n<meta><task><labels>{text}</labels></task></meta>\n"
    for stem, objects in IMAGES.items():
        boxes = (f'<box label={quoteattr(n)} xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>\n' for n, a, b, c, d in objects)
        text += f'<image name="{stem}.jpg" width="80" height="60">\n{"".join(boxes)}</image>\n'
    write(root / "annotations.xml", text + "</annotations>\n")


def labelme(root):
    write_images(root / "images")
    for stem, objects in IMAGES.items():
        shapes = [{"label": n, "points": [[c, b], [a, d]], "shape_type": "rectangle"} for n, a, b, c, d in objects]
        document = {"shapes": shapes, "imagePath": f"..\\images\\{stem}.jpg", "imageHeight": 60, "imageWidth": 80}
        write(root / "labels" / f"{stem}.json", json.dumps(document, indent=1))


def label_studio_result(name, x1, y1, x2, y2, **more):
    value = {"x": x1 / 0.8, "y": y1 / 0.6, "width": (x2 - x1) / 0.8, "height": (y2 - y1) / 0.6}
    return {"original_width": 80, "original_height": 60, "value": value | {"rectanglelabels": [name]} | more}


def label_studio(root):
    write_images(root / "images")
    tasks = [
        {
            "annotations": [{"result": [label_studio_result(*found) for found in objects]}],
            "data": {"image": f"/data/upload/3/0a1b2c3d-{quote(stem)}.jpg"},
        }
        for stem, objects in IMAGES.items()
    ]
    write(root / "project.json", json.dumps(tasks, indent=1))


def table(root):
    write_images(root / "images")
    rows = [f"{stem}.jpg,{n},{a},{b},{c},{d}\n" for stem, objects in IMAGES.items() for n, a, b, c, d in objects]
    write(root / "boxes.csv", "".join(["filename,class,xmin,ymin,xmax,ymax\n", *rows, "empty.jpg,,,,,\n"]))


LAYOUTS = {
    "voc devkit": voc,
    "voc annots": lambda root: voc(root, "images", "annots"),
    "voc flat": lambda root: voc(root, ".", "."),
    "coco": coco,
    "roboflow coco": lambda root: coco(root, "valid", "valid/_annotations.coco.json"),
    "ultralytics": ultralytics,
    "roboflow yolo": roboflow_yolo,
    "darknet": darknet,
    "labelimg yolo": lambda root: darknet(root, ".", "classes.txt"),
    "cvat": cvat,
    "labelme": labelme,
    "label studio": label_studio,
    "csv": table,
}
