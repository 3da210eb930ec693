"""What fine-tuning every layer through warped regions is worth on photographs, at a size that fits a CPU."""

import argparse
from dataclasses import replace

from harness import publish

import rcnn_jax as rcnn
from rcnn_jax.networks import ARCHITECTURES

CLASSES = ["bird", "car", "cat", "dog"]
RECIPE = rcnn.QUICK.updated(
    {
        "network": "resnet18",
        "proposals.top": 200,
        "regions": {"method": "warp", "input_side": 64, "context": 4, "grid": 2},
        "head.channel_dropout": 0,
        "loss": {"soft_labels": None, "box_weight": 0},
        "sampling": {"per_image": 8, "mirror": True},
        "finetune": {"steps": 400, "batch": 64, "rate": 0.01, "l2": 0.0015},
        "svm.negative_iou": 0.3,
        "regression": {"layer": "pool5", "ridge": 300, "shared": False, "min_iou": 0.6},
        "detection": {"nms_iou": 0.3, "vote_temperature": 0.5},
    }
)


def images_of_classes(voc, split, most=None):
    dataset = rcnn.load_dataset(voc, split).with_classes(CLASSES)
    return replace(dataset, samples=tuple(sample for sample in dataset if len(sample.boxes))[:most])


def compare(train, test):
    objects = int(sum((~sample.difficult).sum() for sample in test))
    for name, factor in (("frozen", 0), ("fine-tuned", 0.003)):
        rates = [(layer.name, factor) for layer in ARCHITECTURES["resnet18"].trunk]
        detector = rcnn.train(train, RECIPE.updated({"finetune.layer_rates": rates}))
        yield {"trunk": name, "test objects": objects, "mAP": rcnn.evaluate(detector, test).map}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    rows = list(compare(images_of_classes(options.voc, "train", 400), images_of_classes(options.voc, "val")))
    publish(rows, "fine_tuning", options.write)
