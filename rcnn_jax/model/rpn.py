"""The region proposal network (Ren et al., 2015): every cell of the maps proposes boxes, and scores them."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rcnn_jax.boxes import decode, from_centres
from rcnn_jax.model.overlaps import iou, suppressors
from rcnn_jax.model.refiner import Refiner
from rcnn_jax.networks import Conv, Layer, forward
from rcnn_jax.networks.architecture import trace_shapes
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Shape, Weights
from rcnn_jax.regions.pooling import Frame
from rcnn_jax.specification import RpnSpec

# Nearly all anchors hold no object. Starting from that spares the first steps a huge loss.
_PRIOR_LOGIT = -4
CANDIDATES_EACH = 4
"""NMS is given this many of the best boxes for each proposal that is wanted."""


class Predictions(NamedTuple):
    """For every anchor: by row, by column, and then by shape."""

    anchors: Array
    logits: Array
    """Objectness, before the sigmoid."""
    deltas: Array
    is_visible: Array
    """Whether its cell lies on the image, and not on the canvas's padding."""

    @property
    def boxes(self) -> Array:
        return decode(self.anchors, self.deltas)


class Ranked(NamedTuple):
    """The best boxes, clipped to the image, in the canvas's pixels. A logit of -inf marks an empty slot."""

    boxes: Array
    logits: Array
    anchors: Array
    """The index of each one's anchor."""
    survives: Array
    """Whether NMS kept it."""

    def best(self, count: int) -> "Ranked":
        """NMS's survivors first. The boxes that it removed fill any slots that are left."""
        rank = jnp.where(jnp.isfinite(self.logits), ~self.survives, 2)
        return Ranked(*(part[jnp.argsort(rank, stable=True)[:count]] for part in self))


@dataclass(frozen=True)
class ProposalNetwork:
    """A model's proposer."""

    settings: RpnSpec
    refiner: Refiner | None = None

    @property
    def shapes(self) -> np.ndarray:
        """`(k, 2)`: the width and height of each of a cell's anchors."""
        pairs = product(self.settings.sizes, self.settings.ratios)
        return np.array([(size / ratio**0.5, size * ratio**0.5) for size, ratio in pairs], np.float32)

    @property
    def cell_layers(self) -> tuple[Layer, ...]:
        window = 3 if self.settings.form == "anchors" else 1
        hidden = Conv("rpn", self.settings.width, size=window, pad=window // 2)
        return hidden, Conv("rpn_logits", 5 * len(self.shapes), size=1, pad=0, relu=False)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.cell_layers + (self.refiner.layers if self.refiner else ())

    def weight_shapes(self, maps_shape: Shape) -> dict[str, Shape]:
        for_cells, _ = trace_shapes(self.cell_layers, (1, *maps_shape))
        return for_cells | (self.refiner.weight_shapes(maps_shape) if self.refiner else {})

    def __call__(self, weights: Weights, maps: Array, frame: Frame) -> Ranked:
        top = self.settings.top
        best = self.ranked(self.predict(weights, maps, frame), frame, CANDIDATES_EACH * top).best(top)
        if not self.refiner:
            return best
        shifts = self.refiner.shifts(weights, maps, best.boxes, frame)
        return best._replace(boxes=self.refiner.moved(best.boxes, shifts, frame))

    def predict(self, weights: Weights, maps: Array, frame: Frame) -> Predictions:
        """An objectness and a regression for each anchor of one image's maps."""
        outputs = forward(for_training(self.cell_layers), weights, maps[None]).astype(jnp.float32).reshape(-1, 5)
        middles, is_visible = frame.cells(maps.shape)
        anchors = from_centres(middles[:, None], jnp.asarray(self.shapes)).reshape(-1, 4)
        is_visible = is_visible.repeat(len(self.shapes))
        shift, growth = outputs[:, 1:3], outputs[:, 3:]
        if self.settings.form == "centres":  # one anchor serves every size, so a box moves by shares of its own size
            shift *= jnp.exp(growth.clip(max=4)) / 4
        return Predictions(anchors, outputs[:, 0] + _PRIOR_LOGIT, jnp.hstack([shift, growth]), is_visible)

    def ranked(self, predictions: Predictions, frame: Frame, count: int) -> Ranked:
        """The `count` boxes of the highest objectness, best first, and what NMS makes of them."""
        logits = jnp.where(predictions.is_visible, predictions.logits, -jnp.inf)
        logits, anchors = lax.top_k(logits, min(count, len(logits)))
        boxes = frame.fit(decode(predictions.anchors[anchors], predictions.deltas[anchors]))
        removed_by = suppressors(iou(boxes[:, None], boxes), self.settings.nms_iou)
        return Ranked(boxes, logits, anchors, removed_by == jnp.arange(len(boxes)))
