"""What the region proposal network minimises on one image, in each of its two forms."""

import jax.numpy as jnp
import optax
from jax import Array, lax, nn

from rcnn_jax.boxes import areas, centres, encode, from_centres, sizes
from rcnn_jax.model.overlaps import generalised_iou, iou
from rcnn_jax.model.rpn import Predictions
from rcnn_jax.regions.pooling import Frame
from rcnn_jax.training.objects import Objects

_POSITIVE_IOU, _NEGATIVE_IOU = 0.7, 0.3
_SAMPLED_ANCHORS = 256
_CENTRE_RADIUS = 0.2


def label_anchors(predictions: Predictions, objects: Objects) -> tuple[Array, Array, Array]:
    """Each anchor's object, and whether it is a positive or a negative (Faster R-CNN, section 3.1.2).

    Positives overlap an object by 0.7, or are an object's best anchors. Negatives overlap none by 0.3.
    """
    overlaps = objects.overlaps(predictions.anchors) * predictions.is_visible[:, None]
    is_best = (overlaps >= overlaps.max(axis=0) * (1 - 1e-5)) & (overlaps > 0)
    positive = is_best.any(axis=1) | (overlaps.max(axis=1) >= _POSITIVE_IOU)
    negative = (overlaps.max(axis=1) < _NEGATIVE_IOU) & ~objects.in_crowd(predictions.anchors)
    return (overlaps + is_best).argmax(axis=1), positive, negative & ~positive & predictions.is_visible


def anchor_loss(predictions: Predictions, objects: Objects, frame: Frame) -> Array:
    """Log loss on objectness, and smooth L1 on the positives' deltas (Faster R-CNN, equation 1).

    The paper draws 256 anchors, up to half of them positives. Here each anchor counts by its chance of being drawn.
    """
    nearest, positive, negative = label_anchors(predictions, objects)
    drawn = jnp.minimum(positive.sum(), _SAMPLED_ANCHORS // 2)
    chances = _shared(drawn, positive) + _shared(_SAMPLED_ANCHORS - drawn, negative)
    log_loss = optax.sigmoid_binary_cross_entropy(predictions.logits, positive)
    errors = smooth_l1(predictions.deltas - encode(predictions.anchors, objects.boxes[nearest])).sum(axis=1)
    return (chances * (log_loss + positive * errors)).sum() / _SAMPLED_ANCHORS


def smooth_l1(x: Array, width: float = 1 / 9) -> Array:
    """|x|, rounded to a parabola within `width` of 0. The default is that of the authors' release."""
    return optax.huber_loss(x, delta=width) / width


def label_cells(predictions: Predictions, objects: Objects, frame: Frame) -> tuple[Array, Array]:
    """Each cell's object, and whether it is a positive: near that object's centre, or the nearest cell to it."""
    offsets = abs(centres(predictions.anchors)[:, None] - centres(objects.boxes))
    distances = (offsets / jnp.maximum(_CENTRE_RADIUS * sizes(objects.boxes), 0.75 * frame.cell)).max(axis=-1)
    is_near = (distances <= 1) & (objects.labels > 0) & predictions.is_visible[:, None]
    # A small object has few cells, so it wins those that it shares with a much larger one.
    claims = jnp.where(is_near, distances + jnp.log(areas(objects.boxes)) / 4, jnp.inf)
    return claims.argmin(axis=1), is_near.any(axis=1)


def centre_loss(predictions: Predictions, objects: Objects, frame: Frame) -> Array:
    """Cells near an object's centre learn its box by generalised IoU, and objectness learns the IoU that they reach.

    Every object counts the same, however many cells it has. The focal factor (Li et al., 2020) quiets the easy cells.
    """
    nearest, positive = label_cells(predictions, objects, frame)
    boxes, wanted = predictions.boxes, objects.boxes[nearest]
    cells = jnp.zeros(len(objects.boxes)).at[nearest].add(positive)
    shares = positive / jnp.maximum(cells[nearest], 1)
    misplacement = (shares * (1 - generalised_iou(boxes, wanted))).sum() / jnp.maximum((cells > 0).sum(), 1)

    reached = lax.stop_gradient(iou(boxes, wanted)) * positive
    focal = (nn.sigmoid(predictions.logits) - reached) ** 2 * optax.sigmoid_binary_cross_entropy(
        predictions.logits, reached
    )
    in_crowd = objects.in_crowd(from_centres(centres(predictions.anchors), frame.cell))
    # Weights that sum to the number of positives, but lean towards the small objects' few cells.
    leaning = jnp.sqrt(shares) * positive.sum() / jnp.maximum(jnp.sqrt(shares).sum(), 1)
    counts = jnp.where(positive, leaning, predictions.is_visible & ~in_crowd)
    return 2 * misplacement + (counts * focal).sum() / jnp.maximum(positive.sum(), 16)


def _shared(total: Array, among: Array) -> Array:
    return among * jnp.minimum(total / jnp.maximum(among.sum(), 1), 1)


LOSSES = {"anchors": anchor_loss, "centres": centre_loss}
