from collections.abc import Sequence

from rcnn_jax.cli.common import show
from rcnn_jax.cli.flags import (
    CacheFolder,
    Json,
)
from rcnn_jax.cli.parsing import run


def cache(clear: bool = False, cache: CacheFolder = None, json: Json = False) -> None:
    """Show the cache's folder, its size by stage, and its limit, which $RCNN_CACHE_LIMIT sets (as in 50GB).

    Args:
        clear: First delete every result, checkpoint and compilation in it. Downloads and other files stay.
    """
    from rcnn_jax.storage import Cache

    store = Cache(cache)
    if clear:
        store.clear()
    stages = store.sizes()
    sizes = dict(stages.most_common()) | {"total": stages.total()}
    rows = [f"{size / 1e6:>12,.1f} MB  {name}" for name, size in (sizes | {"limit": store.limit}).items()]
    document = {"folder": str(store.folder), "bytes": sizes, "limit": store.limit}
    show(json, document, "\n".join([str(store.folder), *rows]))


def main(arguments: Sequence[str]) -> int | None:
    return run(cache, arguments)
