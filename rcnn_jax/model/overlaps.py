"""IoU and NMS in JAX, at fixed shapes, for use inside a compiled function. On the host, kernels do the same."""

import jax.numpy as jnp
from jax import Array, lax

from rcnn_jax.boxes import areas

_TINY = 1e-9


def intersection(first: Array, second: Array) -> Array:
    """The area that two boxes share. Like the functions below, it broadcasts over all axes but the last."""
    width, height = (
        jnp.minimum(first[..., axis + 2], second[..., axis + 2]) - jnp.maximum(first[..., axis], second[..., axis])
        for axis in (0, 1)
    )
    return width.clip(min=0) * height.clip(min=0)


def iou(first: Array, second: Array) -> Array:
    shared = intersection(first, second)
    return shared / jnp.maximum(areas(first) + areas(second) - shared, _TINY)


def generalised_iou(first: Array, second: Array) -> Array:
    """IoU, less the share of the boxes' hull that neither fills (Rezatofighi et al., 2019)."""
    hull = (jnp.maximum(first, second)[..., 2:] - jnp.minimum(first, second)[..., :2]).prod(axis=-1)
    union = areas(first) + areas(second) - intersection(first, second)
    return iou(first, second) - (hull - union) / jnp.maximum(hull, _TINY)


def suppressors(overlaps: Array, threshold: float) -> Array:
    """Greedy NMS, from the IoUs of boxes sorted best first: for each, the kept box that removed it, or itself.

    A box is kept if no better kept box overlaps it. Applying that rule to all boxes at once until nothing changes
    gives the greedy result in a few rounds, where taking the boxes in turn would need a round for each.
    """
    order = jnp.arange(len(overlaps))
    could_remove = (overlaps > threshold) & (order < order[:, None])

    def next_round(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return ~(could_remove & state[0]).any(axis=1), state[0]

    everything = jnp.ones(len(order), bool)
    kept, _ = lax.while_loop(lambda state: (state[0] != state[1]).any(), next_round, (everything, ~everything))
    return jnp.where(could_remove & kept, order, order[:, None]).min(axis=1)
