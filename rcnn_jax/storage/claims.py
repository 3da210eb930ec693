"""Temporary files that outlive no run: the system frees a killed process's locks, which shows what it left."""

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_CLAIMED = re.compile(r"\.[0-9a-f]{32}\.(lock|partial|pins)")
_SECONDS_TO_LOCK = 60


@contextmanager
def claimed_file(folder: Path, suffix: str) -> Iterator[Path]:
    """A new hidden path that `remove_abandoned` spares while the block runs. It is deleted afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}{suffix}"
    try:
        with FileLock(path.with_suffix(".lock"), thread_local=False):
            yield path
    finally:
        _remove(path, path.with_suffix(".lock"))


def remove_abandoned(folder: Path) -> None:
    """Delete the claimed files that killed processes left in a folder."""
    claims = defaultdict(list)
    for path in folder.glob(".*"):
        if _CLAIMED.fullmatch(path.name):
            claims[path.with_suffix(".lock")].append(path)
    for lock, paths in claims.items():
        with suppress(OSError):  # held by a live process, gone already, or another user's
            # A lock file alone may be one that its maker is about to lock.
            if paths != [lock] or time.time() - lock.stat().st_mtime > _SECONDS_TO_LOCK:
                with FileLock(lock, blocking=False):
                    pass
                _remove(*paths, lock)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
