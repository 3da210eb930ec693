"""Any network's features of any boxes."""

import numpy as np
from numpy.typing import ArrayLike

from rcnn_jax.boxes import as_boxes
from rcnn_jax.images import ImageLike, as_image
from rcnn_jax.model.assembly import warping_model
from rcnn_jax.model.prepare import prepared_for
from rcnn_jax.networks import Network
from rcnn_jax.recipe import Crop


def region_features(
    network: Network,
    image: ImageLike,
    boxes: ArrayLike,
    layer: str | None = None,
    context: int = 16,
    crop: Crop = "stretch",
) -> np.ndarray:
    """float32 `(N, D)`: a layer's output for each warped box, flattened by channel, row, column.

    The default is the last layer of features, before the logits: fc7, ResNet's pool5, or DINOv2's class token.
    """
    pixels, model = as_image(image), warping_model(network, context, crop, layer)
    prepared = prepared_for(network, model, network.weights)
    read = prepared.reader(prepared.maps(pixels), pixels.shape)
    return prepared.outputs(read, as_boxes(boxes), model.heads)
