"""What every group of settings has in common: it is checked against its annotations, and copied with changes."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Self, get_args

import msgspec
from msgspec import Meta, inspect

from rcnn_jax.errors import InputError
from rcnn_jax.own_code import OwnCode

_LARGEST = sys.float_info.max

Count = Annotated[int, Meta(ge=0)]
PositiveCount = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=0, le=_LARGEST)]
PositiveFactor = Annotated[float, Meta(ge=1e-12, le=_LARGEST)]
Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]


@dataclass(frozen=True)
class Settings:
    section: ClassVar[str] = ""
    """What messages put before a setting's name."""

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(
                self, field.name, checked(self.section + field.name, getattr(self, field.name), field.type)
            )

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with changes, named as on the command line (`{"svm.c": 0.01}`) or nested as in JSON."""
        own: dict[str, Any] = {}
        nested: dict[str, dict[str, Any]] = defaultdict(dict)
        names = [field.name for field in fields(self)]
        for path, value in changes.items():
            name, _, rest = str(path).partition(".")
            is_group = name in names and isinstance(getattr(self, name), Settings)
            if name not in names or (rest and not is_group):
                raise InputError(f"no setting named {self.section}{path}; there are {', '.join(names)}")
            if is_group and (rest or isinstance(value, Mapping)):
                nested[name] |= {rest: value} if rest else value
            else:
                own[name] = value
        # A group takes all its changes at once, as some are valid only together.
        whole = replace(self, **own)
        return replace(whole, **{name: getattr(whole, name).updated(some) for name, some in nested.items()})

    def as_json(self) -> dict[str, Any]:
        """Every setting. A user's function stands as its name."""
        return msgspec.to_builtins(asdict(self), enc_hook=repr)

    def bound(self, names: Mapping[str, Any]) -> Self:
        """A copy in which the user's functions, which a saved model has by name alone, are taken from `names`."""

        def bind(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(bind, value))
            return value.bound(names) if isinstance(value, OwnCode | Settings) else value

        return replace(self, **{field.name: bind(getattr(self, field.name)) for field in fields(self)})


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as its annotation has it: lists become tuples, and NumPy's numbers Python's."""
    if isinstance(annotation, type) and isinstance(value, Settings) and isinstance(value, annotation):
        return value
    if annotation == tuple[OwnCode, ...]:
        if not isinstance(value, list | tuple) or None in value:
            raise InputError(f"{name} must be a list of your own functions; got {value!r}")
        return tuple(checked(name, one, OwnCode | None) for one in value)
    if OwnCode in get_args(annotation):
        if callable(value) or hasattr(value, "init"):  # the latter: one of optax's transformations
            return OwnCode.of(value)
        if isinstance(value, str) and ":" in value:
            return OwnCode(value)
        try:
            return checked(name, value, reduce(or_, (kind for kind in get_args(annotation) if kind is not OwnCode)))
        except InputError as error:
            raise InputError(str(error).replace("; got", ", or a function of your own; got", 1)) from None
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), annotation)
    except (msgspec.ValidationError, TypeError):
        raise InputError(f"{name} must be {_described(inspect.type_info(annotation))}; got {value!r}") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _described(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return (kind.extra_json_schema or {})["description"]
        case inspect.UnionType():
            return ", or ".join(map(_described, kind.types))
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case inspect.IntType() | inspect.FloatType():
            ends = (("from", kind.ge), ("to", kind.le))
            bounds = (f"{word} {end:.10g}" for word, end in ends if end is not None and abs(end) < _LARGEST)
            return " ".join(["a whole number" if isinstance(kind, inspect.IntType) else "a finite number", *bounds])
    words = {inspect.NoneType: "None", inspect.BoolType: "true or false", inspect.StrType: "text"}
    return words.get(type(kind), "a group of settings")
