"""Calling a function on a cluster's workers, past a scheduler that has neither our package nor the model.

Dask's scheduler unpickles every task. So a task is only `pickle.loads` and some bytes, and unpickling those bytes,
on the worker, is what makes the call.
"""

import io
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rcnn_jax.errors import InputError, optional_module
from rcnn_jax.storage.digests import cached_names
from rcnn_jax.stream import Item, Result, parallel_map

_UNPACKING = threading.Lock()


def remote_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None, executor: Executor
) -> Iterator[Result]:
    """Yield `function(item)` in order. Each worker unpickles the function once, and its refusal stops the run."""
    packed, run = _pack(function), uuid.uuid4().hex
    calls = (pickle.dumps(_Call(run, packed, item)) for item in items)
    try:
        yield from parallel_map(pickle.loads, calls, workers, executor)
    except InputError as error:
        raise InputError(f"on a worker: {error}") from None
    except (ImportError, pickle.UnpicklingError) as error:
        raise InputError(f"a worker lacks this run's code ({error}); install the same packages there") from None


@dataclass(frozen=True)
class _Call:
    run: str
    function: bytes
    item: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self.run, self.function, pickle.dumps(self.item))


def _call(run: str, function: bytes, item: bytes) -> Any:
    with _UNPACKING:
        unpacked = _unpack(run, function)
    return unpacked(pickle.loads(item))


@lru_cache(maxsize=2)
def _unpack(run: str, function: bytes) -> Callable[[Any], Any]:
    """Anew for each run, as a model on the worker's disk may have been replaced."""
    try:
        return pickle.loads(function)
    except AttributeError as error:  # another version, which lacks one of the classes
        raise pickle.UnpicklingError(error) from None


def _pack(function: Callable[..., Any]) -> bytes:
    """Pickle without `cached_property` values: a worker must work out its own digests, not be handed ours."""

    class Pickler(optional_module("cloudpickle", "a cluster").Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type) or not (cached := cached_names(value)):
                return super().reducer_override(value)
            make, arguments, *rest = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            if rest and isinstance(rest[0], dict):
                rest[0] = {name: field for name, field in rest[0].items() if name not in cached}
            return make, arguments, *rest

    buffer = io.BytesIO()
    Pickler(buffer).dump(function)
    return buffer.getvalue()
