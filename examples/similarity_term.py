"""Does a fifth similarity term give better proposals than the four of Uijlings et al.?

The new term, enclosure, is high where one region's box lies within the other's, as a wheel's does in a car's.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import rcnn_jax as rcnn
from rcnn_jax.datasets.shapes import write_scenes
from rcnn_jax.evaluation.proposal_comparison import compare_proposals
from rcnn_jax.proposals import similarity_term
from rcnn_kernels.grouping import BOX


@similarity_term
def enclosure(a, b, image_size):
    """The share of the smaller box that lies within the other."""
    ax1, ay1, ax2, ay2 = a[BOX]
    bx1, by1, bx2, by2 = b[BOX]
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    return shared / min((ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1))


def study(dataset, weight, top):
    four = [rcnn.Strategy(space, k=100, terms="CTSF") for space in ("HSV", "Lab")]
    five = [replace(one, extra_term=enclosure, weights=(1, 1, 1, 1, weight)) for one in four]

    def boxes(strategies):
        return (rcnn.propose(sample.path, strategies).boxes for sample in dataset)

    difference = compare_proposals(dataset, boxes(five), boxes(four), top)
    low, high = difference.interval
    print(dataset.summary())
    print(f"the paper's four: {difference.second}")
    print(f"with enclosure:   {difference.first}")
    print(f"MABO {difference.mabo:+.4f}, 95% interval {low:+.4f} to {high:+.4f}: {difference.verdict}")


def count(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a folder of labelled images (default: generated shapes)")
    parser.add_argument("--split", help="a split's name, or a text file of image ids")
    parser.add_argument("--images", type=count, help="use only the first so many (default: all, or 200 generated)")
    parser.add_argument("--weight", type=float, default=0.1, help="the new term's; the others have 1 (default: 0.1)")
    parser.add_argument("--top", type=count, default=100, help="the proposals that each side may make (default: 100)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scenes:
        if options.data is None:
            write_scenes(Path(scenes), train=0, test=options.images or 200)
        dataset = rcnn.load_dataset(options.data or scenes, options.split)
        study(replace(dataset, samples=dataset.samples[: options.images]), options.weight, options.top)


if __name__ == "__main__":
    try:
        main()
    except rcnn.InputError as error:
        raise SystemExit(str(error)) from None
