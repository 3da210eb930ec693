from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import (
    CacheFolder,
    Distributed,
    Json,
)
from rcnn_jax.cli.parsing import parse
from rcnn_jax.recipe import PretrainRecipe


@dataclass(frozen=True)
class Pretrain:
    """Train a classifier from random weights, to serve as `rcnn train --weights`. The same command resumes."""

    data: Annotated[Positional[Path], arg(metavar="DATA")]
    """A folder of class folders; or one with train/ and val/, each of class folders."""
    out: Annotated[Path, arg(metavar="DIR")]
    """A folder for the weights, and the log and plot of the losses."""
    settings: Annotated[PretrainRecipe, arg(name="")]
    distributed: Distributed = False
    cache: CacheFolder = None
    json: Json = False


def main(arguments: Sequence[str]) -> None:
    options = parse(Pretrain, arguments)
    cache = common.open_cache(options.cache)

    from rcnn_jax.datasets.class_folders import load_class_folders
    from rcnn_jax.hosts import PartDone, join_cluster
    from rcnn_jax.networks.network import save_weights
    from rcnn_jax.networks.published import WEIGHTS_FILE
    from rcnn_jax.storage import check_replaceable, write_json
    from rcnn_jax.training.pretrain import pretrain

    is_first_host = join_cluster() if options.distributed else True
    for name in (WEIGHTS_FILE, "pretrain.json"):
        check_replaceable(options.out / name)
    pictures = load_class_folders(options.data)
    common.announce_jax_compilation(cache)
    try:
        network, top1, top5 = pretrain(pictures, options.settings, cache, options.out if is_first_host else None)
    except PartDone:
        return common.show_part_done(options.json, options.out)
    document = {"network": options.settings.network, "top1": top1, "top5": top5, "classes": pictures.classes}
    save_weights(options.out, network)
    write_json(options.out / "pretrain.json", document)
    common.report_reuse(cache)
    text = (
        f"Ten-crop accuracy on {len(pictures.test):,} images: top-1 {top1:.3f}, top-5 {top5:.3f}.\n"
        f"Use them with: rcnn train DATA --recipe paper --network {options.settings.network} --weights {options.out}"
    )
    return common.show(options.json, document, text)
