from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from rcnn_jax.cli.common import announce_jax_compilation, open_cache, show
from rcnn_jax.cli.flags import (
    ONE_MACHINE,
    BaseWeights,
    CacheFolder,
    CodeModule,
    Inputs,
    Json,
    ScaleFlags,
    Split,
)
from rcnn_jax.cli.parsing import run
from rcnn_jax.errors import InputError
from rcnn_jax.recipe import WORKING_SIDE, PresetName, ProposalSettings


def propose(
    inputs: Inputs,
    out: Path,
    model: Annotated[str | None, arg(metavar="M")] = None,
    preset: PresetName = "fast",
    top: int | None = None,
    side: int = WORKING_SIDE,
    min_side: float | None = None,
    max_side: float | None = None,
    seed: int = 0,
    split: Split = None,
    weights: BaseWeights = None,
    code: CodeModule = None,
    scale: ScaleFlags = ONE_MACHINE,
    cache: CacheFolder = None,
    json: Json = False,
) -> int:
    """Run Selective Search on images. With a labelled split, also measure recall and MABO.

    Args:
        out: A .npz file, Fast R-CNN's .mat, or Detectron2's .pkl.
        model: Write this model's own proposals, learned or searched.
        top: Keep only this many of the best-ranked boxes.
        side: Larger images are shrunk to this longer side for the search.
        min_side: Drop narrower boxes, in pixels at that size. None: the preset's.
        max_side: Drop wider or taller boxes, in pixels at that size.
    """
    from rcnn_jax.datasets.inputs import list_inputs
    from rcnn_jax.evaluation.recall import proposal_quality
    from rcnn_jax.jobs import Job, run_job
    from rcnn_jax.proposals.files import check_destination, write_proposals
    from rcnn_jax.proposals.presets import spelt_out
    from rcnn_jax.proposals.sources import SearchJob, SelectiveSearch

    check_destination(out)
    store, dataset = open_cache(cache), list_inputs(inputs, split)
    search = spelt_out(ProposalSettings(preset, top, side, min_side, max_side=max_side))
    job: Job = SearchJob(SelectiveSearch(search, seed))
    if model:
        from rcnn_jax.detector import Detector
        from rcnn_jax.detector.runs import ProposalJob

        if (preset, side, min_side, max_side, seed) != ("fast", WORKING_SIDE, None, None, 0):
            raise InputError("a model has its own way to propose; of the search's flags, only --top goes with --model")
        announce_jax_compilation(store)
        job = ProposalJob(Detector.load(model, weights, code=code))
    with scale.workers() as workers:
        results = run_job(job, scale.share(dataset.files, store), store, workers, collect_only=scale.collect)
    document: dict[str, object] = {"images": len(results), "failed": results.failures}
    text = f"{len(results):,} images done."
    if len(results) and not scale.shard:
        write_proposals(out, ((file.id, arrays["boxes"][:top]) for file, arrays in results))
        document["out"], text = str(out), f"Wrote the proposals of {len(results):,} images to {out}."
        if not results.failures and not all(sample.difficult.all() for sample in dataset):
            labelled = {sample.id for sample in dataset}
            quality = proposal_quality(
                dataset, (arrays["boxes"] for file, arrays in results if file.id in labelled), top
            )
            document |= {"boxes": quality.boxes, "recall": quality.recall(), "mabo": quality.mabo}
            text += f"\n{quality}"
    show(json, document, text)
    return int(bool(results.failures))


def main(arguments: Sequence[str]) -> int | None:
    return run(propose, arguments)
