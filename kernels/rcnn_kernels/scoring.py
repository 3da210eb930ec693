"""The loops of scoring: giving detections their objects, and average precision when images are drawn again."""

import numpy as np

from rcnn_kernels.jit import kernel


@kernel
def assign(overlaps: np.ndarray, least: np.ndarray, counted: int, single: int) -> np.ndarray:
    """`(len(least), detections)`: the object that each detection takes at each least overlap, or -1.

    `overlaps` is `(detections, objects)`, best detection first. Each takes the free object that it overlaps most:
    one of the first `counted` if it can. The first `single` objects can be taken once, and the others by many.
    """
    chosen = np.full((len(least), len(overlaps)), -1)
    for level in range(len(least)):
        free = np.ones(overlaps.shape[1], np.bool_)
        for detection in range(len(overlaps)):
            best, most = -1, least[level]
            for candidate in range(len(free)):
                if candidate == counted and best >= 0:
                    break
                if free[candidate] and overlaps[detection, candidate] >= most:
                    best, most = candidate, overlaps[detection, candidate]
            chosen[level, detection] = best
            if 0 <= best < single:
                free[best] = False
    return chosen


@kernel
def weighted_ap(
    images: np.ndarray, hits: np.ndarray, objects: np.ndarray, weights: np.ndarray, recalls: np.ndarray
) -> np.ndarray:
    """One class's AP in each draw, in which image i counts `weights[i, draw]` times and holds `objects[draw]` in all.

    `images` and `hits` describe the detections, best first. AP is the mean of the best precision at or past each
    of the `recalls`; with none, it is the area under that envelope. Walking from the worst detection to the best
    makes the envelope a running maximum. A false detection costs only a subtraction of rows, in vector registers.
    """
    draws = len(objects)
    seen, found = total_weights(images, weights), total_weights(images[hits], weights)
    envelope, area, sampled = np.zeros(draws), np.zeros(draws), np.zeros(draws)
    left = np.full(draws, len(recalls))
    for detection in range(len(images) - 1, -1, -1):
        weight = weights[images[detection]]
        for draw in range(draws if hits[detection] else 0):
            recall = found[draw] / max(objects[draw], 1)
            while left[draw] and recalls[left[draw] - 1] > recall:
                sampled[draw] += envelope[draw]
                left[draw] -= 1
            envelope[draw] = max(envelope[draw], found[draw] / max(seen[draw], 1))
            area[draw] += envelope[draw] * weight[draw] / max(objects[draw], 1)
            found[draw] -= weight[draw]
        for draw in range(draws):
            seen[draw] -= weight[draw]
    return (sampled + left * envelope) / len(recalls) if len(recalls) else area


@kernel
def total_weights(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights[images].sum(axis=0)`, without the copy."""
    total = np.zeros(weights.shape[1], np.int32)
    for image in images:
        weight = weights[image]
        for draw in range(len(total)):
            total[draw] += weight[draw]
    return total
