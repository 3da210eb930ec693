"""Writing into users' folders without overwriting what is theirs.

A hidden list in the folder holds the hash and name of each file that we wrote there. Only a file that
still matches is ours: it may be replaced, and it is not taken for an input.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from rcnn_jax.errors import InputError
from rcnn_jax.storage.files import atomic_write, file_digest

LEDGER = ".rcnn-outputs"
DATASET_LEDGER = ".rcnn-dataset"
"""A second list, for the files of a data set that we wrote, which its readers must see."""


def check_replaceable(path: Path, ledger: str = LEDGER) -> None:
    """Refuse a path that holds anything but our own, unchanged output. Call it before long work."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file")
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise InputError(f"{blocker}: is a file, not a folder")
    if path.exists():
        entry = file_digest(path), _listed_name(path.name)
        if entry not in _remembered_entries(path.parent / ledger) and entry not in _entries(path.parent / ledger):
            raise InputError(f"{path}: exists, and is not as rcnn wrote it; move it, or choose another output")


@contextmanager
def output_file(path: Path, ledger: str = LEDGER) -> Iterator[BinaryIO]:
    check_replaceable(path, ledger)
    with atomic_write(path) as file:
        yield file
        file.flush()
        # Listed before it takes its name, so that a kill in between leaves no file that looks foreign.
        _add_entry(path, file_digest(Path(file.name)), ledger)


def write_text(path: Path, text: str) -> None:
    with output_file(path) as file:
        file.write(legible(text).encode("utf-8"))


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def without_outputs(folder: Path, names: list[str]) -> list[str]:
    """A folder's file names, but for those of files that are as we wrote them."""
    if LEDGER not in names:
        return names
    entries = _entries(folder / LEDGER)
    listed = {name for _, name in entries}

    def is_ours(name: str) -> bool:
        path, key = folder / name, _listed_name(name)
        return key in listed and path.is_file() and (file_digest(path), key) in entries

    return [name for name in names if not is_ours(name)]


def legible(text: object) -> str:
    """Text that UTF-8 can hold: the stray bytes of a file name in another encoding are spelt out, as in JSON."""
    return str(text).encode("utf-8", "backslashreplace").decode("utf-8")


def safe_name(text: object) -> str:
    """A file name for any text, legal on every system. Different texts get different names."""
    illegal = r'[\x00-\x1f<>:"/\\|?*%\ud800-\udfff]|^\.|[. ]$'
    name = re.sub(illegal, lambda found: f"%{ord(found[0]):02X}", str(text))
    if len(name.encode()) > 200:
        return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name


def _listed_name(name: str) -> str:
    return quote(name, errors="surrogatepass")


def _add_entry(path: Path, content_hash: str, ledger: str) -> None:
    from filelock import FileLock

    # On Windows and network disks, two appends at once can overwrite each other.
    with FileLock(path.parent / f"{ledger}.lock"), (path.parent / ledger).open("a", encoding="ascii") as file:
        file.write(f"\n{content_hash} {_listed_name(path.name)}")


def _entries(ledger: Path) -> set[tuple[str, str]]:
    lines = ledger.read_text("ascii", "replace").splitlines() if ledger.exists() else []
    return {(line[:64], line[65:]) for line in lines}


_remembered_entries = lru_cache(maxsize=8)(_entries)
