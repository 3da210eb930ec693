"""SPPnet's way (He et al., 2014): run the trunk once on the image, and pool each box from its maps."""

import math
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcnn_jax.boxes import grow, rescale
from rcnn_jax.devices import round_up
from rcnn_jax.images import fitted_shape, resize
from rcnn_jax.networks import Architecture, Layer, activations
from rcnn_jax.networks.architecture import receptive_field, trace_shapes
from rcnn_jax.networks.layers import Weights
from rcnn_jax.networks.network import layer_of
from rcnn_jax.regions.extractor import Extractor, Reader
from rcnn_jax.storage import digest
from rcnn_kernels.pooling import as_float32, integral_image, pool_boxes

IMAGE_SIDE = 640


class SharedExtractor(Extractor):
    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.network.architecture.head

    @property
    def input_shape(self) -> tuple[int, ...]:
        return 1, self.settings.grid**2 * map_channels(self.network.architecture)

    @property
    def batch_sizes(self) -> tuple[int, int]:
        return 256, 64

    @cached_property
    def maps_key(self) -> str:
        """Changes with anything that changes `maps`, and not with the head."""
        architecture = self.network.architecture
        trunk, names = shared_layers(architecture)
        used = {layer.name for layer in trunk}
        weights = {name: array for name, array in self.network.weights.items() if layer_of(name) in used}
        return digest(
            trunk, names, weights, architecture.mean, architecture.deviation, self.network.precision, self.side
        )

    @property
    def side(self) -> int:
        return self.settings.image_side or IMAGE_SIDE

    def maps(self, image: np.ndarray) -> np.ndarray:
        """float32 `(rows, columns, channels)`: the trunk's output over the whole image."""
        architecture = self.network.architecture
        height, width = shape = fitted_shape(image.shape, self.side)
        # Each shape takes seconds to compile and 100 MB to keep, so there are three: square, 4:3 and 3:4.
        quarter = math.ceil(self.side / 4)
        canvas = np.empty((*(max(round_up(length, quarter), 3 * quarter) for length in shape), 3), np.uint8)
        canvas[height:] = canvas[:, width:] = np.rint(architecture.mean)
        canvas[:height, :width] = resize(image, shape)
        weights = self.network.inference_weights(shared_layers(architecture)[0])
        maps = np.asarray(trunk_maps(architecture, self.network.precision, weights, canvas))
        rows, columns = self._cells(shape)
        return maps[:rows, :columns]

    def maps_size(self, shape: tuple[int, ...]) -> int:
        """How many numbers `maps` gives for an image of this shape."""
        return math.prod(self._cells(fitted_shape(shape, self.side))) * self.input_shape[1] // self.settings.grid**2

    def reader(self, image: np.ndarray) -> Reader:
        return self.maps_reader(self.maps(image), image.shape)

    def maps_reader(self, maps: np.ndarray, shape: tuple[int, ...]) -> Reader:
        """A reader for an image of `shape`, whose maps are known."""
        integral, grid = integral_image(as_float32(maps)), self.settings.grid

        def read(boxes: np.ndarray) -> np.ndarray:
            scaled = rescale(grow(boxes, self.settings.margin), shape, fitted_shape(shape, self.side))
            pooled = _aligned_empty((len(boxes), grid, grid, maps.shape[-1]))
            pool_boxes(integral, self._to_cells(scaled), grid, pooled)
            return pooled.reshape(len(boxes), -1)

        return read

    def _cells(self, shape: tuple[int, int]) -> list[int]:
        return np.ceil(self._to_cells(np.array(shape))).clip(min=1).astype(int).tolist()

    def _to_cells(self, pixels: np.ndarray) -> np.ndarray:
        """A cell's centre is the centre of its receptive field."""
        field = receptive_field(shared_layers(self.network.architecture)[0])
        return (pixels + field.pad - field.size / 2) / field.stride + 0.5


def shared_layers(architecture: Architecture) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    """The trunk for whole images, and the names of the maps to pool from."""
    trunk = architecture.shared_trunk or architecture.trunk
    return trunk, architecture.shared_maps or (trunk[-1].name,)


def map_channels(architecture: Architecture) -> int:
    trunk, names = shared_layers(architecture)
    _, shapes = trace_shapes(trunk, architecture.input_shape)
    return sum(shape[-1] for layer, shape in zip(trunk, shapes[1:], strict=True) if layer.name in names)


@partial(jax.jit, static_argnums=(0, 1))
def trunk_maps(architecture: Architecture, dtype: str, weights: Weights, image: Array) -> Array:
    trunk, names = shared_layers(architecture)
    outputs = activations(trunk, weights, architecture.normalise(image[None], dtype))
    return jnp.concatenate([outputs[name][0] for name in names], axis=-1).astype(jnp.float32)


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """XLA on a CPU takes an array without copying it, if it starts on a 64-byte boundary."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
