"""A mistake in flags is one line that names the cause."""

from dataclasses import dataclass, field
from typing import Literal

import pytest
from tyro import MISSING

from rcnn_jax import InputError
from rcnn_jax.cli.parsing import chosen_recipe, parse
from rcnn_jax.cli.train import Train


@dataclass(frozen=True)
class Inner:
    rate: float = 1.0

    def __post_init__(self):
        if self.rate < 0:
            raise InputError("rate must not be negative")


@dataclass(frozen=True)
class Command:
    count: int
    kind: Literal["a", "b"] = "a"
    inner: Inner = field(default_factory=Inner)

    def __post_init__(self):
        if self.count == 0:
            raise InputError("count must not be 0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "missing --count; see `rcnn command --help`"),
        ("--cuont 1", "unrecognised: --cuont 1; see `rcnn command --help`"),
        ("--count 1 more", "unrecognised: more; see `rcnn command --help`"),
        ("--count", "--count needs a value of the form INT; see `rcnn command --help`"),
        ("--count 1 --inner.rate x", "--inner.rate needs a value of the form FLOAT; see `rcnn command --help`"),
        ("--count 1 --kind c", "--kind must be one of a, b; got 'c'; see `rcnn command --help`"),
        ("--count 0", "count must not be 0"),
        ("--count 1 --inner.rate -1", "rate must not be negative"),
    ],
)
def test_a_mistake_is_named(arguments, message, capsys):
    with pytest.raises(InputError) as refusal:
        parse(Command, arguments.split())
    assert str(refusal.value) == message
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("arguments", [["--recipe"], ["--recipe", "slow"]])
def test_a_mistaken_recipe_is_named(arguments):
    with pytest.raises(InputError, match="--recipe"):
        chosen_recipe(arguments)


@pytest.mark.parametrize(("text", "preset"), [("fast", "fast"), ("HSV 100 CTSF, I 50 S", ("HSV 100 CTSF", "I 50 S"))])
def test_a_preset_takes_one_word(text, preset):
    options = parse(Train, ["--proposals.preset", text, "data", "--out", "m"], default=Train(MISSING, MISSING))
    assert (options.settings.proposals.preset, options.data.name) == (preset, "data")
