"""Stages' results on disk, each named by the content of all that it depends on."""

import atexit
import logging
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from rcnn_jax.errors import InputError
from rcnn_jax.storage.digests import digest
from rcnn_jax.storage.files import Arrays, load_arrays, save_arrays

log = logging.getLogger(__name__)

_OUR_FILE = re.compile(r"[0-9a-f]{64}\.safetensors|\.[0-9a-f]{32}\.partial")


class Cache:
    """A folder of results. Entries are written atomically, so any number of runs may share it.

    The default folder is `$RCNN_CACHE`, or else the user's cache folder. A user who has none gets a
    temporary one.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        chosen = folder or os.environ.get("RCNN_CACHE")
        self.folder = Path(chosen or platformdirs.user_cache_dir("rcnn-jax"))
        existing = next(place for place in (self.folder, *self.folder.absolute().parents) if os.access(place, os.F_OK))
        self.is_temporary = not chosen and not (self.folder.is_absolute() and os.access(existing, os.W_OK))
        if self.is_temporary:
            self.folder = Path(tempfile.mkdtemp(prefix="rcnn-jax-"))
            atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self._reused: dict[Path, bool] = {}

    @property
    def compilations(self) -> Path:
        """For JAX's compilation cache."""
        return self.folder / "compilations"

    def path(self, stage: str, key: Any) -> Path:
        name = digest(key)
        return self.folder / "stages" / stage / name[:2] / f"{name}.safetensors"

    def load(self, stage: str, key: Any) -> Arrays | None:
        """The stored result, or None if it is absent or damaged."""
        try:
            return load_arrays(self.path(stage, key))
        except (OSError, InputError):
            return None

    def store(self, stage: str, key: Any, arrays: Mapping[str, Any]) -> None:
        save_arrays(self.path(stage, key), arrays)

    def discard(self, stage: str, key: Any) -> None:
        self.path(stage, key).unlink(missing_ok=True)

    def fetch(self, stage: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        """The stored result; computed and stored first, if need be."""
        arrays = self.load(stage, key)
        self._reused.setdefault(self.path(stage, key), arrays is not None)
        if arrays is None:
            arrays = compute()
            self.store(stage, key, arrays)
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
        for stage, path in self._files():
            sizes[stage] += path.stat().st_size
        return sizes

    def clear(self) -> None:
        """Delete every entry, and nothing else that the folder holds."""
        for _, path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> Iterator[tuple[str, Path]]:
        for path in self.folder.glob("stages/*/??/*"):
            if _OUR_FILE.fullmatch(path.name):
                yield path.parents[1].name, path
        yield from (("compilations", path) for path in self.compilations.glob("jit_*-cache"))
