from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro import MISSING
from tyro.conf import arg

from rcnn_jax.cli import common, heap
from rcnn_jax.cli.flags import (
    CacheFolder,
    Data,
    Distributed,
    ImageSize,
    Json,
    ProposalFile,
    RecipeFlags,
    RecipeName,
    SkipUnreadable,
    Split,
)
from rcnn_jax.cli.parsing import chosen_recipe, parse
from rcnn_jax.recipe import QUICK


@dataclass(frozen=True)
class Train:
    """Train a detector. Stages are cached, so the same command resumes, and redoes only what changed."""

    data: Data
    out: Annotated[Path, arg(metavar="DIR")]
    """A folder for the model, and the log and plot of its losses."""
    split: Split = None
    image_size: ImageSize = None
    recipe: RecipeName = "quick"
    settings: RecipeFlags = QUICK
    proposal_file: ProposalFile = None
    skip_unreadable: SkipUnreadable = False
    distributed: Distributed = False
    cache: CacheFolder = None
    json: Json = False


def main(arguments: Sequence[str]) -> None:
    options = parse(Train, arguments, default=Train(MISSING, MISSING, settings=chosen_recipe(arguments)))
    heap.reuse_large_blocks()
    cache = common.open_cache(options.cache)
    dataset = common.read_dataset(options.data, options.split, ["train"], image_size=options.image_size)

    from rcnn_jax.detector.saving import check_folder
    from rcnn_jax.hosts import PartDone, join_cluster
    from rcnn_jax.training import train

    is_first_host = join_cluster() if options.distributed else True
    check_folder(options.out)
    common.announce_jax_compilation(cache)
    try:
        detector = train(
            dataset,
            options.settings,
            proposals=common.read_given(options.proposal_file, dataset),
            cache=cache,
            log_folder=options.out if is_first_host else None,
            skip_unreadable=options.skip_unreadable,
        )
    except PartDone:
        return common.show_part_done(options.json, options.out)
    detector.save(options.out)
    common.report_reuse(cache)
    document = {"model": str(options.out), "classes": detector.classes, "threshold": detector.threshold}
    return common.show(options.json, document, f"Saved the model. Use it with: rcnn detect IMAGE --model {options.out}")
