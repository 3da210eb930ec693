"""Checking JAX's compilation cache.

JAX writes its entries in place, so a kill can cut one short, and it never replaces one: it warns and compiles
again in every later run. Where it compresses with Zstandard, it keeps no checksum, and runs damaged code.
"""

from contextlib import suppress
from pathlib import Path

import xxhash

from rcnn_jax.storage.files import atomic_write

COMPILATIONS = "*-cache"
LEAST_SECONDS_VARIABLE, LEAST_SECONDS = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", 0.05
"""Quicker compilations are not kept."""


def remove_damaged_compilations(folder: Path) -> None:
    """Delete the entries that changed since they were last checked, and new ones that are not whole."""
    listing = folder / "checksums"
    lines = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    known, sound = {line[17:]: line[:16] for line in lines}, {}
    for path in folder.glob(COMPILATIONS):
        with suppress(OSError):  # evicted meanwhile, or read-only
            content = path.read_bytes()
            checksum = xxhash.xxh3_64_hexdigest(content)
            if (known[path.name] == checksum) if path.name in known else _decompresses(content):
                sound[path.name] = checksum
            else:
                path.unlink()
    if sound != known:
        with suppress(OSError), atomic_write(listing) as file:
            file.write("".join(f"{checksum} {name}\n" for name, checksum in sound.items()).encode())


def _decompresses(content: bytes) -> bool:
    from jax._src.compilation_cache import decompress_executable

    try:
        return bool(decompress_executable(content))
    except Exception:  # each of JAX's three compressors has an error of its own
        return False
