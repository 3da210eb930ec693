import logging
import os
from pathlib import Path

import pytest
from helpers import TINY
from squares import LIGHT, SMALL, write_squares

import rcnn_jax as rcnn
from rcnn_jax.datasets.shapes import write_scenes
from rcnn_jax.recipe import FASTER


@pytest.fixture(scope="session")
def data():
    """The folder of real photographs and reference scores."""
    if not os.environ.get("RCNN_TEST_DATA"):
        pytest.skip("set RCNN_TEST_DATA to the folder of real data")
    return Path(os.environ["RCNN_TEST_DATA"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache, and let their processes share JAX's compilations."""
    import jax

    folder = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(folder / "compilations"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RCNN_CACHE", str(folder))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder / "compilations"))
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of generated scenes: 20 to train on and 6 to test."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=20, test=6)
    return folder


@pytest.fixture(scope="session")
def tiny_detector(scenes, private_cache):
    return rcnn.train(rcnn.load_dataset(scenes, "train"), TINY)


@pytest.fixture(scope="session")
def tiny_model(tiny_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_detector.save(folder)
    return folder


@pytest.fixture(scope="session")
def few_squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"), [2, 3, 0, 4, 1, 3, 2, 4] * 2)


@pytest.fixture(scope="session")
def faster(few_squares, private_cache):
    return rcnn.train(few_squares, FASTER.updated(SMALL), network=LIGHT)


@pytest.fixture(autouse=True)
def plain_log():
    """A command points the log at the standard error of the test that ran it."""
    yield
    logging.getLogger("rcnn_jax").handlers.clear()


@pytest.fixture(scope="session")
def voc_detector():
    """Downloads DINOv2-small's weights once."""
    return rcnn.Detector.load("voc")
