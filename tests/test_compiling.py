"""JAX's compilation cache for Python programs."""

import jax
import pytest
from helpers import python

from rcnn_jax import Network
from rcnn_jax.compiling import compiling_afresh
from rcnn_jax.networks import ARCHITECTURES

FOLDER, LEAST = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


def test_using_a_network_keeps_compilations_and_importing_changes_nothing(tmp_path, monkeypatch):
    code = """
import os, jax, numpy
before = dict(jax.config.values), dict(os.environ)
from rcnn_jax import *
assert all(jax.config.values[name] == value for name, value in before[0].items()) and os.environ == before[1]
jax.jit(lambda x: x + 1)(1)
region_features(load_network("alexnet-narrow", None), numpy.zeros((9, 9, 3)), [[0, 0, 5, 5]])
"""
    monkeypatch.delenv(FOLDER.upper())
    python(code, RCNN_CACHE=str(tmp_path), **{LEAST.upper(): "0"})
    assert list(tmp_path.glob("compilations/*run_program*-cache"))
    assert "run_program" in (tmp_path / "compilations" / "checksums").read_text()


@pytest.fixture
def settings(monkeypatch):
    """JAX's settings as a new process has them, in a copy."""
    values = {FOLDER: None, LEAST: 1.0, "jax_enable_compilation_cache": True}
    monkeypatch.delenv(LEAST.upper(), raising=False)
    monkeypatch.setattr(type(jax.config), "values", values)
    monkeypatch.setattr(jax.config, "update", values.__setitem__)
    return values


@pytest.mark.parametrize("own", [{FOLDER: "mine"}, {FOLDER: ""}, {"jax_enable_compilation_cache": False}])
def test_a_users_own_setting_wins(settings, own):
    settings |= own
    before = dict(settings)
    Network(ARCHITECTURES["vgg16"], {})
    assert settings == before


@pytest.mark.parametrize(("given", "kept"), [(1.0, 0.05), (3.0, 3.0)])
def test_the_benchmark_holds_the_cache_off_only_while_it_runs(settings, given, kept):
    settings[LEAST] = given
    with compiling_afresh() as is_afresh:
        Network(ARCHITECTURES["vgg16"], {})
        assert (is_afresh, settings[FOLDER]) == (True, "")
    Network(ARCHITECTURES["vgg16"], {})
    assert (settings[FOLDER].endswith("compilations"), settings[LEAST]) == (True, kept)
