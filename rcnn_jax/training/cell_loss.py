"""A lesson for the neck alone: which classes' boxes does each cell lie in? An image gives hundreds of such labels."""

from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jax import Array, nn

from rcnn_jax.networks import Conv, forward
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Weights
from rcnn_jax.regions.pooling import Frame
from rcnn_jax.training.objects import Objects

# Few cells lie in a box of any one class.
_PRIOR_LOGIT = -3


@dataclass(frozen=True)
class CellLoss:
    """The log loss, summed over the classes and averaged over one image's cells. Its layer serves training alone."""

    classes: int
    weight: float

    @property
    def layer(self) -> Conv:
        return Conv("cell_logits", self.classes, size=1, pad=0, relu=False)

    def __call__(self, weights: Weights, maps: Array, objects: Objects, frame: Frame) -> Array:
        logits = forward(for_training([self.layer]), weights, maps[None]).astype(jnp.float32).reshape(-1, self.classes)
        middles, is_visible = frame.cells(maps.shape)
        inside = ((middles[:, None] > objects.boxes[:, :2]) & (middles[:, None] < objects.boxes[:, 2:])).all(axis=2)
        wanted = (inside @ nn.one_hot(objects.labels - 1, self.classes)).clip(max=1)
        counts = is_visible & ~(inside & (objects.labels < 0)).any(axis=1)
        losses = optax.sigmoid_binary_cross_entropy(logits + _PRIOR_LOGIT, wanted).sum(axis=1)
        return self.weight * (counts * losses).mean()
