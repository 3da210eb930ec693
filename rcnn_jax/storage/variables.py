"""The variables outside a function that it reads, and those that it keeps run-time state in."""

from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from rcnn_jax.storage.bytecode import Import, Use, is_mutator, summarise
from rcnn_jax.storage.libraries import library_of

Address = tuple[int, str]
"""Tells one variable from all others in this process: the id of what holds it, and its name."""


class Variable(NamedTuple):
    address: Address
    value: Any


def outside_variables(function: FunctionType) -> tuple[list[Variable], set[Address]]:
    """The globals, closure cells, module attributes and imports that a function reads; and its run-time state.

    State is what one function both reads and changes, as with a memo or a counter. A variable that it only
    sets is a setting, which counts wherever it is read.
    """
    inputs, read, written = [], set(), set()
    for use in summarise(function.__code__).uses:
        if chain := list(_chain(function, use)):
            if use.reads:
                inputs.append(next((one for one in chain if not _is_own_module(one.value)), chain[-1]))
                read.add(chain[-1].address)
            is_container = isinstance(chain[-1].value, MutableMapping | MutableSequence | MutableSet)
            if use.writes or (is_container and is_mutator(use.path[-1])):
                address, value = chain[-1]
                written.add((address, (id(value), use.item) if use.item and isinstance(value, dict) else address))
    return inputs, {changed for address, changed in written if address in read}


def _chain(function: FunctionType, use: Use) -> Iterator[Variable]:
    """The variables along `a.b.c`, as far as they can be looked up without running a method."""
    name, *attributes = use.path
    imported = summarise(function.__code__).imports.get(name)
    if imported and not use.is_global:
        variable, attributes = _import(function, imported), [*imported.path, *attributes]
    elif found := _look_up(function, name, use.is_global):
        variable = found
    else:
        return
    yield variable
    for attribute in attributes:
        owner = variable.value
        if _is_own_module(owner):
            variable = Variable((id(vars(owner)), attribute), getattr(owner, attribute, None))
        elif not isinstance(owner, ModuleType) and attribute in getattr(owner, "__dict__", ()):
            variable = Variable((id(owner), attribute), vars(owner)[attribute])
        else:
            return
        yield variable


def _look_up(function: FunctionType, name: str, is_global: bool) -> Variable | None:
    if is_global:
        # A library's globals are covered by its version; `__file__` and `__name__` say only where the code lies.
        is_followed = not library_of(function.__globals__.get("__name__")) and name not in ("__file__", "__name__")
        return Variable((id(function.__globals__), name), function.__globals__.get(name)) if is_followed else None
    if function.__closure__ and name in function.__code__.co_freevars:
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        with suppress(ValueError):  # not yet assigned
            return Variable((id(cell), name), cell.cell_contents)
    return None


def _import(function: FunctionType, statement: Import) -> Variable:
    """Libraries stay unimported, as some take seconds."""
    value: Any = library_of(function.__globals__.get("__name__") if statement.level else statement.module)
    if value is None:
        with suppress(ImportError):
            value = __import__(statement.module, function.__globals__, None, statement.names, statement.level)
    return Variable((0, statement.module), value)


def _is_own_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not library_of(value.__name__)
