"""JAX's compilation cache, for Python programs. Making a network or a detector turns it on; importing does not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from rcnn_jax.storage import Cache
from rcnn_jax.storage.compilations import LEAST_SECONDS, LEAST_SECONDS_VARIABLE

_FOLDER, _LEAST = "jax_compilation_cache_dir", LEAST_SECONDS_VARIABLE.lower()
_JAX_LEAST_SECONDS = 1.0


def keep_compilations() -> None:
    """Keep JAX's compilations in the default cache, unless the user has named a folder or turned them off."""
    settings = jax.config.values
    if settings[_FOLDER] is None and settings["jax_enable_compilation_cache"]:
        cache = Cache()
        cache.check_compilations()
        jax.config.update(_FOLDER, str(cache.compilations))
        if settings[_LEAST] == _JAX_LEAST_SECONDS and LEAST_SECONDS_VARIABLE not in os.environ:
            jax.config.update(_LEAST, LEAST_SECONDS)


@contextmanager
def compiling_afresh() -> Iterator[bool]:
    """Hold `keep_compilations` off, to time compiling. Gives False if compilations are being kept already."""
    folder = jax.config.values[_FOLDER]
    jax.config.update(_FOLDER, folder or "")
    try:
        yield not (folder and jax.config.values["jax_enable_compilation_cache"])
    finally:
        jax.config.update(_FOLDER, folder)
