"""A key holds the code that a result depends on, and nothing else."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import python

import rcnn_jax
import rcnn_kernels
from rcnn_jax.storage import digest, libraries

PRELUDE = """
import collections, dataclasses, enum, functools, itertools, logging, pathlib, re, threading, types, typing
import jax, numba, numpy as np
"""


def cell(source):
    """Run code as a notebook does, with no file."""
    namespace = {"__name__": "__main__"}
    exec(PRELUDE + source, namespace)
    return namespace


@pytest.mark.parametrize(
    "source",
    [
        "it = lambda x: x * N",
        "it = lambda x: [y + N for y in x]",
        "def it(x, scale=N): return x * scale",
        "def it(x, *, scale=N): return x * scale",
        "def it(x): return x in {'a', 'b', N}",
        "it = (lambda scale: lambda x: x * scale)(N)",
        "it = functools.partial(pow, exp=N)",
        "def helper(x): return it(x - N)\ndef it(x): return helper(x)",
        "C = N\nit = lambda: C",
        "C = {'scale': [N]}\nit = lambda: C.get('scale')",
        "C = np.array([N])\nit = lambda: C",
        "C = jax.numpy.array([N])\nit = lambda: C",
        "C = jax.random.key(N)\nit = lambda: C",
        "C = np.dtype(f'i{N}')\nit = lambda: C",
        "C = re.compile('N')\nit = lambda: C.match",
        "C = pathlib.Path('N')\nit = lambda: C",
        "C = slice(N)\nit = lambda: C",
        "C = types.SimpleNamespace(a=N)\nit = lambda: C.a",
        "C = [jax.nn.relu, jax.nn.gelu][N - 1]\nit = lambda: C",
        "C = [np.sin, np.cos][N - 1]\nit = lambda: C",
        "C = N\nclass it:\n def set(self, c):\n  global C\n  C = c\n def get(self): return C",
        "C = {'a': N}\ndef it(out): out[0] = C['a']",
        "C = {'scale': N, 'calls': 0}\ndef it():\n C['calls'] += 1\n return C['scale']",
        "space = {}\nexec('class A:\\n def f(self): return N', space)\nit = space['A']()",
        "it = dataclasses.make_dataclass('A', [], namespace={'f': lambda self: N})()",
        "it = jax.jit(lambda x: x * N)",
        "it = jax.jit(functools.partial(jax.numpy.sum, axis=N))",
        "it = jax.vmap(jax.grad(lambda x: x * N))",
        "it = jax.vmap(lambda x: x, in_axes=N)",
        "it = jax.custom_vjp(lambda x: x)\nit.defvjp(lambda x: (x, None), lambda _, g: (g * N,))",
        "it = numba.njit(lambda x: x * N)",
        "it = numba.cfunc('f8(f8)')(lambda x: x * N)",
        "it = functools.cache(lambda x: x * N)",
        "it = functools.singledispatch(lambda x: x)\nit.register(int, lambda x: N)",
        "class A:\n def f(self): return N\nclass B(A): pass\nit = B()",
        "class A:\n def f(self): return self.g()\n def g(self): return N\nit = A().f",
        "class A:\n @property\n def f(self): return N\nit = A()",
        "class A:\n @functools.cached_property\n def f(self): return N\nit = A()",
        "class it:\n @staticmethod\n def f(): return N",
        "class it:\n @classmethod\n def f(cls): return N",
        "class it:\n scale = N",
        "class A: pass\nit = A()\nit.me, it.scale = it, N",
        "@dataclasses.dataclass(slots=True)\nclass A:\n a: int\nit = A(N)",
        "class A(typing.NamedTuple):\n a: int\n def f(self): return N\nit = A(0)",
        "class A(enum.IntEnum):\n a = 1\n b = 2\nit = A(N)",
        "from rcnn_jax.networks.layers import Layer\nclass A(Layer):\n def __call__(self, w, x): return N\nit = A('a')",
    ],
)
def test_an_edit_changes_the_digest_and_nothing_else_does(source):
    texts = [lines + re.sub(r"\bN\b", number, source) for lines, number in [("", "1"), ("\n\n", "1"), ("", "2")]]
    first, again, edited = (digest(cell(text)["it"]) for text in texts)
    assert first == again != edited


def test_a_method_may_be_reassigned():
    layer = cell("class A:\n def __call__(self): return 1")["A"]()
    before = digest(layer)
    type(layer).__call__ = lambda self: 2
    assert digest(layer) != before


def test_docstrings_comments_and_unused_code_do_not_count():
    plain = "class A:\n def f(self, x):\n  if x: return 1\n  class B: y = 2\n  return B"
    noted = "unused = 1\nclass A:\n 'A.'\n def f(self, x):\n  'F.'\n  if x:\n   # why\n   return 1\n"
    noted += "  class B:\n   'B.'\n   y = 2\n  return B"
    assert digest(cell(plain)["A"]) == digest(cell(noted)["A"])


def test_run_time_state_does_not_count():
    namespace = cell("""
log, lock, ticks, memo, seen, calls, lazy = logging.getLogger("a"), threading.Lock(), itertools.count(), {}, [], 0, None
tally, stats = collections.Counter(), {'calls': 0}
compiled, jitted, cached = numba.njit(lambda x: x), jax.jit(lambda x: x), functools.cache(lambda x: x)
def remember(x):
    if x not in memo:
        memo[x] = object()
class A:
    runs = 0
    @functools.cached_property
    def size(self):
        return len(memo)
    def __call__(self, x):
        global calls, lazy
        with lock:
            log.debug(next(ticks))
            calls += 1
            A.runs += 1
            tally[x] += 1
            stats['calls'] += 1
            stats['last'] = stats.get('last', x)
            seen.append(x)
            lazy = lazy or [x]
            remember(x)
        return compiled(x), jitted(x), cached(x), self.size
""")
    instance = namespace["A"]()
    before = digest(instance)
    instance(1), instance(2)
    assert digest(instance) == before


@pytest.mark.parametrize(
    "source",
    [
        "import mine.tools\ndef it(): return mine.tools.used()",
        "def it():\n import mine.tools\n return mine.tools.used()",
        "def it():\n import mine.tools as tools\n return lambda: tools.used()",
        "def it():\n from mine import tools\n return tools.used()",
        "def it():\n from mine.tools import used as f\n return f()",
    ],
)
def test_only_the_named_part_of_a_module_counts(source, tmp_path, monkeypatch):
    def digest_with(used, unused):
        folder = tmp_path / f"{used}{unused}"
        (folder / "mine").mkdir(parents=True)
        (folder / "mine" / "__init__.py").touch()
        (folder / "mine" / "tools.py").write_text(f"def used(): return {used}\ndef unused(): return {unused}")
        monkeypatch.syspath_prepend(folder)
        found = digest(cell(source)["it"])
        del sys.modules["mine"], sys.modules["mine.tools"]
        return found

    assert digest_with(1, 1) == digest_with(1, 2) != digest_with(2, 1)


def test_a_library_stands_as_its_version():
    import PIL

    assert libraries.library_of("PIL.Image") == f"PIL {PIL.__version__}"
    assert [libraries.library_of(name) for name in ("rcnn_jax.boxes", "helpers", "__main__")] == [None] * 3
    assert libraries.library_of("math") and libraries.library_of("json")


def test_digests_are_the_same_from_any_folder_whatever_the_pages_and_commands_say(tmp_path):
    code = """
import sys, rcnn_jax as rcnn
from rcnn_jax.storage import digest
print(digest(rcnn.propose, rcnn.load_image))
assert "jax" not in sys.modules
print(digest(rcnn.train, rcnn.Detector))
"""
    for package in (rcnn_jax, rcnn_kernels):
        source = Path(package.__file__).parent
        shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__", "voc"))
    for path in [*tmp_path.glob("rcnn_jax/explain/*.py"), *tmp_path.glob("rcnn_jax/cli/*.py")]:
        path.write_text("raise RuntimeError")
    moved = python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{code}", PYTHONHASHSEED="1")
    assert moved.stdout == python(code, PYTHONHASHSEED="2").stdout
