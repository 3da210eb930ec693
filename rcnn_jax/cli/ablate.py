from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

from tyro import MISSING
from tyro.conf import arg

from rcnn_jax.cli import common
from rcnn_jax.cli.flags import (
    CacheFolder,
    Data,
    ImageSize,
    Json,
    RecipeFlags,
    RecipeName,
    SkipUnreadable,
    Split,
)
from rcnn_jax.cli.parsing import chosen_recipe, parse
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import QUICK, Study


@dataclass(frozen=True)
class Ablate:
    """Run the paper's studies on any data set, as tables. Variants share their common stages."""

    data: Data
    out: Annotated[Path, arg(metavar="DIR")]
    """A folder for the Markdown and CSV tables."""
    split: Split = None
    test_split: Split = None
    image_size: ImageSize = None
    studies: Annotated[tuple[Study | Literal["proposals"], ...], arg(metavar="NAME...")] = (
        *get_args(Study),
        "proposals",
    )
    save: Annotated[Path | None, arg(metavar="DIR")] = None
    """Save a model here, with the thresholds that the studies chose."""
    seeds: Annotated[int, arg(metavar="N")] = 1
    """Run each variant with N seeds, from --seed, so that the intervals also cover the luck of training."""
    pretrain_steps: int = 1000
    """For the base weights that are pre-trained on the data's own objects."""
    recipe: RecipeName = "quick"
    settings: RecipeFlags = QUICK
    skip_unreadable: SkipUnreadable = False
    cache: CacheFolder = None
    json: Json = False


def main(arguments: Sequence[str]) -> None:
    options = parse(Ablate, arguments, default=Ablate(MISSING, MISSING, settings=chosen_recipe(arguments)))
    cache = common.open_cache(options.cache)

    from rcnn_jax.datasets.verify import verified
    from rcnn_jax.detector.saving import check_folder
    from rcnn_jax.storage import check_replaceable
    from rcnn_jax.studies.ablation import Ablation
    from rcnn_jax.studies.proposal_ablation import ablate_proposals
    from rcnn_jax.studies.verdicts import legend
    from rcnn_jax.tables import markdown, write_table

    for name in ("detector.md", "detector.csv", "proposals.md", "proposals.csv"):
        check_replaceable(options.out / name)
    if options.save:
        check_folder(options.save)
    read = partial(common.read_dataset, options.data, image_size=options.image_size)
    test = verified(read(options.test_split, ["val", "test"]), options.skip_unreadable)
    studies, tables = [study for study in options.studies if study != "proposals"], {}
    if options.save and not studies:
        raise InputError("--save needs a study of the detector, such as negatives or nms")
    if studies:
        train = verified(read(options.split, ["train"]), options.skip_unreadable)
        ablation = Ablation(train, test, options.settings, cache, options.pretrain_steps, seeds=options.seeds)
        tables["detector"] = ablation.run(studies)
        if options.save:
            ablation.best_detector().save(options.save)
    if "proposals" in options.studies:
        tables["proposals"] = ablate_proposals(test, options.settings.seed, options.seeds)
    for name, rows in tables.items():
        write_table(options.out / name, rows, legend(options.seeds))
    common.show(options.json, tables, "\n".join([*map(markdown, tables.values()), legend(options.seeds)]))
