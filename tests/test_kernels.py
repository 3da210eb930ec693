"""Colour, filters, segmentation, histograms, overlap and pooling, against outside oracles."""

from itertools import product

import numpy as np
import pytest
from helpers import blobs, python, random_boxes
from pycocotools import mask as coco_mask
from scipy import ndimage
from skimage import color
from skimage.measure import label as connected_components
from skimage.segmentation import felzenszwalb

import rcnn_jax as rcnn
from rcnn_jax.pictures import sample_photograph
from rcnn_kernels import colour, filters, graph, histograms, overlap, pooling, segmentation


def same_partition(first, second):
    pairs = np.unique(np.stack([first.ravel(), second.ravel()]), axis=1)
    return pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))


@pytest.mark.filterwarnings("ignore:Got image with third dimension")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("k", "min_size"), [(30, 1), (100, 20), (500, 60)])
def test_partition_equals_scikit_images(seed, k, min_size):
    pixels = (blobs(seed, 40, 50) + np.random.default_rng(seed).random((40, 50, 3))).astype(np.float32)
    edges = graph.sorted_edges(np.ascontiguousarray(pixels.transpose(2, 0, 1)), k)
    labels = segmentation.segment_graph(edges, (40, 50), float(k), min_size)
    assert labels.max() > 5
    assert same_partition(labels, felzenszwalb(pixels.astype(float) / 255, scale=k, sigma=0, min_size=min_size))


def every_edge(planes):
    """The keys that `graph` describes, with none left out."""
    _, height, width = planes.shape
    keys = [
        int(np.sqrt(np.square(planes[:, y, x] - planes[:, y + down, x + across]).sum()).view(np.uint32)) << 32
        | 4 * (y * width + x) + direction
        for y, x in np.ndindex(height, width)
        for direction, (down, across) in enumerate(graph.DIRECTIONS)
        if y + down < height and 0 <= x + across < width
    ]
    return np.array(sorted(keys), np.uint64)


@pytest.mark.parametrize("levels", [2, 5, 256])  # few levels make many ties
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (12, 2), (3, 20), (24, 31)])
def test_bypassed_edges_change_no_segmentation(shape, levels):
    generator = np.random.default_rng([levels, *shape])
    planes = np.float32(generator.integers(levels, size=(3, *shape)) * (40 / levels))
    everything = every_edge(planes)
    for least_k in (0, 8, 20, 60):
        needed = graph.sorted_edges(planes, least_k)
        assert np.array_equal(needed, everything[np.isin(everything, needed)])
        for k, min_size in product((least_k, least_k + 25), (0, 3, 15)):
            found, expected = (segmentation.segment_graph(e, shape, float(k), min_size) for e in (needed, everything))
            np.testing.assert_array_equal(found, expected)


def test_a_photograph_needs_under_three_edges_a_pixel():
    planes = filters.blur(colour.rgb(rcnn.load_image(sample_photograph())), 0.8)
    assert len(graph.sorted_edges(planes, 50)) < 3 * planes[0].size


@pytest.mark.parametrize("seed", range(10))
def test_segments_are_connected_large_enough_and_numbered_densely(seed):
    height, width, min_size = np.random.default_rng(seed).integers(1, 70, 3)
    labels = rcnn.segment(blobs(seed, height, width), k=50, min_size=min_size)
    assert labels.dtype == np.int32
    assert np.bincount(labels.ravel()).min() >= min(min_size, height * width)
    assert same_partition(labels, connected_components(labels + 1, connectivity=2))


@pytest.fixture(scope="module")
def every_colour():
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    return np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(len(levels), -1, 3)


def test_hsv_and_lab_equal_scikit_images(every_colour):
    np.testing.assert_allclose(
        colour.hsv(every_colour).transpose(1, 2, 0), 255 * color.rgb2hsv(every_colour), atol=1e-3
    )
    expected = color.rgb2lab(every_colour) * [2.55, 1, 1] + [0, 128, 128]
    np.testing.assert_allclose(colour.lab(every_colour).transpose(1, 2, 0), expected, atol=0.05)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ("RGB", (150, 100, 50)),
        ("I", (109.25,) * 3),
        ("rgb", (127.5, 85, 42.5)),
        ("rgI", (127.5, 85, 109.25)),
        ("C", (148.75, 212.5, 100)),
        ("H", (21.25,) * 3),
    ],
)
def test_colour_spaces_by_hand(space, expected):
    np.testing.assert_allclose(colour.SPACES[space](np.uint8([[[150, 100, 50]]])).ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("space", colour.SPACES)
def test_colour_spaces_stay_in_range(space, every_colour):
    planes = colour.SPACES[space](every_colour)
    assert planes.dtype == np.float32
    assert planes.min() > -1e-3
    assert planes.max() < 255.001


@pytest.mark.parametrize("shape", [(30, 40), (1, 9), (3, 1)])
def test_filters_equal_scipys(shape):
    planes = colour.rgb(blobs(0, *shape))

    def scipys(sigma, order):
        return ndimage.gaussian_filter(planes, sigma, order, mode="nearest", radius=4, axes=(1, 2))

    np.testing.assert_allclose(filters.blur(planes, 0.8), scipys(0.8, 0), atol=1e-3)
    np.testing.assert_allclose(filters.gradients(planes, 1), [scipys(1, (0, 1)), scipys(1, (1, 0))], atol=1e-3)


@pytest.mark.parametrize("sigma", [0.2, 0.5, 1.3, 3])
def test_blurs_of_any_length_equal_scipys(sigma):
    planes = colour.rgb(blobs(0, 9, 40))
    expected = ndimage.gaussian_filter(planes, sigma, mode="nearest", radius=int(np.ceil(4 * sigma)), axes=(1, 2))
    np.testing.assert_allclose(filters.blur(planes, sigma), expected, atol=1e-3)


@pytest.mark.parametrize("others", [0, 1, 3])
def test_histograms_equal_numpys(others):
    image = blobs(1)
    planes, labels = colour.rgb(image), rcnn.segment(image)
    crossing = [rcnn.segment(blobs(seed).swapaxes(0, 1).reshape(image.shape), 30, min_size=9) for seed in range(others)]
    *_, (colours, textures) = histograms.histograms(histograms.pixel_bins(planes), [*crossing, labels])
    d_dx, d_dy = filters.gradients(planes, 1)
    limit = histograms.TEXTURE_RANGE
    responses = [
        np.clip(np.cos(angle) * d_dx[channel] + np.sin(angle) * d_dy[channel], -limit, limit)
        for channel in range(3)
        for angle in np.arange(8) * np.pi / 8
    ]
    for segment in range(labels.max() + 1):
        inside = labels == segment
        counts = np.concatenate([np.histogram(plane[inside], 25, (0, 256))[0] for plane in planes])
        np.testing.assert_allclose(colours[segment], counts / counts.sum(), atol=1e-6)
        counts = np.concatenate([np.histogram(response[inside], 10, (-limit, limit))[0] for response in responses])
        np.testing.assert_allclose(textures[segment], counts / counts.sum(), atol=1.01 / counts.sum())


def test_a_photograph_spreads_over_the_texture_bins():
    bins = histograms.pixel_bins(colour.hsv(rcnn.load_image(sample_photograph())))[:, 3:]
    shares = np.bincount(bins.ravel()) / bins.size
    assert len(shares) == 10
    assert 0.02 < shares.min() < shares.max() < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_iou_and_coverage_equal_pycocotools(seed):
    first, second = (random_boxes(np.random.default_rng([seed, n]), n) for n in (30, 7))
    xywh = [np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float) for boxes in (first, second)]
    np.testing.assert_allclose(overlap.iou(first, second), coco_mask.iou(*xywh, [0] * 7), atol=1e-6)
    np.testing.assert_allclose(overlap.coverage(first, second), coco_mask.iou(*xywh, [1] * 7), atol=1e-6)


def test_boxes_without_area_overlap_nothing():
    points = np.zeros((2, 4), np.float32)
    assert not overlap.iou(points, points).any()


@pytest.mark.parametrize("seed", range(10))
def test_nms_keeps_exactly_the_boxes_that_no_better_kept_box_overlaps(seed):
    generator = np.random.default_rng(seed)
    boxes, scores, threshold = random_boxes(generator, 150), generator.random(150), generator.uniform(0.1, 0.6)
    kept = overlap.nms(boxes, scores, threshold)
    beaten = ((overlap.iou(boxes, boxes[kept]) > threshold) & (scores[:, None] < scores[kept])).any(axis=1)
    assert sorted(kept) == np.flatnonzero(~beaten).tolist()
    assert (np.diff(scores[kept]) < 0).all()


def test_pooling_equals_the_mean_of_an_enlarged_map():
    generator = np.random.default_rng(0)
    maps = generator.random((6, 8, 5), np.float32)
    # In tenths of a cell, with a border of zeros 3 cells wide.
    enlarged = np.pad(maps, [(3, 3), (3, 3), (0, 0)]).repeat(10, axis=0).repeat(10, axis=1)
    corners = generator.integers(10, 70, (20, 2))
    tenths = np.hstack([corners, corners + 2 * generator.integers(2, 25, (20, 2))])
    pooled = np.empty((20, 2, 2, 5), np.float32)
    windows = np.float32([[box, [0, 0, 8, 6]] for box in tenths / 10 - 3])
    pooling.pool_boxes(pooling.integral_image(maps), windows, 2, pooled)
    for found, (x1, y1, x2, y2) in zip(pooled, tenths, strict=True):
        expected = enlarged[y1:y2, x1:x2].reshape(2, (y2 - y1) // 2, 2, (x2 - x1) // 2, 5).mean(axis=(1, 3))
        np.testing.assert_allclose(found, expected, atol=2e-4)


def test_every_finite_float16_widens_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(2, 4, -1)[:, ::-1]
    assert pooling.as_float32(halves).tobytes() == halves.astype(np.float32).tobytes()


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 0.9, 1])
def test_each_box_is_suppressed_by_the_first_kept_box_that_overlaps_it(threshold):
    generator = np.random.default_rng(0)
    corners = generator.integers(0, [300, 3], (600, 2))
    boxes = np.float32(np.hstack([corners, corners + generator.integers([0, 19], [120, 21], (600, 2))]))
    overlaps, expected = overlap.iou(boxes, boxes) > threshold, []
    for box in range(len(boxes)):
        expected.append(next((kept for kept in sorted(set(expected)) if overlaps[kept, box]), box))
    assert overlap.suppressors(boxes, threshold).tolist() == expected


def test_components_merge_up_to_the_smaller_threshold():
    assert segmentation.merge_threshold(np.float32(2), np.uint32(50), 100.0) == 4
    assert [segmentation.has_boundary(*np.float32([weight, 4, 9])) for weight in (3, 4, 5)] == [False, False, True]


EVERY_KERNEL = """
import sys, numpy as np, rcnn_jax as rcnn
from rcnn_jax.proposals import Strategy, hierarchies, similarity_term
from rcnn_kernels import colour, grouping, overlap

image, boxes = np.load(sys.argv[1]).values()
term = similarity_term(lambda a, b, image_size: grouping.colour_similarity(a, b) / 2)
strategies = [Strategy("HSV", 5), Strategy("HSV", 9, "SF", weights=(2, 0.3)), Strategy("rgI", 8, "T", term)]
found = [space(image) for space in colour.SPACES.values()]
for tree in hierarchies(image, strategies):
    found += tree.labels, tree.segments, tree.children, tree.boxes, tree.similarities()[:, 2:]
found += rcnn.propose(image, strategies, min_side=1).boxes, rcnn.segment(image[:1], 5, min_size=1)
found += overlap.iou(boxes, boxes), overlap.coverage(boxes, boxes)
found += overlap.suppressors(boxes, 0.2), overlap.suppressors(boxes, 0.0)
np.savez(sys.argv[2], *found)
"""


def test_kernels_give_the_same_results_as_plain_python(tmp_path):
    image = blobs(0, 18, 24)
    image[:3, :3] = 0
    np.savez(tmp_path / "in.npz", image, random_boxes(np.random.default_rng(0), 30))
    for flag in "01":
        done = python(EVERY_KERNEL, tmp_path / "in.npz", tmp_path / f"{flag}.npz", NUMBA_DISABLE_JIT=flag)
        assert not done.stderr
    with np.load(tmp_path / "0.npz") as compiled, np.load(tmp_path / "1.npz") as plain:
        for name in compiled:
            np.testing.assert_array_equal(plain[name], compiled[name], name, strict=True)


def test_damaged_compiled_kernels_are_replaced(tmp_path):
    code = """
from rcnn_kernels.segmentation import has_boundary
print(has_boundary(2.0, 1.0, 3.0), len(has_boundary.stats.cache_hits))
"""

    def run():
        return python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split()

    assert run() == ["True", "0"]
    for suffix in ("nbi", "nbc"):
        (path,) = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(path.read_bytes()[:100] + bytes(50) + path.read_bytes()[150:])
        assert run() == ["True", "0"]
    assert run() == ["True", "1"]
