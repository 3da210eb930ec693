import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, blobs, sample_of, save_image
from PIL import Image

import rcnn_jax as rcnn
from rcnn_jax.datasets.class_folders import load_class_folders
from rcnn_jax.datasets.shapes import scene
from rcnn_jax.evaluation.recall import proposal_quality
from rcnn_jax.images import resize
from rcnn_jax.networks.initialise import initial_weights
from rcnn_jax.networks.network import ARCHITECTURES
from rcnn_jax.pictures import mosaic
from rcnn_jax.proposals.sources import search
from rcnn_jax.recipe import PAPER, SHAPES, SHAPES_PRETRAINING
from rcnn_jax.regions import make_extractor
from rcnn_jax.studies.shapes_demo import Size, run_shapes
from rcnn_jax.training import augmentation, mining
from rcnn_jax.training.corpus import Corpus
from rcnn_jax.training.defaults import fitted_to
from rcnn_jax.training.sampling import RegionSampler, label_regions


@pytest.fixture(scope="module")
def dataset(scenes):
    return rcnn.load_dataset(scenes, "train")


def test_the_whole_paper_learns_the_shapes(tmp_path):
    pretraining, recipe = (
        SHAPES_PRETRAINING.updated({"sgd.steps": 400}),
        SHAPES.updated({"finetune.steps": 400, "proposals.top": 128}),
    )
    report = run_shapes(tmp_path, rcnn.Cache(), Size(1200, 200, 50), pretraining, recipe)
    assert (report.map > 0.6, report.trained_on, len(report.ap)) == (True, 0, 6)
    assert rcnn.load_network("alexnet-narrow", tmp_path / "base").weights["logits.bias"].shape == (6,)


def test_the_papers_batches_hold_32_foreground_and_96_background_regions(dataset):
    extractor = make_extractor(rcnn.load_network("alexnet-narrow", None), TINY.regions)
    sampler = RegionSampler(Corpus.open(dataset, TINY, rcnn.Cache()), extractor, PAPER.sampling, 0, True)
    inputs, labels = sampler.block(3)
    assert (inputs.shape, (labels > 0).sum(), (labels[:24] > 0).sum()) == ((128, 48, 48, 3), 32, 6)
    np.testing.assert_equal(sampler.block(3), (inputs, labels))


def test_foreground_starts_at_half_overlap_and_crowds_are_not_background():
    sample = sample_of([[0, 0, 100, 100]], [4], crowds=np.float32([[500, 0, 900, 900]]), crowd_labels=np.int32([0]))
    boxes = np.float32([[0, 0, 100, 50], [0, 0, 100, 49], [0, 0, 9, 9], [600, 0, 609, 9]])
    labels, kinds = label_regions(boxes, sample, 0.5)
    assert (labels.tolist(), [kind.tolist() for kind in kinds]) == ([5, 0, 0, 0], [[0], [1], [1, 2]])


def test_a_change_recomputes_what_depends_on_it_and_nothing_else(dataset, tmp_path):
    def reused(data=dataset, changes=None):
        cache = rcnn.Cache(tmp_path)
        rcnn.train(data, TINY.updated({"detection.threshold": 0.0, **(changes or {})}), cache=cache)
        return dict(cache.reused())

    everything = {"proposals": 20, "fine-tuning": 1, "SVMs": 1, "regressors": 6}
    assert [reused(), reused()] == [{}, everything]
    assert reused(changes={"svm.layer": "fc6"}) == {"proposals": 20, "fine-tuning": 1, "regressors": 6}
    assert reused(changes={"regression.ridge": 10.0}) == {"proposals": 20, "fine-tuning": 1, "SVMs": 1}
    assert reused(changes={"precision": "bfloat16"}) == {"proposals": 20}
    assert reused(changes={"proposals.preset": "single"}) == {}
    first, *rest = dataset
    assert reused(replace(dataset, samples=(replace(first, boxes=first.boxes + 1), *rest))) == {"proposals": 20}
    other = replace(first, path=save_image(tmp_path / "other.png", 0, 160, 160))
    assert reused(replace(dataset, samples=(other, *rest))) == {"proposals": 19}


def test_shared_maps_are_reused_until_the_trunk_changes(dataset, tmp_path):
    recipe = rcnn.QUICK.updated(
        {"network": "alexnet-narrow", "weights": None, "finetune.steps": 4, "head.width": 16, "regions.image_side": 160}
    )
    caches = [rcnn.Cache(tmp_path) for _ in range(3)]
    for cache, changes in zip(caches, [{}, {"head.dropout": 0.5}, {"precision": "bfloat16"}], strict=True):
        rcnn.train(dataset, recipe.updated({**changes, "regression.enabled": False}), cache=cache)
    assert [cache.reused()["maps"] >= 20 for cache in caches] == [False, True, False]


def test_interrupted_mining_resumes_to_the_same_svms(dataset, tiny_detector, tmp_path, monkeypatch):
    offer, offered = mining.Miner.offer, []

    def interrupted(miner, *regions):
        offered.append(miner.images)
        if len(offered) == 8:
            raise KeyboardInterrupt
        offer(miner, *regions)

    monkeypatch.setattr(mining, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(mining.Miner, "offer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rcnn.train(dataset, TINY, cache=rcnn.Cache(tmp_path))
    assert rcnn.train(dataset, TINY, cache=rcnn.Cache(tmp_path)).fingerprint == tiny_detector.fingerprint
    assert offered[6:10] == [6, 7, 7, 8]


def test_five_images_an_empty_class_and_tiny_images_train(dataset, tmp_path, caplog):
    odd = [
        replace(sample_of([]), path=save_image(tmp_path / f"{h}.png", 0, h, w), shape=(h, w))
        for h, w in [(1, 1), (40, 900)]
    ]
    few = replace(dataset, samples=(*dataset.samples[:5], *odd)).with_classes(["never seen", "disc"])
    caplog.set_level("INFO", "rcnn_jax")
    assert rcnn.train(few, TINY).classes == ("disc",)
    assert "no training box: never seen" in caplog.text
    assert "too few could be held out" in caplog.text


def test_unreadable_images_are_all_listed_before_the_work_or_skipped(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    for name, kept in (("00003.png", 0), ("00011.png", 999)):
        (tmp_path / "data" / "images" / name).write_bytes((scenes / "images" / name).read_bytes()[:kept])
    broken, cache = rcnn.load_dataset(tmp_path / "data", "train"), rcnn.Cache(tmp_path / "cache")
    with pytest.raises(rcnn.InputError, match=r"(?s)--skip-unreadable.*00003\.png.*00011\.png"):
        rcnn.train(broken, TINY, cache=cache)
    assert not cache.sizes()
    assert len(rcnn.train(broken, TINY, skip_unreadable=True).trained_on) == 18


def test_many_small_objects_raise_the_working_size_and_the_cap():
    corners = np.random.default_rng(0).uniform(0, 900, (60, 2))
    recipe = fitted_to(rcnn.Dataset(("dot",), (sample_of(np.hstack([corners, corners + 14])),)), rcnn.QUICK)
    assert min(recipe.proposals.side, recipe.regions.image_side) >= 1000
    assert recipe.proposals.min_side < 14
    assert recipe.detection.per_class >= 600
    assert fitted_to(rcnn.Dataset(("dot",), (sample_of([[0, 0, 9, 9]]),)), PAPER) == PAPER


def test_the_fitted_search_finds_dozens_of_objects_under_20_pixels():
    images, boxes, _ = zip(*(scene(np.random.default_rng(seed)) for seed in range(16)), strict=True)
    placed = np.vstack([some + 160 * np.float32([n % 4, n // 4] * 2) for n, some in enumerate(boxes)]) * 0.4
    crowded = rcnn.Dataset(("shape",), (replace(sample_of(placed), shape=(256, 256)),))
    assert len(placed) > 48
    assert np.median(placed[:, 2:] - placed[:, :2]) < 20
    image = resize(mosaic(images, 4, gap=0), (256, 256))
    fitted, papers = (search(image, fitted_to(crowded, recipe).proposals, 0) for recipe in (rcnn.QUICK, PAPER))
    assert proposal_quality(crowded, [fitted]).recall() > 0.9 > 0.75 > proposal_quality(crowded, [papers]).recall()


@pytest.mark.parametrize("method", ["shared", "warp"])
def test_only_images_without_a_class_that_faces_one_way_are_mirrored(tmp_path, method, monkeypatch):
    """Both classes are the same wedge. Class 0 always points right, and class 1 either way."""
    wedge, samples = np.tri(40, dtype=np.uint8)[..., None] * 255, []
    for index in range(24):
        image, path = blobs(index, 64, 64), tmp_path / f"{index}.png"
        image[12:52, 12:52] = wedge[:, ::-1] if index % 4 == 3 else wedge
        Image.fromarray(image).save(path)
        samples.append(replace(sample_of([[12, 12, 52, 52]], [index % 2]), path=path, shape=(64, 64)))
    changes = {"regions": {"method": method, "image_side": 64}, "head.width": 8, "sampling.respect_handedness": True}
    recipe = TINY.updated(changes | {"detection.threshold": 0.0, "regression.enabled": False, "svm.enabled": False})
    block, reader, mirrored = RegionSampler.block, Corpus.reader, set()

    def spying_reader(corpus, extractor, index, flip=False):
        mirrored.update([index] * flip)
        return reader(corpus, extractor, index, flip)

    def spying_block(sampler, index):
        monkeypatch.setattr(Corpus, "reader", spying_reader)
        return block(sampler, index)

    monkeypatch.setattr(RegionSampler, "block", spying_block)
    rcnn.train(rcnn.Dataset(("one way", "both ways"), tuple(samples)), recipe)
    assert mirrored == set(range(1, 24, 2))


def test_a_pretrained_trunk_moves_gently_under_a_new_head(dataset):
    base = replace(rcnn.load_network("alexnet-narrow", None), file_hash="from a file")
    recipe = TINY.updated({"head.width": 16, "svm.enabled": False, "regression.enabled": False})
    gentle, plain = (
        rcnn.train(dataset, recipe, network=one).network.weights for one in (base, replace(base, file_hash=None))
    )
    moved = [abs(weights["conv3.weight"] - base.weights["conv3.weight"]).max() for weights in (gentle, plain)]
    assert 0 < moved[0] < moved[1] / 100


def test_lighting_noise_follows_the_pixels_covariance():
    images = [blobs(seed) // np.uint8([1, 2, 4]) for seed in range(3)]
    lighting = augmentation.principal_colours(sum(map(augmentation.colour_moments, images)))
    covariance = np.cov(np.reshape(images, (-1, 3)).T / 255, bias=True)
    np.testing.assert_allclose(
        lighting.eigenvectors * lighting.eigenvalues @ lighting.eigenvectors.T, covariance, atol=1e-9
    )
    generator = np.random.default_rng(0)
    noise = np.array([lighting.noise(generator, 0.1) for _ in range(5000)]) / 255
    np.testing.assert_allclose((noise @ lighting.eigenvectors).std(axis=0), 0.1 * lighting.eigenvalues, rtol=0.05)


def test_ten_crops_are_corners_and_centre_with_their_mirrors():
    crops = augmentation.ten_crops(np.arange(16).reshape(4, 4, 1), 2)
    assert crops[:, 0, 0, 0].tolist() == [0, 2, 8, 10, 5, 1, 3, 9, 11, 6]


def test_the_2012_initialisation():
    weights = initial_weights(ARCHITECTURES["alexnet-narrow"], 0, "2012", bias=1)
    assert weights["fc6.weight"].std() == pytest.approx(0.01, rel=0.02)
    assert [name[:-5] for name, array in weights.items() if (array == 1).all()] == [
        "conv2",
        "conv4",
        "conv5",
        "fc6",
        "fc7",
    ]


def test_imagenets_layout(tmp_path):
    for name in ("train/cat/1.JPEG", "train/dog/1.JPEG", "train/dog/2.JPEG", "val/dog/1.JPEG"):
        save_image(tmp_path / name)
    classes, train, test = load_class_folders(tmp_path)
    assert (classes, [p.label for p in train], [p.label for p in test]) == (("cat", "dog"), [0, 1, 1], [1])
