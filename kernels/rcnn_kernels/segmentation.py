"""Graph-based segmentation (Felzenszwalb & Huttenlocher, 2004) on the 8-connected pixel graph.

An edge is one 64-bit key: the float32 bits of its weight above `4 * pixel + direction`. Non-negative
floats order as their bits do, so one vectorised integer sort orders the edges and fixes their ties.
"""

import numpy as np
from numpy import float32, uint32, uint64

from rcnn_kernels.jit import kernel

# (down, across) to the four neighbours that come after a pixel.
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_BLOCK = 256


def sorted_edges(planes: np.ndarray) -> np.ndarray:
    """The edges between neighbouring pixels of `float32 (3, H, W)` planes, by rising distance in colour."""
    edges = _weigh_edges(planes, np.empty(4 * planes[0].size, uint64))
    edges.sort()
    return edges


def segment_graph(edges: np.ndarray, shape: tuple[int, ...], k: float, min_size: int) -> np.ndarray:
    """Merge pixels along the sorted edges into segments: `int32 (H, W)` labels, from 0 in order of appearance."""
    height, width = shape
    parent, size = np.arange(height * width, dtype=uint32), np.ones(height * width, uint32)
    threshold, refused = np.full(height * width, k, float32), np.empty((len(edges) + 1, 2), uint32)
    refusals = _merge_by_threshold(edges, width, k, parent, size, threshold, refused)
    _absorb_small(refused[:refusals], parent, size, min_size)
    return _number_components(parent).reshape(height, width)


@kernel
def has_boundary(difference: float32, first_threshold: float32, second_threshold: float32) -> np.bool:
    """The paper's predicate (equations 3 and 4): two components stay apart if it holds, and merge if not.

        D(C1, C2) = Dif(C1, C2) > min(Int(C1) + tau(C1), Int(C2) + tau(C2))

    `difference` is Dif, the weight of the lightest edge between them. Each threshold is a `merge_threshold`.
    """
    return difference > min(first_threshold, second_threshold)


@kernel
def merge_threshold(internal_difference: float32, size: uint32, k: float) -> float32:
    """Int(C) + tau(C), where tau(C) = k / |C| (equation 5): a small component needs strong evidence of a boundary."""
    return internal_difference + float32(k) / float32(size)


@kernel
def _merge_by_threshold(
    edges: np.ndarray,
    width: int,
    k: float,
    parent: np.ndarray,
    size: np.ndarray,
    threshold: np.ndarray,
    refused: np.ndarray,
) -> int:
    """Join the components at the ends of each edge, lightest first, unless a boundary lies between them.

    The pairs that stay apart are written to `refused`, for `_absorb_small`. Returns how many they are.

    The time goes to mispredicted branches and cache misses. So each block of edges is first sifted,
    without a branch, for those that still span two components.
    """
    steps = np.array([down * width + across for down, across in _DIRECTIONS], uint32)
    refusals = 0
    spanning = np.empty((_BLOCK, 3), uint32)
    for start in range(0, len(edges), _BLOCK):
        for i in range(_sift(edges[start : start + _BLOCK], steps, parent, spanning)):
            a, b = _find(parent, spanning[i, 0]), _find(parent, spanning[i, 1])
            weight = uint32(spanning[i, 2]).view(float32)
            if (a != b) & (not has_boundary(weight, threshold[a], threshold[b])):
                root = _union(parent, size, a, b)
                # Edges rise, so this one is the largest in the component's spanning tree: Int(C).
                threshold[root] = merge_threshold(weight, size[root], k)
            else:
                refused[refusals, 0], refused[refusals, 1] = a, b
                refusals += a != b
    return refusals


@kernel
def _weigh_edges(planes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    _, height, width = planes.shape
    squared = np.empty(width, float32)
    count = 0
    for direction, (down, across) in enumerate(_DIRECTIONS):
        left, length = max(-across, 0), width - abs(across)
        for y in range(height - down):
            squared[:] = 0
            for plane in planes:
                here, there = plane[y, left:], plane[y + down, left + across :]
                for x in range(length):
                    squared[x] += (here[x] - there[x]) * (here[x] - there[x])
            row = edges[count:]
            for x in range(length):
                weight_bits = uint64(float32(np.sqrt(squared[x])).view(uint32))
                row[x] = weight_bits << uint64(32) | uint64(4 * (y * width + left + x) + direction)
            count += length
    return edges[:count]


@kernel
def _sift(edges: np.ndarray, steps: np.ndarray, parent: np.ndarray, spanning: np.ndarray) -> int:
    """Copy to `spanning` the edges that may still join two components, and return how many they are.

    An edge is dropped if its ends have the same great-grandparent. A row holds those two and the weight's bits.
    """
    count = uint64(0)
    for edge in edges:
        first = uint32(uint32(edge) >> uint32(2))
        second = uint32(first + steps[edge & uint64(3)])
        a, b = parent[parent[parent[first]]], parent[parent[parent[second]]]
        parent[first], parent[second] = a, b
        spanning[count, 0], spanning[count, 1], spanning[count, 2] = a, b, edge >> uint64(32)
        count += uint64(a != b)
    return int(count)


@kernel
def _absorb_small(pairs: np.ndarray, parent: np.ndarray, size: np.ndarray, min_size: int) -> None:
    """Join each component smaller than `min_size` to a neighbour, across its lightest edge."""
    for i in range(len(pairs)):
        a, b = _find(parent, pairs[i, 0]), _find(parent, pairs[i, 1])
        if (a != b) & (min(size[a], size[b]) < min_size):
            _union(parent, size, a, b)


@kernel
def _find(parent: np.ndarray, node: uint32) -> uint32:
    """The root pixel that stands for a node's component."""
    # Two hops nearly always reach the root, which makes the loop's test predictable.
    root = parent[parent[node]]
    while parent[root] != root:
        root = parent[root]
    parent[node] = root
    return root


@kernel
def _union(parent: np.ndarray, size: np.ndarray, a: uint32, b: uint32) -> uint32:
    """Hang the smaller of two components under the larger, and return the root."""
    root = a if size[a] >= size[b] else b
    size[root] = size[a] + size[b]
    parent[a] = parent[b] = root
    return root


@kernel
def _number_components(parent: np.ndarray) -> np.ndarray:
    labels = np.empty(len(parent), np.int32)
    label_of_root = np.full(len(parent), -1, np.int32)
    count = 0
    for pixel in range(len(parent)):
        root = _find(parent, uint32(pixel))
        if label_of_root[root] < 0:
            label_of_root[root] = count
            count += 1
        labels[pixel] = label_of_root[root]
    return labels
