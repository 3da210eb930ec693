"""Which images may be mirrored. A mirrored cat is a cat, but a mirrored b is a d, and a left turn a right one."""

import logging

import numpy as np

from rcnn_jax.boxes import mirror
from rcnn_jax.regions import Extractor
from rcnn_jax.stream import progress
from rcnn_jax.training.batches import shuffled
from rcnn_jax.training.corpus import Corpus

log = logging.getLogger(__name__)

# If objects face either way by chance, 11 of them all agree once in a thousand times.
_LEAST_IMAGES, _MOST_IMAGES = 11, 32
_AGREEMENT = 0.92


def mirrorable_images(corpus: Corpus, extractor: Extractor) -> np.ndarray:
    """bool, for each image: whether it has no object of a class that always faces one way."""
    classes = corpus.dataset.classes
    labels = progress(range(len(classes)), "handedness", len(classes))
    handed = [label for label in labels if is_handed(_mirroring_changes(corpus, extractor, label))]
    if handed:
        log.info(f"Not mirroring the images of classes that face one way: {', '.join(classes[n] for n in handed)}.")
    return np.array([not np.isin(sample.labels, handed).any() for sample in corpus.dataset])


def is_handed(changes: np.ndarray) -> bool:
    """Whether mirroring moves nearly every object's features in the direction that it moves the others'."""
    if len(changes) < _LEAST_IMAGES:
        return False
    agrees = (changes * (changes.sum(axis=0) - changes)).sum(axis=1) > 0
    return bool(agrees.mean() >= _AGREEMENT)


def _mirroring_changes(corpus: Corpus, extractor: Extractor, label: int) -> np.ndarray:
    """Of pool5, for one object of the class in each of some images."""

    def change(index: int) -> np.ndarray:
        sample = corpus.dataset[index]
        box = sample.boxes[sample.labels == label][:1]
        plain = extractor.features(corpus.reader(extractor, index), box, "pool5")
        mirrored = extractor.features(corpus.reader(extractor, index, True), mirror(box, sample.shape[1]), "pool5")
        return (mirrored - plain)[0]

    images = [index for index in shuffled(len(corpus), 0, 0).tolist() if label in corpus.dataset[index].labels]
    return np.array(list(corpus.map(change, images[:_MOST_IMAGES], None)))
