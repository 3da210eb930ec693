"""Keeping a cache within its limit, at the cost of the entries that were used longest ago.

Each run lists the entries that it uses in a file of its own, and they stay while it lives. All runs add what they
store to one tally, so the folder is scanned only when that passes the limit.
"""

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from filelock import FileLock

from rcnn_jax.storage.claims import claimed_file, remove_abandoned
from rcnn_jax.storage.compilations import COMPILATIONS

_ENTRY = re.compile(r"[0-9a-f]{64}\.safetensors")
_SLACK = 0.1
"""The share of the limit that an eviction frees, so that the next is a while away."""


class StoredFile(NamedTuple):
    last_used: int
    size: int
    stage: str
    path: Path


def stored_files(folder: Path) -> Iterator[StoredFile]:
    """Every entry and compilation in a cache, and none of the other files that its folder may hold."""
    entries = [(path.parents[1].name, path) for path in folder.glob("stages/*/??/*") if _ENTRY.fullmatch(path.name)]
    for stage, path in entries + [("compilations", path) for path in folder.glob(f"compilations/{COMPILATIONS}")]:
        with suppress(FileNotFoundError):
            status = path.stat()
            yield StoredFile(status.st_mtime_ns, status.st_size, stage, path)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed runs left anywhere in a cache."""
    for place in (folder / "runs", folder / "compilations", folder / "downloads", *folder.glob("stages/*/??")):
        remove_abandoned(place)


class Pins:
    """The entries that one run is using. They are free again once this object, or its process, is gone."""

    def __init__(self, folder: Path) -> None:
        self._runs = folder / "runs"
        self._names: set[str] = set()
        self._lock = threading.Lock()
        self._file: TextIO | None = None

    def add(self, path: Path) -> None:
        """Protect an entry, whether or not it exists yet, and date its last use to now."""
        with self._lock, suppress(OSError):  # a read-only cache still serves what it holds
            if path.name not in self._names:
                self._names.add(path.name)
                self._file = self._file or self._open()
                print(path.name, file=self._file, flush=True)
            os.utime(path)

    def _open(self) -> TextIO:
        remove_abandoned(self._runs)
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        path = stack.enter_context(claimed_file(self._runs, ".pins"))
        return stack.enter_context(path.open("w", encoding="ascii"))


class Quota:
    """Counts the bytes that are stored in a cache, and evicts when they pass the limit."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._ceiling = limit

    def make_room(self, size: int) -> None:
        """Call before storing `size` bytes. The tally errs upward, and each scan corrects it."""
        tally = self._folder / "runs" / "tally"
        tally.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(tally.with_suffix(".lock")):
            try:
                total = int(tally.read_bytes()) + size
            except (FileNotFoundError, ValueError):
                total = None
            if total is None or total > self._ceiling:
                total = self._evict(size)
                # When running work holds more than the limit, scanning again soon would free nothing.
                self._ceiling = self._limit if total <= self._limit else round(total * (1 + _SLACK))
            tally.write_bytes(b"%d" % total)

    def _evict(self, incoming: int) -> int:
        """Delete unused entries, oldest first, if the cache is too full. Returns the size that it will have."""
        remove_leftovers(self._folder)
        files = sorted(stored_files(self._folder))
        total = incoming + sum(file.size for file in files)
        target = total if total <= self._limit else self._limit * (1 - _SLACK)
        pinned = self._pinned()
        for file in files:
            if total > target and file.path.name not in pinned:
                with suppress(OSError):
                    if file.path.stat().st_mtime_ns == file.last_used:  # no run has taken it up since the scan
                        file.path.unlink()
                        total -= file.size
        return total

    def _pinned(self) -> set[str]:
        names: set[str] = set()
        for path in self._folder.glob("runs/.*.pins"):
            with suppress(FileNotFoundError):
                names.update(path.read_text("ascii", "replace").split())
        return names
