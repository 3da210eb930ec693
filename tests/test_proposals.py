import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from helpers import blobs, python

import rcnn_jax as rcnn
from rcnn_jax.boxes import sizes
from rcnn_jax.evaluation.recall import proposal_quality
from rcnn_jax.proposals import PRESETS, Strategy, hierarchies, similarity_term
from rcnn_jax.proposals.presets import preset_of, spelt_out
from rcnn_jax.recipe import ProposalSettings
from rcnn_kernels import grouping
from rcnn_kernels.grouping import COLOUR, TEXTURE
from rcnn_kernels.overlap import iou


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def algorithm_1(labels, segments, terms, factors):
    """Uijlings et al.'s pseudocode, on masks, with nothing clever. Yields each merge's pair, terms and box."""
    masks = {index: labels == index for index in range(len(segments))}
    histograms = {index: segment.astype(float) for index, segment in enumerate(segments)}

    def touch(a, b):
        return (
            (a[1:] & b[:-1]).any()
            or (a[:-1] & b[1:]).any()
            or (a[:, 1:] & b[:, :-1]).any()
            or (a[:, :-1] & b[:, 1:]).any()
        )

    def four_terms(a, b):
        shared, joint = np.minimum(histograms[a], histograms[b]), masks[a] | masks[b]
        x1, y1, x2, y2 = box_of(joint)
        size, fill = 1 - joint.sum() / labels.size, 1 - ((x2 - x1) * (y2 - y1) - joint.sum()) / labels.size
        return {"C": shared[COLOUR].sum(), "T": shared[TEXTURE].sum(), "S": size, "F": fill}

    pairs = {(a, b): four_terms(a, b) for a in masks for b in masks if a < b and touch(masks[a], masks[b])}
    while pairs:
        a, b = max(sorted(pairs), key=lambda pair: round(np.dot([pairs[pair][term] for term in terms], factors), 9))
        merged, weights = max(masks) + 1, (masks[a].sum(), masks[b].sum())
        histograms[merged] = np.average([histograms[a], histograms[b]], axis=0, weights=weights)
        masks[merged] = masks.pop(a) | masks.pop(b)
        yield [a, b], list(pairs[a, b].values()), masks[merged]
        pairs = {pair: scores for pair, scores in pairs.items() if a not in pair and b not in pair}
        pairs |= {(c, merged): four_terms(c, merged) for c in masks if c != merged and touch(masks[c], masks[merged])}


@pytest.mark.parametrize(
    ("terms", "weights"),
    [*((terms, [1] * len(terms)) for terms in ["CTSF", "TSF", *"CTSF"]), ("CTSF", [0.3, 2, 5, 0.7]), ("FC", [4, 0.5])],
)
@pytest.mark.parametrize("seed", range(3))
def test_grouping_equals_the_papers_pseudocode(seed, terms, weights):
    (tree,) = hierarchies(blobs(seed), [Strategy("Lab", 20, terms, weights=weights)])
    children, similarities, masks = zip(*algorithm_1(tree.labels, tree.segments, terms, weights), strict=True)
    count = len(tree.segments)
    assert count > 30
    assert tree.children.tolist() == list(children)
    assert tree.boxes.tolist() == [box_of(mask) for mask in [*(tree.labels == n for n in range(count)), *masks]]
    np.testing.assert_allclose(tree.similarities(), similarities, atol=1e-5)
    assert all(np.array_equal(tree.mask(count + merge), mask) for merge, mask in enumerate(masks))


def test_only_texture_tells_stripes_apart():
    stripes = np.uint8(np.arange(48) // 3 % 2 * 200)[:, None, None] + np.zeros((48, 48, 3), np.uint8)
    upright, lying = (hierarchies(image, "single")[0].regions()[-1] for image in (stripes, stripes.swapaxes(0, 1)))
    assert grouping.colour_similarity(upright, lying) == pytest.approx(1)
    assert grouping.texture_similarity(upright, lying) < 0.95


@pytest.mark.parametrize("preset", PRESETS)
def test_proposals_are_distinct_large_enough_and_repeatable(preset):
    image = blobs(0, 150, 200)
    boxes, origins = rcnn.propose(image, preset, threads=1)
    assert boxes.dtype == np.float32
    assert len(np.unique(boxes, axis=0)) == len(boxes) > 20
    assert sizes(boxes).min() >= PRESETS[preset].min_side
    assert (iou(boxes, boxes) - np.eye(len(boxes))).max() <= PRESETS[preset].duplicate_iou
    assert [0, 0, 200, 150] in boxes.tolist()
    trees = hierarchies(image, preset)
    assert boxes.tolist() == [trees[strategy].boxes[region].tolist() for strategy, region in origins]
    np.testing.assert_array_equal(rcnn.propose(image, preset, threads=3).boxes, boxes)
    np.testing.assert_array_equal(rcnn.propose(image, preset, top=15).boxes, boxes[:15])
    assert not np.array_equal(rcnn.propose(image, preset, seed=1).boxes, boxes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (107, 342), (40, 5000)])
def test_a_flat_image_of_any_shape_gives_the_whole_image(shape):
    assert rcnn.propose(np.full((*shape, 3), 90, np.uint8)).boxes.tolist() == [[0, 0, shape[1], shape[0]]]


def test_a_large_image_gives_boxes_in_its_own_pixels():
    image = np.zeros((1500, 2000, 3), np.uint8)
    image[400:1000, 600:1400] = 200
    assert iou(np.float32([[600, 400, 1400, 1000]]), rcnn.propose(image).boxes).max() > 0.97


def test_every_form_of_an_array_gives_the_same_boxes():
    grey = blobs(0)[..., 0]
    expected = rcnn.propose(np.dstack([grey] * 3)).boxes
    read_only = np.broadcast_to(grey[..., None], (*grey.shape, 3))
    for form in (grey, grey / 255, grey.repeat(2, axis=1)[:, ::2], np.asfortranarray(read_only), read_only):
        np.testing.assert_array_equal(rcnn.propose(form).boxes, expected)


@pytest.mark.parametrize(
    "array", [np.full((9, 9, 3), 200.0), np.full((9, 9), np.nan), np.zeros((3, 9, 9), np.uint8), [[1]]]
)
def test_other_arrays_are_refused(array):
    with pytest.raises(rcnn.InputError, match=r"uint8 or float in 0\.\.1"):
        rcnn.propose(array)


@pytest.fixture(scope="module")
def own_strategy():
    @similarity_term
    def size(a, b, image_size):
        return 1 - (a[grouping.SIZE] + b[grouping.SIZE]) / image_size

    return Strategy(lambda image: image.transpose(2, 0, 1), 20, "CT", size)


@pytest.mark.parametrize("weights", [(), (1, 0.5, 8)])
def test_a_users_term_and_colour_space_act_like_the_built_in_ones(own_strategy, weights):
    strategies = [replace(one, weights=weights) for one in (own_strategy, Strategy("RGB", 20, "CTS"))]
    first, second = hierarchies(blobs(0), strategies)
    np.testing.assert_array_equal(first.children, second.children)


def test_a_term_is_pickled_by_its_name(tmp_path):
    term = "@similarity_term\ndef flat(a, b, image_size): return 0.0"
    (tmp_path / "mine.py").write_text(f"from rcnn_jax.proposals import similarity_term\n{term}", "utf-8")
    code = "import sys, pickle; sys.path.append(sys.argv[1]); from mine import flat\n"
    assert python(code + "print(pickle.loads(pickle.dumps(flat)) is flat)", tmp_path).stdout.strip() == "True"


def test_a_strategy_is_its_text_and_its_own_code(own_strategy):
    weighted, alone = replace(own_strategy, weights=(1, 0.5, 8)), replace(own_strategy, space="Lab", terms="")
    for strategy, text in ((own_strategy, "own 20 CTX"), (weighted, "own 20 C+0.5T+8X"), (alone, "Lab 20 X")):
        assert strategy.text == text
        assert Strategy.from_text(text, **strategy.own_code) == strategy
        with pytest.raises(rcnn.InputError):
            Strategy.from_text(text)


@pytest.mark.parametrize("seed", range(20))
def test_a_recipe_keeps_strategies_exactly(seed):
    generator = np.random.default_rng(seed)
    terms = "".join(generator.permutation(list("CTSF"))[: generator.integers(1, 5)])
    weights = 10 ** generator.uniform(-9, 6, len(terms))
    strategies = Strategy("rgI", generator.uniform(1, 500), terms, weights=weights), Strategy(k=np.int64(7))
    recipe = rcnn.QUICK.updated({"proposals.preset": [*strategies, "I 5 0C+S"], "proposals.max_side": 99})
    saved = json.loads(json.dumps(asdict(spelt_out(recipe.proposals))))
    preset = preset_of(spelt_out(ProposalSettings(**saved)))
    assert preset.strategies == (*strategies, Strategy("I", 5, "CS", weights=[0, 1]))
    assert preset.max_side == 99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": (1, 2)}, "one number for each term, 4 in all"),
        ({"weights": 2}, "one number for each term"),
        ({"weights": {"C": 2}}, "a list of numbers"),
        ({"terms": "C", "weights": [np.nan]}, "a list of numbers from 0"),
        ({"terms": "C", "weights": [-1]}, "a list of numbers from 0"),
        ({"terms": "C", "weights": [0]}, "not all be 0"),
        ({"terms": "CC", "weights": [1, 2]}, "named twice"),
        ({"extra_term": lambda a, b, image_size: 0.0}, "@similarity_term"),
    ],
)
def test_a_mistaken_strategy_is_refused(arguments, message):
    with pytest.raises(rcnn.InputError, match=message):
        Strategy(**arguments)


def test_max_side_drops_the_longer_boxes_before_top_counts():
    image = blobs(0, 150, 200)
    every = rcnn.propose(image).boxes
    short = every[sizes(every).max(axis=1) <= 60]
    assert 10 < len(short) < len(every)
    np.testing.assert_array_equal(rcnn.propose(image, max_side=60).boxes, short)
    np.testing.assert_array_equal(rcnn.propose(image, max_side=60, top=10).boxes, short[:10])
    assert sizes(rcnn.propose(image, "best", side=100, max_side=40).boxes).max() in range(41, 81)
    with pytest.raises(rcnn.InputError, match=r"max_side must be at least min_side \(20\)"):
        rcnn.propose(image, max_side=10)


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_max_side_may_leave_no_boxes(preset):
    boxes, origins = rcnn.propose(np.zeros((50, 50, 3), np.uint8), preset, max_side=30)
    assert (boxes.shape, origins.shape) == ((0, 4), (0, 2))


@pytest.mark.parametrize("numerator", [0.0, 1.0, -1.0])
def test_a_term_that_is_not_finite_is_refused(numerator):
    @similarity_term
    def broken(a, b, image_size):
        return numerator / (a[grouping.SIZE] + b[grouping.SIZE] < image_size / 2)  # only for the last merges

    with pytest.raises(rcnn.InputError, match="broken returned NaN or infinity"):
        rcnn.propose(blobs(0), [Strategy(k=20, extra_term=broken)])


def test_proposals_do_not_import_jax():
    code = (
        "import sys, numpy, rcnn_jax, rcnn_jax.jobs; rcnn_jax.propose(numpy.zeros((9, 9))); print('jax' in sys.modules)"
    )
    assert python(code).stdout.strip() == "False"


def test_fast_proposals_cover_real_objects(data):
    dataset = rcnn.load_dataset(data / "formats" / "coco_roboflow")
    quality = proposal_quality(dataset, [rcnn.propose(rcnn.load_image(sample.path)).boxes for sample in dataset])
    assert quality.recall() > 0.9
    assert quality.mabo > 0.77
