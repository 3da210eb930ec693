"""What a user might write, to replace each part."""

import jax
import numpy as np
import optax
from squares import LIGHT as LIGHT

from rcnn_jax.proposals import similarity_term
from rcnn_kernels.grouping import SIZE
from rcnn_kernels.overlap import iou


def doubled_loss(logits, targets):
    return -2 * (targets * jax.nn.log_softmax(logits)).sum(axis=1)


def lion(schedule):
    return optax.lion(schedule)


def nearest_regions(overlaps, count, generator):
    return np.resize(np.argsort(-overlaps), count)


def grid(image):
    corners = np.argwhere(np.ones((5, 5))) * 16
    return np.hstack([corners, corners + 40])


def soft_nms(boxes, scores):
    return scores * np.exp(-(np.triu(iou(boxes, boxes), 1).max(axis=0) ** 2))


def reds(image):
    return image.transpose(2, 0, 1)[[0, 0, 0]].astype(np.float32)


@similarity_term
def balance(a, b, image_size):
    return min(a[SIZE], b[SIZE]) / max(a[SIZE], b[SIZE])
