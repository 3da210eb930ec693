"""What each of `quick`'s departures from the paper is worth: undo one at a time, retrain, and score on VOC `val`."""

import argparse
from dataclasses import replace

from harness import duration, publish, race

import rcnn_jax as rcnn
from rcnn_jax.studies.ablation import mean_ap

# What `quick` does: the alternative, and its settings.
CHANGES = {
    "everything": ("", {}),
    "box voting": ("none", {"detection.voting_iou": None}),
    "200 regions a class before NMS": ("100", {"detection.per_class": 100}),
    "ridge 300": ("1000", {"regression.ridge": 1000.0}),
    "hard negatives in fine-tuning": ("any background", {"sampling.near_share": 0}),
    "context: boxes grown 1.3x": ("none", {"regions.margin": 1.0}),
    "3x3 pooling grid": ("2x2", {"regions.grid": 2}),
    "mirrored images": ("none", {"sampling.mirror": False}),
    "no dropout, L2 0.0015": ("dropout 0.5, L2 0.0005", {"head.dropout": 0.5, "finetune.l2": 5e-4}),
    "image side from the boxes: 640": ("320", {"regions.image_side": 320}),
    "`best` proposals": ("`fast`", {"proposals.preset": "fast"}),
    "jittered objects": ("none", {"sampling.jitter": 0}),
}


def compare(train, test):
    detectors, maps = {}, {}
    for name, (_, changes) in CHANGES.items():
        detectors[name] = rcnn.train(train, rcnn.QUICK.updated({"detection.threshold": 0.0} | changes))
        maps[name] = 100 * mean_ap(detectors[name], test, rcnn.Cache())
        print(f"{name}: {maps[name]:.1f}", flush=True)
    images = [rcnn.load_image(sample.path) for sample in test.samples[:20]]
    race(detectors, images, warm_up=False)  # each shape compiles once
    seconds, _ = race(detectors, images, warm_up=False)
    for name, (instead, _) in CHANGES.items():
        yield {
            "`quick` has": name,
            "in its place": instead,
            "mAP": f"{maps[name]:.1f}",
            "an image": duration(seconds[name]),
            "worth, mAP": instead and f"{maps['everything'] - maps[name]:+.1f}",
            "costs, ms": instead and f"{(seconds['everything'] - seconds[name]) * 1000:+.0f}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--images", type=int, default=1250, help="train on this many of `train`")
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    whole = rcnn.load_dataset(options.voc, "train")
    part = replace(whole, samples=whole.samples[: options.images])
    publish(list(compare(part, rcnn.load_dataset(options.voc, "val"))), "worth", options.write)
