"""From arguments to a command's settings."""

import argparse
import io
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from functools import partial, wraps
from typing import Any

import tyro

from rcnn_jax.errors import InputError
from rcnn_jax.recipe import RECIPES, Recipe


def parse(command: Callable[..., Any], arguments: Sequence[str], **options: Any) -> Any:
    """Make a dataclass from flags, which come from its fields."""
    panel = io.StringIO()
    try:
        with redirect_stderr(panel):
            name, config = f"rcnn {command.__name__.lower()}", (tyro.conf.FlagCreatePairsOff,)
            return tyro.cli(command, prog=name, args=arguments, config=config, **options)
    except SystemExit as stop:
        if not stop.code:
            raise
        # tyro explains a mistake in a titled, boxed panel; ours take one line.
        words = re.sub(r"\x1b\[[0-9;]*m|[\u2500-\u257f]", " ", panel.getvalue().strip().partition("\n")[2]).split()
        raise InputError(" ".join(words)) from None


def run(command: Callable[..., int | None], arguments: Sequence[str]) -> int | None:
    """Call a function with flags, which come from its signature."""

    @wraps(command)
    def deferred(*positional: Any, **named: Any) -> Callable[[], int | None]:
        return partial(command, *positional, **named)

    return parse(deferred, arguments)()


def chosen_recipe(arguments: Sequence[str]) -> Recipe:
    """`--recipe` is read first, as it sets the defaults of the other flags."""
    parser = argparse.ArgumentParser("rcnn", add_help=False, allow_abbrev=False)
    parser.add_argument("--recipe", choices=RECIPES, default="quick")
    return RECIPES[parser.parse_known_args(arguments)[0].recipe]
