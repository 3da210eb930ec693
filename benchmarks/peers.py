"""Time rcnn-jax beside its fastest peers on the CPU, interleaved in one run, on VOC `val` photographs."""

import argparse
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import cv2
import numpy as np
import torch
import torch_peer
from harness import duration, publish, race
from skimage.segmentation import felzenszwalb
from sklearn.svm import LinearSVC

import rcnn_jax as rcnn
from rcnn_jax.bench.workloads import svm_problem
from rcnn_jax.boxes import grow
from rcnn_jax.evaluation.recall import proposal_quality
from rcnn_jax.heads import Linear, fit_svms, svm_objective
from rcnn_jax.stream import core_count, parallel_map, progress


def row(work, peer, seconds, quality=""):
    times = {"ours": duration(seconds["ours"]), "peer's": duration(seconds[peer])}
    return {
        "work": work,
        "peer": peer,
        **times,
        "ratio": f"{seconds[peer] / seconds['ours']:.2f}x",
        "ours / peer's result": quality,
    }


def some(dataset, count):
    part = replace(dataset, samples=dataset.samples[:: len(dataset) // count][:count])
    return part, [rcnn.load_image(sample.path) for sample in part]


def opencv_search(mode, image):
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast() if mode == "fast" else search.switchToSelectiveSearchQuality()
    boxes = search.process().astype(np.float32)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def segmentation(dataset):
    cv2.setNumThreads(1)
    contenders = {
        "ours": rcnn.segment,
        "scikit-image": partial(felzenszwalb, scale=100, sigma=0.8, min_size=100),
        "OpenCV": cv2.ximgproc.segmentation.createGraphSegmentation(0.8, 100, 100).processImage,
    }
    seconds, labels = race(contenders, some(dataset, 50)[1])
    counts = {name: np.mean([one.max() + 1 for one in found]) for name, found in labels.items()}
    for peer in ("scikit-image", "OpenCV"):
        yield row("segmentation, 1 thread", peer, seconds, f"{counts['ours']:.0f} / {counts[peer]:.0f} segments")


def proposals(dataset):
    cv2.setNumThreads(1)
    for mode, count in (("fast", 40), ("quality", 15)):
        part, images = some(dataset, count)
        contenders = {"ours": lambda image, mode=mode: rcnn.propose(image, mode, threads=1).boxes}
        seconds, boxes = race(contenders | {"OpenCV": partial(opencv_search, mode)}, images)
        ours, theirs = (proposal_quality(part, found) for found in boxes.values())
        quality = f"{ours.boxes:,.0f} / {theirs.boxes:,.0f} boxes, MABO {ours.mabo:.3f} / {theirs.mabo:.3f}"
        yield row(f"`{mode}` proposals, 1 thread", "OpenCV", seconds, quality)


def best_preset(dataset):
    contenders = {
        name: partial(rcnn.propose, preset=preset, threads=1)
        for name, preset in (("ours", "best"), ("our `fast`", "fast"))
    }
    yield row("`best` proposals, 1 thread", "our `fast`", race(contenders, some(dataset, 40)[1])[0])


def threads(dataset):
    (part, images), cores = some(dataset, 100), core_count()
    contenders = {"ours": partial(rcnn.propose, threads=cores), "our 1 thread": partial(rcnn.propose, threads=1)}
    yield row(f"one image, {cores} threads", "our 1 thread", race(contenders, images)[0])

    def folder(workers, samples):
        return sum(
            parallel_map(
                lambda sample: len(rcnn.propose(rcnn.load_image(sample.path), threads=1).boxes), samples, workers
            )
        )

    seconds, _ = race({"ours": partial(folder, cores), "our 1 thread": partial(folder, 1)}, [part.samples] * 5)
    yield row(f"{len(part)} files, {cores} threads", "our 1 thread", seconds)


def features(dataset):
    for name, regions in (("vgg16", 128), ("alexnet", 512), ("alexnet-torchvision", 512)):
        yield network_row(
            name, [(image, np.resize(rcnn.propose(image).boxes, (regions, 4))) for image in some(dataset, 2)[1]]
        )


def network_row(name, items):
    network = rcnn.load_network(name, None)
    side, module = network.architecture.side, torch_peer.as_module(network.architecture.layers[:-1], network.weights)

    @torch.inference_mode()
    def pytorch(batch, item):
        pixels = torch_peer.normalised(torch.tensor(item[0]), network.architecture)
        windows = torch.tensor(grow(item[1], side / (side - 32)))
        return torch.cat([module(torch_peer.warp(pixels, part, side)) for part in windows.split(batch)]).numpy()

    image, boxes = items[0]
    batches = (4, 8, 16, 32) if name == "vgg16" else (16, 32, 64, 128)
    trials, _ = race({batch: partial(pytorch, batch) for batch in batches}, [(image, boxes[: batches[-1]])])
    batch = min(trials, key=trials.get)
    seconds, found = race(
        {"ours": lambda item: rcnn.region_features(network, *item), "PyTorch": partial(pytorch, batch)}, items
    )
    difference = np.median(
        np.linalg.norm(found["ours"][0] - found["PyTorch"][0], axis=1) / np.linalg.norm(found["ours"][0], axis=1)
    )
    return row(
        f"{name} fc7, {len(boxes)} warped regions",
        "PyTorch",
        seconds,
        f"median difference {difference:.0e}; its batch is {batch}",
    )


def svms(_):
    features, costs = svm_problem(20_000)
    doubles = features.astype(float)

    def one_class(signs):
        # 0.1 is liblinear's own default tolerance; scikit-learn's is far slower.
        svm = LinearSVC(loss="hinge", C=0.001, intercept_scaling=10, class_weight={1: 2}, tol=0.1).fit(doubles, signs)
        return svm.coef_[0], svm.intercept_[0]

    def liblinear(_):
        return Linear(*map(np.array, zip(*parallel_map(one_class, np.sign(costs).T.astype(int)), strict=True)))

    fit_svms(features, costs)
    seconds, fitted = race(
        {"ours": lambda _: fit_svms(features, costs), "liblinear": liblinear}, [None] * 2, warm_up=False
    )
    ours, theirs = (svm_objective(found[0], features, costs).sum() for found in fitted.values())
    yield row("20 SVMs, 20,000 x 4,096, all cores", "liblinear", seconds, f"objective {ours:.3f} / {theirs:.3f}")


def detector(dataset):
    cv2.setNumThreads(core_count())
    model, (_, images) = rcnn.Detector.load("voc"), some(dataset, 40)
    for image in images:  # each shape compiles once
        model(image)
    peer = "OpenCV's fast proposals alone"
    yield row(
        "built-in detector, whole image", peer, race({"ours": model, peer: partial(opencv_search, "fast")}, images)[0]
    )


if __name__ == "__main__":
    benchmarks = {
        one.__name__: one for one in (segmentation, proposals, best_preset, threads, features, svms, detector)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--split", default="val")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    photographs = rcnn.load_dataset(options.voc, options.split)
    packages = ("jax", "numba", "torch", "opencv-contrib-python-headless", "scikit-image", "scikit-learn")
    rows = [one for name in progress(options.only, "benchmarks") for one in benchmarks[name](photographs)]
    publish(rows, "peers", options.write, "; " + ", ".join(f"{name} {version(name)}" for name in packages))
