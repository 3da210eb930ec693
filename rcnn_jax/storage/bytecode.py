"""What a function's bytecode does, and which names from outside it uses."""

import dis
import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_LAYOUT = {"NOP", "EXTENDED_ARG"}
_CLASS_NOTES = {"__doc__", "__firstlineno__", "__qualname__"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "remove"}
_MUTATORS |= {"move_to_end", "popleft", "setdefault", "update"}


class Use(NamedTuple):
    """One mention of a variable, such as `winograd.convolve`, or `MEMO[key] = value`."""

    is_global: bool
    path: tuple[str, ...]
    reads: bool
    writes: bool
    item: str | None = None
    """The key that is written, if it is spelt out, as in `STATS["calls"] += 1`."""


class Import(NamedTuple):
    """An import inside a function: the arguments of `__import__`, and the attributes taken from its result."""

    module: str
    names: tuple[str, ...]
    level: int
    path: tuple[str, ...]


class Summary(NamedTuple):
    digest: str
    """Of the instructions and constants, without docstrings, line numbers or file names."""
    uses: tuple[Use, ...]
    imports: dict[str, Import]
    """By the local name that each binds."""


@lru_cache(maxsize=4096)
def summarise(code: CodeType) -> Summary:
    """Read a function's code, and that of the functions and comprehensions inside it."""
    bytecode = dis.Bytecode(code)
    steps = _without_class_notes([step for step in bytecode if step.opname not in _LAYOUT])
    offsets = [step.offset for step in steps]
    listing = [
        (step.opname, bisect_left(offsets, step.argval) if step.opcode in _JUMPS else _spelt(step.argval))
        for step in steps
    ]
    handlers = [[bisect_left(offsets, at) for at in entry[:3]] for entry in bytecode.exception_entries]  # type: ignore[attr-defined]
    parameters = code.co_varnames, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    starred = code.co_flags & 0b1100
    uses, imports = list(_uses(steps)), dict(_imports(steps))
    for inner in (summarise(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        uses += inner.uses
        imports |= inner.imports
    text = ascii((listing, handlers, parameters, starred))
    return Summary(hashlib.sha256(text.encode()).hexdigest(), tuple(dict.fromkeys(uses)), imports)


def is_mutator(method: str) -> bool:
    """Whether a method of this name changes a list, a set or a dictionary."""
    return method in _MUTATORS


def _without_class_notes(steps: list[dis.Instruction]) -> list[dis.Instruction]:
    notes = {n for n, step in enumerate(steps) if step.opname == "STORE_NAME" and step.argval in _CLASS_NOTES}
    return [step for n, step in enumerate(steps) if n not in notes and n + 1 not in notes]


def _spelt(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return summarise(constant).digest
    # A set's order changes from one process to the next.
    return sorted(map(ascii, constant)) if isinstance(constant, frozenset) else constant


def _uses(steps: Sequence[dis.Instruction]) -> Iterator[Use]:
    # In `a.b[c] = d`, the store begins at the same place in the source as the load of `a`.
    stores = {_start(step): n for n, step in enumerate(steps) if step.opname in ("STORE_SUBSCR", "STORE_ATTR")}
    for n, step in enumerate(steps):
        is_global = step.opname.endswith(("_GLOBAL", "_NAME"))
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield Use(is_global, (step.argval,), reads=False, writes=True)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") or "LOAD_FAST" in step.opname or "LOAD_DEREF" in step.opname:
            name = step.argval[-1] if isinstance(step.argval, tuple) else step.argval
            path = name, *_arguments_of(("LOAD_ATTR", "LOAD_METHOD"), steps, n + 1)
            if _start(step) and (at := stores.get(_start(step))):
                attribute = (steps[at].argval,) if steps[at].opname == "STORE_ATTR" else ()
                is_augmented = steps[at - 1].opname == "SWAP"
                key = steps[n + len(path)]
                item = key.argval if key.opname == "LOAD_CONST" and isinstance(key.argval, str) else None
                yield Use(is_global, path + attribute, reads=is_augmented, writes=True, item=item)
            else:
                yield Use(is_global, path, reads=True, writes=False)


def _imports(steps: Sequence[dis.Instruction]) -> Iterator[tuple[str, Import]]:
    statement = None
    for n, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            statement = Import(step.argval, steps[n - 1].argval or (), steps[n - 2].argval, ())
        elif statement and step.opname == "IMPORT_FROM":
            statement = statement._replace(path=(step.argval,) if statement.names else (*statement.path, step.argval))
        elif statement and step.opname.startswith("STORE_") and steps[n - 1].opname.startswith("IMPORT_"):
            yield step.argval[0] if isinstance(step.argval, tuple) else step.argval, statement


def _arguments_of(opnames: tuple[str, ...], steps: Sequence[dis.Instruction], first: int) -> list[str]:
    return [steps[n].argval for n in takewhile(lambda n: steps[n].opname in opnames, range(first, len(steps)))]


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else None
