"""Stages' results on disk, each named by the content of all that it depends on."""

import atexit
import logging
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from rcnn_jax.errors import InputError
from rcnn_jax.storage.compilations import remove_damaged_compilations
from rcnn_jax.storage.digests import digest
from rcnn_jax.storage.entries import encode_entry, read_entry
from rcnn_jax.storage.eviction import Pins, Quota, remove_leftovers, stored_files
from rcnn_jax.storage.files import Arrays, atomic_write

log = logging.getLogger(__name__)

DEFAULT_LIMIT = 20 * 10**9


class Cache:
    """A folder of results. Entries are written atomically and checked when read; any number of runs may share it.

    The default folder is `$RCNN_CACHE`, or else the user's cache folder. A user who has none gets a
    temporary one.

    `limit` is in bytes, or a size such as "50GB"; by default `$RCNN_CACHE_LIMIT`, or else 20 GB. Past it, the
    entries that were used longest ago are deleted, except those used through a `Cache` that is still alive.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, limit: float | str | None = None) -> None:
        self.limit = _in_bytes((os.environ.get("RCNN_CACHE_LIMIT") or DEFAULT_LIMIT) if limit is None else limit)
        chosen = folder or os.environ.get("RCNN_CACHE")
        self.folder = Path(chosen or platformdirs.user_cache_dir("rcnn-jax"))
        existing = next(place for place in (self.folder, *self.folder.absolute().parents) if os.access(place, os.F_OK))
        self.is_temporary = not chosen and not (self.folder.is_absolute() and os.access(existing, os.W_OK))
        if self.is_temporary:
            self.folder = Path(tempfile.mkdtemp(prefix="rcnn-jax-"))
            atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self._pins, self._quota = Pins(self.folder), Quota(self.folder, self.limit)
        self._reused: dict[Path, bool] = {}

    @property
    def compilations(self) -> Path:
        """For JAX's compilation cache."""
        return self.folder / "compilations"

    def check_compilations(self) -> None:
        """Delete JAX's damaged compilations now, and note the checksums of this run's when it ends."""
        remove_damaged_compilations(self.compilations)
        atexit.register(remove_damaged_compilations, self.compilations)

    def path(self, stage: str, key: Any) -> Path:
        name = digest(key)
        return self.folder / "stages" / stage / name[:2] / f"{name}.safetensors"

    def has(self, stage: str, key: Any) -> bool:
        """Whether a result is stored, which then stays for this run. Only `load` and `fetch` check its content."""
        return self._use(stage, key).exists()

    def load(self, stage: str, key: Any) -> Arrays | None:
        """The stored result, or None if it is absent or damaged."""
        return read_entry(self._use(stage, key))

    def store(self, stage: str, key: Any, arrays: Mapping[str, Any]) -> None:
        self._write(self._use(stage, key), arrays)

    def discard(self, stage: str, key: Any) -> None:
        self.path(stage, key).unlink(missing_ok=True)

    def fetch(self, stage: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        """The stored result; computed and stored first, if need be."""
        path = self._use(stage, key)
        arrays = read_entry(path)
        self._reused.setdefault(path, arrays is not None)
        if arrays is None:
            arrays = compute()
            self._write(path, arrays)
        return arrays

    def reused(self) -> Counter[str]:
        """By stage, how many of the results fetched so far came from an earlier run."""
        return Counter(path.parents[1].name for path, reused in self._reused.items() if reused)

    def require_space(self, size: int) -> None:
        """Refuse now, rather than hours into a run, if `size` more bytes will not fit."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if size > 1e9:
            log.info(f"This adds about {size / 1e9:.1f} GB to {self.folder}; `rcnn cache --clear` frees it.")
        free = shutil.disk_usage(self.folder).free
        if size > free:
            raise InputError(
                f"this run needs about {size / 1e9:.1f} GB in {self.folder}, and {free / 1e9:.1f} GB are free; "
                "choose another folder with --cache, or run `rcnn cache --clear`"
            )

    def sizes(self) -> Counter[str]:
        """Bytes by stage."""
        sizes: Counter[str] = Counter()
        for file in stored_files(self.folder):
            sizes[file.stage] += file.size
        return sizes

    def clear(self) -> None:
        """Delete every entry and what killed runs left, and nothing else that the folder holds."""
        remove_leftovers(self.folder)
        for file in stored_files(self.folder):
            file.path.unlink(missing_ok=True)

    def _use(self, stage: str, key: Any) -> Path:
        path = self.path(stage, key)
        self._pins.add(path)
        return path

    def _write(self, path: Path, arrays: Mapping[str, Any]) -> None:
        content = encode_entry(path, arrays)
        self._quota.make_room(len(content))
        with atomic_write(path, scratch=self.folder / "runs") as file:
            file.write(content)


def _in_bytes(limit: float | str) -> int:
    if isinstance(limit, int) and limit >= 0:
        return limit
    import pydantic  # slow to import, and most runs set no limit

    try:
        return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(limit))
    except pydantic.ValidationError:
        raise InputError(f"the cache's limit ($RCNN_CACHE_LIMIT) must be a size such as 20GB; got {limit!r}") from None
