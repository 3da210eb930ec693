"""What each similarity term, colour space and k is worth to Selective Search (Uijlings et al., section 5.1)."""

from itertools import combinations, groupby, product

import numpy as np

from rcnn_jax.boxes import rescale
from rcnn_jax.datasets import Dataset, Sample
from rcnn_jax.evaluation.intervals import Estimate, image_weights
from rcnn_jax.evaluation.precision import objects_by_class
from rcnn_jax.evaluation.recall import ProposalQuality, best_overlaps
from rcnn_jax.images import load_image, shrink
from rcnn_jax.proposals import PRESETS, Preset, Strategy, hierarchies
from rcnn_jax.proposals.presets import TERMS
from rcnn_jax.proposals.search import select
from rcnn_jax.recipe import WORKING_SIDE
from rcnn_jax.stream import parallel_map
from rcnn_jax.studies.verdicts import seeds_from, study_rows
from rcnn_jax.tables import Row
from rcnn_kernels.colour import SPACES

_UNCHANGED = Preset((Strategy("RGB", 50),))


def variants() -> dict[tuple[str, str], Preset]:
    """Each changes one thing in RGB, k = 50, all four terms; then come the presets."""
    terms = ["".join(some) for count in (1, 2, 3, 4) for some in combinations(TERMS, count)]
    single = {("terms", name): Strategy("RGB", 50, name) for name in terms}
    single |= {("colour space", name): Strategy(name, 50) for name in SPACES}
    single |= {("k", str(k)): Strategy("RGB", k) for k in (50, 100, 150, 250, 500, 1000)}
    return {name: Preset((one,)) for name, one in single.items()} | {("preset", n): p for n, p in PRESETS.items()}


def ablate_proposals(dataset: Dataset, seed: int = 0, seeds: int = 1) -> list[Row]:
    """Each variant's MABO is set against that of RGB, k = 50, all four terms; each preset's against the first's."""
    qualities, presets = _qualities(dataset, seeds_from(seed, seeds)), variants()
    objects, weights = objects_by_class(dataset), image_weights(dataset)
    rows = []
    for study, group in groupby(presets, key=lambda key: key[0]):
        keys = list(group)
        mabos = [Estimate.over_runs([run.mabo_estimate(objects, weights) for run in qualities[key]]) for key in keys]
        baseline = next((index for index, key in enumerate(keys) if presets[key] == _UNCHANGED), 0)
        for key, row in zip(keys, study_rows(study, [name for _, name in keys], "MABO", mabos, baseline), strict=True):
            boxes, recall = np.mean([(run.boxes, run.recall()) for run in qualities[key]], axis=0).tolist()
            rows.append({"study": study, "variant": key[1], "boxes": round(boxes), "recall": recall} | row)
    return rows


def _qualities(dataset: Dataset, seeds: range) -> dict[tuple[str, str], list[ProposalQuality]]:
    """Each variant's quality with each seed. An image's hierarchies are built once, for them all."""
    presets = variants()
    strategies = list(dict.fromkeys(strategy for preset in presets.values() for strategy in preset.strategies))

    def measure(sample: Sample) -> list[tuple[np.ndarray, int]]:
        image = shrink(load_image(sample.path), WORKING_SIDE)
        trees = dict(zip(strategies, hierarchies(image, strategies, threads=1), strict=True))
        runs = product(presets.values(), seeds)
        found = (select([trees[strategy] for strategy in preset.strategies], preset, seed) for preset, seed in runs)
        return [(best_overlaps(sample, rescale(boxes, image.shape, sample.shape)), len(boxes)) for boxes, _ in found]

    by_run = zip(*parallel_map(measure, dataset.samples, label="proposals"), strict=True)
    return {key: [ProposalQuality.of(dataset, next(by_run)) for _ in seeds] for key in presets}
