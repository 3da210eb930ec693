"""A user's own function in a recipe. A model saves its name alone, and loading runs only code that the user names."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rcnn_jax.errors import InputError

Code = str | ModuleType | Mapping[str, Any]
"""Where a user's functions are: a module, its name or its file; or the functions by name."""


class OwnCode:
    """Stands for the value, which the cache hashes by its code. A saved one has only its name until it is `bound`."""

    def __init__(self, name: str, value: Any = None) -> None:
        self.name, self._value = name, value

    @staticmethod
    def of(value: Any) -> "OwnCode":
        """A value without a name of its own, such as a `partial`, gets one that no module has."""
        if isinstance(value, OwnCode):
            return value
        name = getattr(value, "__qualname__", f"<{type(value).__name__}>")
        return OwnCode(f"{getattr(value, '__module__', 'unknown')}:{name}", value)

    def require(self) -> Any:
        """The value."""
        if self._value is None:
            module, _, name = self.name.partition(":")
            raise InputError(
                f"the model needs your own {name}, from {module}, and loading runs no code by itself: "
                f"name its module with --code, or give Detector.load that or {{{name!r}: ...}} as `code`"
            )
        return self._value

    def bound(self, names: Mapping[str, Any]) -> "OwnCode":
        return OwnCode(self.name, names.get(self.name.partition(":")[2], self._value))

    def __call__(self, *arguments: Any) -> Any:
        return self.require()(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnCode) and self.name == other.name and self._value is other._value

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: Any) -> "OwnCode":
        return self


def imported(text: str) -> OwnCode:
    """What a user names on the command line as MODULE:NAME."""
    module, _, name = text.rpartition(":")
    if not module or name not in names_in(module):
        raise InputError(f"{text} is not of the form MODULE:NAME, with a name that the module defines")
    return OwnCode(f"{Path(module).name.removesuffix('.py')}:{name}", names_in(module)[name])


def names_in(code: Code | None) -> Mapping[str, Any]:
    """What the code defines. A module's name is looked for in the current folder too."""
    if isinstance(code, str):
        folder, name = (Path(code).parent, Path(code).stem) if code.endswith(".py") else (Path(), code)
        sys.path.append(str(folder.absolute()))
        try:
            code = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import {code}: {error}") from None
    return vars(code) if isinstance(code, ModuleType) else code or {}
