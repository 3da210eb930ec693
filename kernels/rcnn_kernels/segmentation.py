"""Graph-based segmentation (Felzenszwalb & Huttenlocher, 2004): merging pixels along the edges of `graph`."""

import numpy as np
from numpy import float32, uint32, uint64

from rcnn_kernels.graph import DIRECTIONS
from rcnn_kernels.jit import kernel

_BLOCK = 256
# Side by side, so that one fetch from memory brings both.
_COMPONENT = np.dtype([("size", uint32), ("threshold", float32)])


def segment_graph(edges: np.ndarray, shape: tuple[int, ...], k: float, min_size: int) -> np.ndarray:
    """Merge pixels along the sorted edges into segments: `int32 (H, W)` labels, from 0 in order of appearance."""
    height, width = shape
    parent, components = np.arange(height * width, dtype=uint32), np.empty(height * width, _COMPONENT)
    refused = np.empty((len(edges) + 1, 2), uint32)
    steps = np.array([down * width + across for down, across in DIRECTIONS], uint32)
    refusals = _merge_by_threshold(edges, steps, k, min_size, parent, components, refused)
    _absorb_small(refused[:refusals], parent, components, min_size)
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
    steps: np.ndarray,
    k: float,
    min_size: int,
    parent: np.ndarray,
    components: np.ndarray,
    refused: np.ndarray,
) -> int:
    """Join the components at the ends of each edge, lightest first, unless a boundary lies between them.

    The pairs that stay apart are written to `refused` if one may be small, for `_absorb_small`. Returns their number.

    The time goes to mispredicted branches and cache misses. So each block of edges is first sifted, in loops
    that have no branch and whose reads can all be under way at once.
    """
    for pixel in range(len(components)):
        components[pixel]["size"], components[pixel]["threshold"] = 1, k
    refusals = uint64(0)
    ends = np.empty((_BLOCK, 4), uint32)
    for start in range(0, len(edges), _BLOCK):
        block = edges[start : start + _BLOCK]
        _climb(block, steps, parent, ends)
        for i in range(_sift(block, components, ends)):
            a, b = _find(parent, ends[i, 0]), _find(parent, ends[i, 1])
            weight, smaller_size = uint32(ends[i, 2]).view(float32), ends[i, 3]
            if (a != b) & (not has_boundary(weight, components[a]["threshold"], components[b]["threshold"])):
                merged = components[_union(parent, components, a, b)]
                # Edges rise, so this one is the largest in the component's spanning tree: Int(C).
                merged["threshold"] = merge_threshold(weight, merged["size"], k)
            else:
                refused[refusals, 0], refused[refusals, 1] = a, b
                refusals += uint64((a != b) & (smaller_size < min_size))
    return int(refusals)


@kernel
def _climb(edges: np.ndarray, steps: np.ndarray, parent: np.ndarray, ends: np.ndarray) -> None:
    """Write to `ends` the great-grandparents of each edge's two pixels, which are nearly always their roots."""
    for i in range(len(edges)):
        first = uint32(uint32(edges[i]) >> uint32(2))
        second = uint32(first + steps[edges[i] & uint64(3)])
        a, b = parent[parent[parent[first]]], parent[parent[parent[second]]]
        parent[first], parent[second] = a, b
        ends[i, 0], ends[i, 1] = a, b


@kernel
def _sift(edges: np.ndarray, components: np.ndarray, ends: np.ndarray) -> int:
    """Move to the top of `ends` the rows whose two ends differ, and return how many they are.

    Each gains its weight's bits, and the smaller of the two sizes so far. Reading those here has the components
    in the cache by the time that they merge.
    """
    count = uint64(0)
    for i in range(len(edges)):
        a, b = ends[i, 0], ends[i, 1]
        ends[count, 0], ends[count, 1], ends[count, 2] = a, b, edges[i] >> uint64(32)
        count += uint64(a != b)
    for i in range(int(count)):
        ends[i, 3] = min(components[ends[i, 0]]["size"], components[ends[i, 1]]["size"])
    return int(count)


@kernel
def _absorb_small(pairs: np.ndarray, parent: np.ndarray, components: np.ndarray, min_size: int) -> None:
    """Join each component smaller than `min_size` to a neighbour, across its lightest edge."""
    for i in range(len(pairs)):
        a, b = _find(parent, pairs[i, 0]), _find(parent, pairs[i, 1])
        if (a != b) & (min(components[a]["size"], components[b]["size"]) < min_size):
            _union(parent, components, a, b)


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
def _union(parent: np.ndarray, components: np.ndarray, a: uint32, b: uint32) -> uint32:
    """Hang the smaller of two components under the larger, and return the root."""
    a_size, b_size = components[a]["size"], components[b]["size"]
    root = a if a_size >= b_size else b
    components[root]["size"] = a_size + b_size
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
