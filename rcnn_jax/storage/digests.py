"""Hashes of content, which name the cache's entries."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import rcnn_kernels
from rcnn_jax.storage.files import file_digest


def digest(*parts: Any) -> str:
    """SHA-256 of nested dataclasses, mappings, sequences, arrays and plain values."""
    sha = hashlib.sha256()
    for piece in _pieces(parts):
        sha.update(piece)
    return sha.hexdigest()


@functools.cache
def code_digest() -> str:
    """Stands for our version in every key, and also tells apart two commits of one version."""
    packages = Path(__file__).parents[1], Path(rcnn_kernels.__file__).parent
    return digest([file_digest(path) for package in packages for path in sorted(package.rglob("*.py"))])


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    if dataclasses.is_dataclass(value):
        yield from _pieces([type(value).__name__, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}])
    elif isinstance(value, Mapping):
        yield from _pieces([(name, value[name]) for name in sorted(value)])
    elif isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for element in value:
            yield from _pieces(element)
    elif hasattr(value, "__array__"):
        array = np.asarray(value, order="C")
        yield f"{array.dtype}{array.shape}".encode()
        yield array.reshape(-1).view(np.uint8).data
    elif value is None or isinstance(value, str | int | float):
        yield f"{value!r},".encode()
    else:
        raise TypeError(f"a {type(value).__name__} has no stable content to key a cache by")
