"""Does the focal loss (Lin et al., 2017) train a better detector than cross-entropy?

It was made for detectors that see every background box. R-CNN samples its regions, so it may have nothing to mend.
"""

import argparse
from dataclasses import replace

import jax
import jax.numpy as jnp

import rcnn_jax as rcnn


def focal_loss(logits, targets):
    """Cross-entropy, less for the regions that are already nearly right. Both are (regions, 1 + classes)."""
    log_p = jax.nn.log_softmax(logits)
    return -(targets * (1 - jnp.exp(log_p)) ** 2 * log_p).sum(axis=1)


def study(train, test, recipe, seeds):
    def reports(loss):
        recipes = (recipe.updated({"loss.function": loss, "seed": seed}) for seed in range(seeds))
        return [rcnn.evaluate(rcnn.train(train, one), test) for one in recipes]

    print("A: focal loss\nB: cross-entropy")
    print(rcnn.compare(reports(focal_loss), reports(None)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of labelled images")
    parser.add_argument("--splits", nargs=2, default=("train", "val"), help="to train and to test on")
    parser.add_argument("--images", type=int, help="use only the first so many of each (default: all)")
    parser.add_argument("--steps", type=int, help="of SGD (default: to suit the data)")
    parser.add_argument("--seeds", type=int, default=3, help="trainings with each loss (default: 3)")
    options = parser.parse_args()
    splits = (rcnn.load_dataset(options.data, split) for split in options.splits)
    train, test = (replace(split, samples=split.samples[: options.images]) for split in splits)
    # Without SVMs, the scores are those that the loss trained.
    study(train, test, rcnn.QUICK.updated({"svm.enabled": False, "finetune.steps": options.steps}), options.seeds)


if __name__ == "__main__":
    try:
        main()
    except rcnn.InputError as error:
        raise SystemExit(str(error)) from None
