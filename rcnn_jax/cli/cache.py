from collections.abc import Sequence

from rcnn_jax.cli.common import show
from rcnn_jax.cli.flags import (
    CacheFolder,
    Json,
)
from rcnn_jax.cli.parsing import run


def cache(clear: bool = False, cache: CacheFolder = None, json: Json = False) -> None:
    """Show the cache's folder, and its size by stage.

    Args:
        clear: First delete every result, checkpoint and compilation in it. Downloads and other files stay.
    """
    from rcnn_jax.storage import Cache

    store = Cache(cache)
    if clear:
        store.clear()
    sizes = dict(store.sizes().most_common()) | {"total": store.sizes().total()}
    lines = [str(store.folder), *(f"{size / 1e6:>12,.1f} MB  {stage}" for stage, size in sizes.items())]
    show(json, {"folder": str(store.folder), "bytes": sizes}, "\n".join(lines))


def main(arguments: Sequence[str]) -> int | None:
    return run(cache, arguments)
