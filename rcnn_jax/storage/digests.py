"""Hashes of data and of the code that it reaches, which name the cache's entries."""

import copyreg
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property, partial, reduce
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rcnn_jax.storage.bytecode import summarise
from rcnn_jax.storage.libraries import library_of
from rcnn_jax.storage.variables import Address, Variable, outside_variables

_PLAIN: set[Any] = {type(None), bool, int, float, complex, str, bytes}
_MACHINERY = {"_thread", "asyncio", "concurrent", "logging", "multiprocessing", "queue", "threading", "tqdm", "weakref"}
_BOOKKEEPING = {"_abc_impl", "__annotate__", "__annotate_func__"}
_PACKAGE = Path(__file__).parents[1]


def digest(*parts: Any) -> str:
    """SHA-256 of any values, and of the code that they reach. It is the same in every process.

    A function counts as its bytecode, its defaults and whatever it names from outside; a class as its bases and
    members; an instance as its class and its fields. Our code and a user's are followed to the end, and a library's
    stands as its name and version. Docstrings, line numbers, loggers, locks and memos do not count.
    """
    state: set[Address] = set()
    while True:
        walk = _Walk(state)
        walk.add(parts)
        for definition in walk.definitions:  # the list grows meanwhile
            walk.add_definition(definition)
        if not state & walk.hashed:  # otherwise, a variable was hashed before it turned out to be state
            return walk.sha.hexdigest()


def cached_names(instance: Any) -> set[str]:
    """The attributes of an instance that a `cached_property` has filled in."""
    names = getattr(instance, "__dict__", ())
    return {name for name in names if isinstance(getattr(type(instance), name, None), cached_property)}


class _Walk:
    """Feeds values to a hash. Each function, class or module is numbered when first met, and hashed once."""

    def __init__(self, state: set[Address], enclosing: Iterable[int] = ()) -> None:
        self.sha = hashlib.sha256()
        self.definitions: list[Any] = []
        self.hashed: set[Address] = set()
        self._state = state
        self._numbers: dict[int, int] = {}
        self._enclosing = list(enclosing)

    def add(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.sha.update(f"{value!a},".encode())
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self.sha.update(f"{value.dtype}{value.shape}".encode())
            self.sha.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif id(value) in self._enclosing:
            self._mark("cycle", self._enclosing[::-1].index(id(value)))
        else:
            self._enclosing.append(id(value))
            self._add_compound(value)
            self._enclosing.pop()

    def add_definition(self, definition: Any) -> None:
        if isinstance(definition, FunctionType):
            inputs, state = outside_variables(definition)
            self._state |= state
            self.add([summarise(definition.__code__).digest, definition.__defaults__, definition.__kwdefaults__])
            self.add(library_of(definition.__globals__.get("__name__")))
            self._add_variables(inputs)
        elif isinstance(definition, type):
            self.add([type(definition), definition.__bases__])
        members = {name: value for name, value in vars(definition).items() if _is_member(name, value)}
        self._add_members(vars(definition) if isinstance(definition, ModuleType) else definition, members)

    def _add_compound(self, value: Any) -> None:
        if type(value) in (list, tuple):
            self._mark("sequence", len(value))
            for element in value:
                self.add(element)
        elif name := _name_in_library(value):
            self._mark("library", name)
        elif isinstance(value, FunctionType | type | ModuleType):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.definitions)
                self.definitions.append(value)
            self._mark("definition", self._numbers[id(value)], getattr(value, "__name__", None))
        elif _name_in_library(type(value)):
            self.add(self._library_content(value))
        else:
            self._mark("instance")
            self.add([type(value), self._built_in_content(value)])
            self._add_members(value, _fields(value))

    def _library_content(self, value: Any) -> Any:
        """What stands for an instance of a library's class."""
        if isinstance(value, Iterator) or type(value).__module__.partition(".")[0] in _MACHINERY:
            return type(value)
        if isinstance(value, PurePath):
            return "path", (value.relative_to(_PACKAGE) if value.is_relative_to(_PACKAGE) else value).as_posix()
        if (wrapped := _wrapped(value)) is not None:
            return type(value), wrapped
        if isinstance(value, Mapping | Set):
            return "collection", self._built_in_content(value)
        if hasattr(value, "__array__"):
            with suppress(TypeError, RuntimeError):  # JAX's random keys, and tensors that need a gradient
                return self._built_in_content(value)
        return type(value), _pickled_parts(value)

    def _built_in_content(self, value: Any) -> Any:
        """What a value holds by being a collection, an array, a string or a number."""
        if isinstance(value, Mapping):
            addresses = {(id(value), key) for key in value} - self._state
            self.hashed |= addresses
            return [(key, value[key]) for key in sorted((key for _, key in addresses), key=self._rank)]
        if isinstance(value, Set):
            return sorted(value, key=self._rank)
        if isinstance(value, np.ndarray) or (hasattr(value, "__array__") and _name_in_library(type(value))):
            array = np.asarray(value)
            return array.tolist() if array.dtype.hasobject else array
        if isinstance(value, list | tuple):
            return list(value)
        return next((kind.__repr__(value) for kind in _PLAIN if isinstance(value, kind)), None)

    def _rank(self, value: Any) -> str:
        """An order for keys of any type, which is the same in every process."""
        walk = _Walk(self._state, self._enclosing)
        walk.add(value)
        return walk.sha.hexdigest()

    def _add_members(self, owner: Any, members: Mapping[str, Any]) -> None:
        names = [name for name in sorted(members) if (id(owner), name) not in self._state]
        self.add(names)
        self._add_variables(Variable((id(owner), name), members[name]) for name in names)

    def _add_variables(self, variables: Iterable[Variable]) -> None:
        for address, value in variables:
            if address not in self._state:
                self.hashed.add(address)
                self.add(value)

    def _mark(self, *words: Any) -> None:
        self.sha.update(ascii(words).encode())


def _name_in_library(value: Any) -> tuple[str, ...] | None:
    """The library and name of one of its modules, classes or functions. What it makes at run time has none."""
    if isinstance(value, ModuleType):
        library = library_of(value.__name__)
        return (library, value.__name__) if library else None
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and (library := library_of(module))):
        return None
    published = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    is_theirs = published is value or (isinstance(value, type) and not _has_own_methods(value))
    return (library, module, name) if is_theirs else None


def _has_own_methods(kind: type) -> bool:
    """Tells a user's class where its `__module__` does not: `exec` and `make_dataclass` put Python's there."""
    methods = (one for base in kind.__mro__ for one in vars(base).values() if isinstance(one, FunctionType))
    return any(not library_of(method.__globals__.get("__name__")) for method in methods)


def _wrapped(value: Any) -> Any:
    """The functions inside a method, a property, a partial, or a wrapper such as `jax.jit` or `numba.njit`."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return value.func
    if hasattr(value, "__wrapped__"):
        attributes = getattr(value, "__dict__", {})
        # Such as the backward pass of a `jax.custom_vjp`, and Numba's `fastmath`.
        rules = {name: one for name, one in attributes.items() if isinstance(one, FunctionType | partial)}
        return value.__wrapped__, rules, attributes.get("targetoptions", {}).get("fastmath")
    return None


def _pickled_parts(value: Any) -> Any:
    """What `pickle` would save of a value; None for a handle on something outside the process."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError):
        return None
    return parts if isinstance(parts, str) else [list(one) if isinstance(one, Iterator) else one for one in parts]


def _fields(instance: Any) -> dict[str, Any]:
    slots = [name for kind in type(instance).__mro__ for name in vars(kind) if name in vars(kind).get("__slots__", ())]
    fields = {name: getattr(instance, name, None) for name in slots} | getattr(instance, "__dict__", {})
    cached = cached_names(instance)
    return {name: value for name, value in fields.items() if name not in cached and not _is_note(name, value)}


def _is_member(name: str, value: Any) -> bool:
    # A package gains its submodules as attributes whenever something imports them.
    return not _is_note(name, value) and not (isinstance(value, ModuleType) and value.__name__.endswith(f".{name}"))


def _is_note(name: str, value: Any) -> bool:
    """Whether an attribute is Python's own record, such as `__doc__` or `__module__`."""
    is_special = name.startswith("__") and name.endswith("__")
    return name in _BOOKKEEPING or (is_special and not (callable(value) or isinstance(value, classmethod | property)))
