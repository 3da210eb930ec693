"""A training image mirrored, or at another scale, with its labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_jax.boxes import areas, clip, mirror
from rcnn_jax.datasets import Sample
from rcnn_jax.images import crop
from rcnn_jax.networks.layers import Shape

_LEAST_SHOWN = 0.6


class View(NamedTuple):
    mirrored: bool = False
    scale: float = 1.0
    """How much larger objects look. Over 1, the view is the image's middle; under 1, the image with a border."""

    def window(self, shape: Shape) -> np.ndarray:
        """The part of the image's plane that it shows, in whole pixels."""
        size = np.array(shape[1::-1])
        shown = np.rint(size / self.scale).clip(min=1).astype(int)
        corner = (size - shown) // 2
        return np.hstack([corner, corner + shown])

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """The view before its mirroring, which the cache of maps does itself."""
        return image if self.scale == 1 else crop(image, self.window(image.shape))

    def labels(self, sample: Sample) -> Sample:
        seen = cut_to(sample, self.window(sample.shape))
        if not self.mirrored:
            return seen
        return replace(seen, boxes=mirror(seen.boxes, seen.shape[1]), crowds=mirror(seen.crowds, seen.shape[1]))


def as_objects(boxes: np.ndarray, sample: Sample) -> Sample:
    """The image with these boxes for its objects, so that proposals can go through whatever moves labels."""
    return replace(sample, boxes=boxes, labels=np.zeros(len(boxes), np.int32), difficult=np.zeros(len(boxes)))


def views_of(mirror: bool, scales: Sequence[float]) -> list[View]:
    return [View(mirrored, scale) for scale in scales for mirrored in (False, True)[: 1 + mirror]]


def cut_to(sample: Sample, window: np.ndarray) -> Sample:
    """The labels of a part of the image. What is left of a cut object is ignored as a crowd is, unless it is most."""
    shape = int(window[3] - window[1]), int(window[2] - window[0])
    boxes = np.vstack([sample.boxes, sample.crowds]) - np.tile(window[:2], 2).astype(np.float32)
    labels, shown, count = np.hstack([sample.labels, sample.crowd_labels]), clip(boxes, shape), len(sample.boxes)
    whole = (np.arange(len(boxes)) < count) & (areas(shown) >= _LEAST_SHOWN * areas(boxes))
    ignored = ~whole & (areas(shown) > 0)
    objects = shown[whole], labels[whole], sample.difficult[whole[:count]]
    return Sample(sample.id, sample.path, shape, *objects, shown[ignored], labels[ignored])
