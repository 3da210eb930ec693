from collections.abc import Sequence
from pathlib import Path

from rcnn_jax.cli import common
from rcnn_jax.cli.detect import detect
from rcnn_jax.cli.flags import (
    BaseWeights,
    CacheFolder,
    Json,
)
from rcnn_jax.cli.parsing import run


def demo(
    shapes: bool = False,
    out: Path = Path("rcnn-demo"),
    weights: BaseWeights = None,
    cache: CacheFolder = None,
    json: Json = False,
) -> int:
    """Run the built-in detector on a sample photograph.

    Args:
        shapes: Instead run the whole paper, offline, on generated shapes: pre-train, train and evaluate.
        out: A folder for the results.
    """
    if not shapes:
        from rcnn_jax.pictures import sample_photograph

        return detect([sample_photograph()], out=out, weights=weights, cache=cache, json=json)
    store = common.open_cache(cache)

    from rcnn_jax.studies.shapes_demo import run_shapes

    report = run_shapes(out, store)
    common.report_reuse(store)
    common.show(json, report.as_json(), report)
    return 0


def main(arguments: Sequence[str]) -> int | None:
    return run(demo, arguments)
