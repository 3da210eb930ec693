"""The 8-connected pixel graph that segmentation works on.

An edge is one 64-bit key: the float32 bits of its weight above `4 * pixel + direction`. Non-negative
floats order as their bits do, so one vectorised integer sort orders the edges and fixes their ties.

Columns are indexed with unsigned numbers: Numba checks a signed index for being negative, which blocks vectorising.
"""

import numpy as np
from numpy import float32, uint32, uint64

from rcnn_kernels.jit import kernel

Place = tuple[int, int]

DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
"""(down, across) to the four neighbours that come after a pixel."""

_AROUND = DIRECTIONS + tuple((-down, -across) for down, across in DIRECTIONS)
# The table of weights has a plane for each direction, then this one, and a border one pixel wide.
_LIGHTEST = 4


def sorted_edges(planes: np.ndarray, least_k: float) -> np.ndarray:
    """The edges between neighbouring pixels of `float32 (3, H, W)` planes, by rising distance in colour.

    Those that can change no segmentation with k of `least_k` or more are left out: in a photograph, a third.
    """
    _, height, width = planes.shape
    table = np.empty((_LIGHTEST + 1, height + 2, width + 2), float32)
    table[:, 0] = table[:, -2:] = table[:, :, :2] = table[:, :, -2:] = np.inf  # edges that leave the image
    _weigh(planes, table)
    _note_lightest(table, float32(least_k))
    triangles = tuple((entries @ table.strides // table.itemsize).astype(uint64) for entries in _TRIANGLES)
    edges = _list_needed(table, triangles, np.empty(4 * height * width, uint64))
    edges.sort()
    return edges


@kernel
def is_bypassed(weight: float32, first_side: float32, second_side: float32, lightest: float32) -> np.bool:
    """Whether an edge is needless, given the two other sides of a triangle and the lightest edge at their corner.

    It is, if both sides come before it and one is that lightest edge, of weight at most k. The corner never refuses
    such an edge. So once both sides have had their turn, the edge's ends are in one component, or one of them is in
    a component that has refused an edge, and that will refuse all heavier ones.
    """
    return (max(first_side, second_side) < weight) & (min(first_side, second_side) <= lightest)


def _entry(*ends: Place) -> tuple[int, int, int]:
    """The plane, row and column of the edge between two places."""
    (y, x), (later_y, later_x) = sorted(ends)
    return DIRECTIONS.index((later_y - y, later_x - x)), y, x


def _triangles_on(end: Place) -> np.ndarray:
    """For each triangle on the edge from (0, 0) to `end`, the table's entries for its other sides and its corner."""
    corners = [(y, x) for y, x in _AROUND if (y - end[0], x - end[1]) in _AROUND]
    entries = [(_entry((0, 0), corner), _entry(end, corner), (_LIGHTEST, *corner)) for corner in corners]
    return np.add(entries, (0, 1, 1))  # past the border


_TRIANGLES = [_triangles_on(end) for end in DIRECTIONS]


@kernel
def _weigh(planes: np.ndarray, table: np.ndarray) -> None:
    """Write each edge's weight at its earlier pixel."""
    _, height, width = planes.shape
    for y in range(height):
        for direction, (down, across) in enumerate(DIRECTIONS):
            if y + down == height:
                continue
            left = max(-across, 0)
            row = table[direction, y + 1, left + 1 :]
            for x in range(width - abs(across)):
                squared = float32(0)
                for plane in range(3):
                    step = planes[plane, y, uint64(left + x)] - planes[plane, y + down, uint64(left + across + x)]
                    squared += step * step
                row[x] = np.sqrt(squared)


@kernel
def _note_lightest(table: np.ndarray, k: float32) -> None:
    """Write the weight of each pixel's lightest edge, or k if that is less."""
    for y in range(1, table.shape[1] - 1):
        for x in range(1, table.shape[2] - 1):
            least = k
            for direction in range(4):
                down, across = DIRECTIONS[direction]
                least = min(least, table[direction, y, uint64(x)], table[direction, y - down, uint64(x - across)])
            table[_LIGHTEST, y, uint64(x)] = least


@kernel
def _list_needed(table: np.ndarray, triangles: tuple[np.ndarray, ...], edges: np.ndarray) -> np.ndarray:
    """The keys of the edges that no triangle bypasses. A row of pixels at a time keeps the work in the L1 cache."""
    _, rows, columns = table.shape
    width, bits = columns - 2, table.view(uint32)
    needed, keys = np.empty(width, uint32), np.empty(width, uint64)
    count = uint64(0)
    for y in range(rows - 2):
        for direction in range(4):
            weights, weight_bits = table[direction, y + 1, 1:], bits[direction, y + 1, 1:]
            for x in range(width):
                needed[x] = weights[x] < float32(np.inf)
                keys[x] = uint64(weight_bits[x]) << uint64(32) | uint64(4 * (y * width + x) + direction)
            _strike_bypassed(weights, table.ravel()[y * columns :], triangles[direction], needed)
            for x in range(width):
                edges[count] = keys[x]
                count += needed[x]
    return edges[:count]


@kernel
def _strike_bypassed(weights: np.ndarray, table: np.ndarray, triangles: np.ndarray, needed: np.ndarray) -> None:
    for i in range(len(triangles)):
        first, second, corner = triangles[i, 0], triangles[i, 1], triangles[i, 2]
        for x in range(uint64(len(needed))):
            needed[x] &= not is_bypassed(weights[x], table[first + x], table[second + x], table[corner + x])
