"""From arguments to a command's settings."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NoReturn, get_args

import tyro
from tyro import _errors as mistakes
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from rcnn_jax.errors import InputError
from rcnn_jax.own_code import OwnCode, imported
from rcnn_jax.recipe import RECIPES, PresetName, Recipe


def parse(command: Callable[..., Any], arguments: Sequence[str], **options: Any) -> Any:
    """Make a dataclass from flags, which come from its fields."""
    name, config = f"rcnn {command.__name__.lower()}", (tyro.conf.FlagCreatePairsOff,)
    with mistakes.on_parse_error(_refuse):
        return tyro.cli(command, prog=name, args=arguments, config=config, registry=_registry(), **options)


def run(command: Callable[..., int | None], arguments: Sequence[str]) -> int | None:
    """Call a function with flags, which come from its signature."""

    @wraps(command)
    def deferred(*positional: Any, **named: Any) -> Callable[[], int | None]:
        return partial(command, *positional, **named)

    return parse(deferred, arguments)()


def chosen_recipe(arguments: Sequence[str]) -> Recipe:
    """`--recipe` is read first, as it sets the defaults of the other flags."""
    parser = argparse.ArgumentParser("rcnn", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--recipe", choices=RECIPES, default="quick")
    try:
        return RECIPES[parser.parse_known_args(arguments)[0].recipe]
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None


def _registry() -> ConstructorRegistry:
    """A preset takes one word, even if it lists strategies: a flag of many words would swallow DATA."""
    registry = ConstructorRegistry()

    @registry.primitive_rule
    def preset(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
        if PresetName not in get_args(info.type):
            return None
        return PrimitiveConstructorSpec(
            nargs=1,
            metavar=f"{{{','.join(get_args(PresetName))}}}|LIST",
            instance_from_str=lambda words: _preset(*words),
            is_instance=lambda value: True,
            str_from_instance=lambda value: [str(value)],
        )

    @registry.primitive_rule
    def own_code(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
        if info.type is not OwnCode:
            return None
        return PrimitiveConstructorSpec(
            nargs=1,
            metavar="MODULE:NAME",
            instance_from_str=lambda words: imported(*words),
            is_instance=lambda value: isinstance(value, OwnCode),
            str_from_instance=lambda value: [value.name],
        )

    return registry


def _preset(text: str) -> str | tuple[str, ...] | None:
    if " " in text:
        return tuple(strategy.strip() for strategy in text.split(","))
    return None if text == "None" else text


def _refuse(event: mistakes.ParseErrorEvent, /) -> NoReturn:
    """Say in one line what tyro would explain in a panel."""
    match event:
        case mistakes.InstantiationFailure(argument=None):  # a settings class has refused, in its own words
            raise InputError(event.message)
        case mistakes.BadValue(argument=flag) | mistakes.InstantiationFailure(argument=flag) if (
            flag and "MODULE:NAME" in str(flag.lowered.metavar)
        ):
            cause = f"{flag.display_name()} needs {flag.lowered.metavar}, of a module that imports and has that name"
        case mistakes.UnrecognizedArgs(tokens=tokens) | mistakes.MissingArgs(unrecognized_tokens=tokens) if tokens:
            cause = f"unrecognised: {' '.join(tokens)}"
        case mistakes.MissingArgs():
            cause = f"missing {', '.join(one.arg.display_name() for one in event.missing_arguments)}"
        case mistakes.InvalidChoice():
            cause = f"{event.argument.display_name()} must be one of {', '.join(event.choices)}; got {event.value!r}"
        case mistakes.BadValue(argument=flag) | mistakes.InstantiationFailure(argument=flag) if flag:
            cause = f"{flag.display_name()} needs a value of the form {flag.lowered.metavar}"
        case _:
            cause = "these flags do not go together"
    raise InputError(f"{cause}; see `{event.prog} --help`")
