"""Checks that tell a student what is wrong with an exercise, without stopping the notebook."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike


class Mistake(AssertionError):
    """An answer that breaks the exercise's contract."""


@contextmanager
def check(exercise: str) -> Iterator[None]:
    """Print the verdict on the `expect`s inside. Any other error keeps its traceback, which shows where it arose."""
    try:
        yield
    except NotImplementedError:
        print(f"TO DO {exercise}: write your code in place of `raise NotImplementedError`.")
    except Mistake as mistake:
        print(f"WRONG {exercise}: {mistake}")
    else:
        print(f"RIGHT {exercise}")


def expect(found: ArrayLike | None, expected: ArrayLike, hint: str, tolerance: float = 1e-4) -> None:
    """Raise a `Mistake` unless the two agree in shape and in value. The hint says what this case is about."""
    if found is None:
        raise Mistake("it gave None. Is a `return` missing?")
    given, wanted = np.asarray(found), np.asarray(expected)
    if given.shape != wanted.shape:
        raise Mistake(f"{hint}\nExpected the shape {wanted.shape}, but got {given.shape}:\n{_brief(given)}")
    if given.dtype.kind not in "biuf" or not np.allclose(given, wanted, rtol=0, atol=tolerance):
        raise Mistake(f"{hint}\nExpected:\n{_brief(wanted)}\nbut got:\n{_brief(given)}")


def _brief(array: np.ndarray) -> str:
    return np.array2string(array, precision=4, suppress_small=True, threshold=40)
