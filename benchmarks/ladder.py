"""R-CNN, SPPnet, Fast and Faster R-CNN on one trunk and the same images; then the built-in detectors and DETR."""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from accuracy import detections, loose_and_strict
from harness import duration, publish, race

import rcnn_jax as rcnn
from rcnn_jax.boxes import from_centres
from rcnn_jax.evaluation.report import score_detections
from rcnn_jax.figures import new_figure, save_figure
from rcnn_jax.images import resize
from rcnn_jax.networks.resnet import RESNET50
from rcnn_jax.recipe import FAST, FASTER

# Each rung's recipe; and its paper's mAP on VOC2007 `test` and seconds an image on a K40, with VGG16 and `trainval`.
RUNGS = {
    "R-CNN": (rcnn.PAPER.updated({"finetune.steps": 0}), "66.0", "47 s"),
    "SPPnet": (rcnn.QUICK, "63.1", "2.3 s"),
    "Fast R-CNN": (FAST, "66.9", "0.32 s"),
    "Faster R-CNN": (FASTER.updated({"rpn.form": "anchors", "rpn.refiner": 0}), "69.9", "0.20 s"),
}
COCO_NAMES = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}


def seconds_each(detect, test):
    images = [rcnn.load_image(sample.path) for sample in test.samples[:4]]
    race({"": detect}, images, warm_up=False)  # each shape compiles once
    return race({"": detect}, images, warm_up=False)[0][""]


def scores(test, found):
    found = [one.with_classes(test.classes) for one in found]
    low, high = score_detections(test, found).estimate.score_interval()
    (loose, strict), interval = loose_and_strict(test, found).items(), f"{100 * low:.0f} to {100 * high:.0f}"
    return dict([loose, ("95% interval", interval), strict])


def rung(name, train, test, options):
    recipe, *published = RUNGS[name]
    changes = {"network": options.network, "detection.threshold": 0, "proposals.preset": "best"}
    changes |= {"proposals.top": options.top} | ({"finetune.steps": options.steps} if name != "R-CNN" else {})
    # A cache of its own, so that no rung's training is shortened by another's.
    with tempfile.TemporaryDirectory() as scratch:
        cache, start = rcnn.Cache(scratch), time.perf_counter()
        detector = rcnn.train(train, recipe.updated(changes), cache=cache)
        training, found = time.perf_counter() - start, detections(detector, test, cache)
    measured = {"training": training, "an image": seconds_each(detector, test)}
    return scores(test, found) | measured | dict(zip(("paper's mAP", "paper's time"), published, strict=True))


def built_in(name, test):
    detector = rcnn.Detector.load(name)
    return scores(test, detections(detector, test, rcnn.Cache())) | {"an image": seconds_each(detector, test)}


def load_detr():
    """Its trunk is published under timm's names. On transformers' own ResNet, it needs neither timm nor torchvision."""
    from transformers import DetrForObjectDetection, ResNetConfig

    old, new = r"^model\.backbone\.conv_encoder\.model\.", "model.backbone.model."
    names = {f"{old}conv1": f"{new}embedder.embedder.convolution", f"{old}bn1": f"{new}embedder.embedder.normalization"}
    parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for n in range(3):
        parts |= {f"conv{n + 1}": f"layer.{n}.convolution", f"bn{n + 1}": f"layer.{n}.normalization"}
    for stage, (theirs, own) in product(range(4), parts.items()):
        names[rf"{old}layer{stage + 1}\.(\d+)\.{theirs}"] = rf"{new}encoder.stages.{stage}.layers.\1.{own}"
    model, loading = DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50",
        backbone_config=ResNetConfig(out_features=["stage4"]),
        key_mapping=names,
        output_loading_info=True,
    )
    if loading["missing_keys"]:
        raise SystemExit(f"DETR lacks weights: {sorted(loading['missing_keys'])[:3]}")
    return model.eval()


def detr(test):
    import torch

    model = load_detr()
    names = [COCO_NAMES.get(name, name) for name in (model.config.id2label.get(n, "") for n in range(91))]
    columns, normalise = [names.index(name) for name in test.classes], RESNET50.normalise

    def detect(image):
        scale = min(800 / min(image.shape[:2]), 1333 / max(image.shape[:2]))
        pixels = normalise(resize(image, tuple(round(n * scale) for n in image.shape[:2])), "float32")
        with torch.inference_mode():
            output = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])
        scores, boxes = output.logits[0].softmax(-1)[:, columns].numpy(), output.pred_boxes[0].numpy()
        corners = from_centres(boxes[:, :2], boxes[:, 2:]) * np.float32(image.shape[1::-1] * 2)
        return rcnn.Detections(corners, scores.max(axis=1), scores.argmax(axis=1).astype(np.int32), test.classes)

    found = [detect(rcnn.load_image(sample.path)) for sample in test]
    return scores(test, found) | {"an image": seconds_each(detect, test)}


def plot(results, path):
    figure, (axes,) = new_figure(6, 4)
    for name, result in results.items():
        point = result["an image"], float(result["mAP at IoU 0.5"])
        axes.plot(*point, "o", color="C0" if name in RUNGS else "C1")
        axes.annotate(name, point, xytext=(6, 4), textcoords="offset points")
    for colour, label in ("C0", "VGG16, on a few hundred images"), ("C1", "other trunks, on far more"):
        axes.plot([], [], "o", color=colour, label=label)
    axes.legend(loc="upper right")
    axes.set(xscale="log", xlabel="seconds an image", ylabel="mAP at IoU 0.5")
    axes.margins(0.2)
    save_figure(path, figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("results", type=Path, help="a JSON file of the rows so far, from which a rerun goes on")
    parser.add_argument("--network", default="vgg16")
    parser.add_argument("--images", type=int, nargs=2, default=(150, 100), help="of the rungs, to train and to test on")
    parser.add_argument("--top", type=int, default=100, help="Selective Search's proposals an image")
    parser.add_argument("--steps", type=int, help="of SGD (default: to suit the data)")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table into this page, and plot beside it")
    options = parser.parse_args()
    whole = [rcnn.load_dataset(options.voc, split) for split in ("train", "val")]
    train, test = (replace(one, samples=one.samples[:n]) for one, n in zip(whole, options.images, strict=True))
    rows = {name: lambda name=name: rung(name, train, test, options) for name in RUNGS}
    rows |= {name: lambda name=name: built_in(name, whole[1]) for name in ("voc", "voc-faster")}
    rows["DETR-R50"] = lambda: detr(whole[1])
    results = json.loads(options.results.read_text("utf-8")) if options.results.exists() else {}
    for name in options.only or rows:
        results[name] = results.get(name) or rows[name]()
        options.results.write_text(json.dumps(results, indent=2), "utf-8")
    columns = dict.fromkeys(column for result in results.values() for column in result)
    table = [
        {"detector": name} | {column: result.get(column, "") for column in columns} for name, result in results.items()
    ]
    timed = [{key: duration(one) if isinstance(one, float) else one for key, one in row.items()} for row in table]
    publish(timed, "ladder", options.write)
    if options.write:
        plot(results, options.write.parent / "pictures" / "ladder.png")


if __name__ == "__main__":
    main()
