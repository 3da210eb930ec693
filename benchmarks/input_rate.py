"""What the `paper` recipe's fine-tuning input costs the host, with no network, in CPU time."""

import argparse
import time
from dataclasses import replace

from harness import duration, publish

import rcnn_jax as rcnn
from rcnn_jax.bench.workloads import random_detector
from rcnn_jax.training.corpus import Corpus, CorpusView
from rcnn_jax.training.region_table import region_examples
from rcnn_jax.training.sampling import RegionSampler


def rows(dataset, batches):
    network = rcnn.load_network("resnet18", None)  # its input is VGG16's, and it is quicker to make
    model = random_detector(network, rcnn.PAPER.updated({"head.width": 8})).model
    corpus = Corpus.open(dataset, model.proposer, rcnn.Cache())
    list(corpus.map(corpus.proposals, range(len(corpus)), "proposals"))
    view = CorpusView(corpus, replace(model, region_layers=()), {})
    sources = {
        "decoding each image as it is drawn": lambda: RegionSampler(view, rcnn.PAPER.sampling, 0).examples,
        "the table, which training uses": lambda: region_examples(view, rcnn.PAPER.sampling, 0),
    }
    for name, make in sources.items():
        start = time.process_time()
        examples = make()
        set_up = time.process_time() - start
        examples.block(0)
        start = time.process_time()
        for index in range(1, 1 + batches):
            examples.block(index)
        each = (time.process_time() - start) / batches
        yield {"input": name, "set-up, an image": duration(set_up / len(corpus)), "a batch of 128": duration(each)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--images", type=int, default=250)
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--write", metavar="PAGE", help="put the table into this Markdown page")
    options = parser.parse_args()
    voc = rcnn.load_dataset(options.voc, "train")
    table = list(rows(replace(voc, samples=voc.samples[: options.images]), options.batches))
    publish(table, "input_rate", options.write)
