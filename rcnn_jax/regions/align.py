"""RoIAlign (He et al., 2017): pool each bin from a few points of the maps, read between the cells."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, nn

from rcnn_jax.regions.pooling import Pool, weighted_sums

# Looking a cell up costs about as much as multiplying by this many.
_LOOK_UP = 64


@dataclass(frozen=True)
class Align(Pool):
    """A bin is the mean of `samples` x `samples` points, each interpolated bilinearly from the four cells around it.

    Its cost does not grow with the maps, and its gradients reach both the maps and the boxes.
    """

    samples: int

    def __call__(self, maps: Array, windows: Array) -> Array:
        rows, row_shares = self._taps(windows[..., 1::2], maps.shape[0])
        columns, column_shares = self._taps(windows[..., 0::2], maps.shape[1])
        if maps.shape[0] * maps.shape[1] <= _LOOK_UP * rows.shape[2] ** 2:
            by_row = (nn.one_hot(rows, maps.shape[0]) * row_shares[..., None]).sum(axis=2)
            by_column = (nn.one_hot(columns, maps.shape[1]) * column_shares[..., None]).sum(axis=2)
            return weighted_sums(maps, by_row, by_column)
        cells = rows[:, :, None, :, None] * maps.shape[1] + columns[:, None, :, None, :]
        shares = row_shares[:, :, None, :, None] * column_shares[:, None, :, None, :]
        values = maps.reshape(-1, maps.shape[2]).at[cells].get(mode="promise_in_bounds")
        return (shares[..., None] * values).sum(axis=(3, 4)).reshape(len(windows), self.grid**2 * maps.shape[2])

    def _taps(self, spans: Array, cells: int) -> tuple[Array, Array]:
        """`(N, grid, 2 x samples)`: along one axis, the cells that each bin reads, and their shares in it."""
        (start, end), (_, visible) = spans.transpose(1, 2, 0)[..., None]
        points, last = self.grid * self.samples, jnp.minimum(visible, cells) - 1
        # Cell i's value lies at its centre, i + 0.5. Half a cell beyond the image, the maps are 0.
        places = start + (end - start) * (jnp.arange(points) + 0.5) / points - 0.5
        is_inside, places = (places >= -1) & (places <= last + 1), jnp.clip(places, 0, last)
        before = jnp.floor(places)
        indices = jnp.stack([before, jnp.minimum(before + 1, last)], axis=-1).astype(int)
        shares = jnp.stack([before + 1 - places, places - before], axis=-1) * is_inside[..., None] / self.samples
        shape = len(spans), self.grid, 2 * self.samples
        return indices.reshape(shape), shares.reshape(shape)
