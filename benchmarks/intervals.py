"""How often the 95% intervals hold the truth, in simulated test sets; and how long scoring takes."""

import argparse
import time
from pathlib import Path

import numpy as np
from harness import publish

import rcnn_jax as rcnn
from rcnn_jax.datasets import Sample
from rcnn_jax.evaluation.report import score_detections

SIZE = 1000
# Images, classes, the protocol, and the first detector's skill.
SETTINGS = [
    (20, 1, "voc07", 2.0),
    (40, 1, "voc12", 3.2),
    (50, 5, "coco", 2.0),
    (100, 20, "voc07", 0.7),
    (300, 20, "voc07", 2.0),
]


def world(images, classes, skills=(2.0, 1.7), false=6, seed=0):
    """A data set, and the detections of a detector of each skill.

    As in photographs, classes differ in number and difficulty, and an image is hard or easy for every detector.
    """
    generator, names = np.random.default_rng(seed), tuple(f"class {n}" for n in range(classes))
    shares, class_ease = 1 / (np.arange(classes) + 2), generator.uniform(-0.8, 0.8, classes)
    samples, found = [], []
    for index in range(images):
        count, image_ease = generator.geometric(0.42), generator.normal(0, 0.7)
        labels = generator.choice(classes, count, p=shares / shares.sum()).astype(np.int32)
        labels[generator.random(count) < 0.7] = labels[0]
        boxes = random_boxes(generator, count)
        samples.append(Sample(index, Path(f"{index}.jpg"), (SIZE, SIZE), boxes, labels, np.zeros(count, bool)))
        ease = image_ease + class_ease[labels] + generator.normal(0, 0.8, count)
        strays = generator.poisson(false * np.exp(-image_ease / 2))
        found.append([detect(generator, samples[-1], ease + skill, strays, names) for skill in skills])
    return rcnn.Dataset(names, tuple(samples)), list(zip(*found, strict=True))


def random_boxes(generator, count):
    corners = generator.uniform(0, SIZE - 100, (count, 2))
    return np.hstack([corners, corners + 100]).astype(np.float32)


def detect(generator, sample, ease, strays, names):
    scores = ease + generator.normal(0, 0.6, len(ease))
    seen = scores + generator.normal(0, 1, len(ease)) > 0
    boxes = np.vstack([sample.boxes[seen] + generator.normal(0, 6, (seen.sum(), 4)), random_boxes(generator, strays)])
    scores = np.append(scores[seen], generator.normal(-0.7, 0.9, strays))
    labels = np.append(sample.labels[seen], generator.integers(len(names), size=strays))
    return rcnn.Detections(boxes.astype(np.float32), scores.astype(np.float32), labels.astype(np.int32), names)


def coverage(population, images, protocol, trials):
    """The population's mAP; and the shares of its samples whose intervals hold that, and its difference in mAP."""
    dataset, detectors = population
    first, second = (score_detections(dataset, found, protocol).map for found in detectors)
    generator, held = np.random.default_rng(1), []
    for _ in range(trials):
        chosen = generator.integers(len(dataset), size=images)
        part = rcnn.Dataset(dataset.classes, tuple(dataset[n] for n in chosen))
        report, other = (score_detections(part, [found[n] for n in chosen], protocol) for found in detectors)
        (low, high), (least, most) = report.interval, rcnn.compare(report, other).interval
        held.append((low <= first <= high, least <= first - second <= most))
    return first, *np.mean(held, axis=0).tolist()


def coverage_rows(trials):
    for images, classes, protocol, skill in SETTINGS:
        truth, own, paired = coverage(world(8000, classes, (skill, skill - 0.3)), images, protocol, trials)
        about = {"images": images, "classes": classes, "protocol": protocol, "true mAP": truth}
        yield about | {"mAP held": f"{own:.0%}", "difference held": f"{paired:.0%}"}


def time_rows():
    dataset, (found,) = world(5000, 80, skills=(2.0,), false=92)
    for protocol in ("voc07", "voc12", "coco"):
        _ = score_detections(rcnn.Dataset(dataset.classes, dataset.samples[:9]), found[:9], protocol).interval
        start = time.process_time()
        _ = score_detections(dataset, found, protocol).interval
        yield {"protocol": protocol, "detections": sum(map(len, found)), "CPU seconds": time.process_time() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=("coverage", "time"), default="coverage")
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    rows = coverage_rows(options.trials) if options.table == "coverage" else time_rows()
    publish(list(rows), options.table, options.write)
