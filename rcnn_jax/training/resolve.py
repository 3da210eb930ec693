"""From a request to a specification: the one place where the settings that a recipe leaves open get their values."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from operator import attrgetter

import numpy as np

from rcnn_jax.boxes import areas, sizes
from rcnn_jax.datasets import Dataset
from rcnn_jax.devices import round_up
from rcnn_jax.errors import InputError
from rcnn_jax.model.assembly import can_be_cut
from rcnn_jax.networks import Architecture, Network
from rcnn_jax.networks.layers import weights_of
from rcnn_jax.networks.transformer import attends
from rcnn_jax.own_code import OwnCode
from rcnn_jax.proposals.presets import spelt_out
from rcnn_jax.recipe import OWN_WEIGHTS, WORKING_SIDE, Optimiser, ProposalSettings, Recipe, SgdSettings
from rcnn_jax.specification import ProposalSpec, SgdSpec, Specification, specified
from rcnn_jax.training.tiling import boxes_and_sides, suited_tiles

_VOC_BOXES = 7500
# In pixels on the canvas: between two and three of a trunk's cells.
_SMALL_OBJECT = 40
# The least size of the median object, over its image's, for each side. The last two are whole numbers of pieces.
_TRANSFORMER_SIDES = (0.31, 336), (0.165, 448), (0.1, 560), (0.065, 896), (0, 1344)
_PIECE = 448


def resolve(request: Recipe, dataset: Dataset, base: Network) -> Specification:
    """Values are coarse, so that a small change to the data seldom changes them and voids the cache.

    An open threshold becomes the classifier's own boundary, until training has chosen a better one. No image is
    read, so `tiles.least_detail` and `neck.layers` too get their usual values, until training has measured them.
    """
    architecture = base.architecture
    crowding = np.percentile([np.bincount(sample.labels).max() for sample in dataset if len(sample.labels)], 95)
    scarcity = 2.0 ** np.round(np.log2(_VOC_BOXES / dataset.box_counts().sum()))
    is_shared, names = request.regions.method == "shared", {layer.name for layer in architecture.trunk}
    names_trunk = names & {request.finetune.freeze, *(name for name, _ in request.finetune.layer_rates)}
    trunk = request.trunk or ("frozen" if is_shared and not names_trunk else "tuned")
    side = request.regions.image_side or (image_side(dataset, architecture) if is_shared else 1024)
    pieces = max(side // _PIECE, 1)
    has_anchors, learns_maps = request.rpn.form == "anchors", is_shared and request.neck.width
    is_scarce = learns_maps and scarcity >= 64
    # Muon's dearer steps pay where there is much to learn; a few boxes it only learns by heart sooner.
    takes_muon = learns_maps and trunk == "frozen" and scarcity <= 8
    optimiser = suited_optimiser(request.finetune, "muon" if takes_muon else "adamw")
    # New image layers learn from four images a step, and on few boxes need longer than a head alone.
    steps = (6000 / scarcity**0.5, 500) if learns_maps else (8000 / scarcity**0.75, 300)
    # With few boxes, the weaker components only let hidden layers learn each one by heart. A shortcut can use them.
    channels = (2048, 512) if request.head.shortcut else (512, 256)
    suited = {
        "trunk": trunk,
        "trunk_rate": (0.001 if optimiser == "momentum" else 0.01) if request.head.width else 1,
        "rpn.sizes": anchor_sizes(dataset, side, (15, 50, 85) if has_anchors else (50,)),
        "rpn.ratios": (0.5, 1, 2) if has_anchors else (1,),
        "rpn.top": min(round_up(4 * max(len(sample.boxes) for sample in dataset), 300), 3000),
        "neck.layers": (),
        "neck.channels": min(round_up(int(channels[0] / scarcity**0.5), 32), channels[1]),
        "neck.zoom": 2 if anchor_sizes(dataset, side, [25])[0] < _SMALL_OBJECT else 1,
        "neck.cell_weight": 2 if is_scarce else 0,
        "regions.image_side": side,
        "regions.pieces": pieces if is_shared and can_be_cut(architecture, side, pieces) else 1,
        "regions.input_side": architecture.side,
        "sampling.scales": (0.7, 1, 1.3) if is_shared and trunk == "tuned" else (1,),
        "sampling.stretch": 1.5 if is_scarce and trunk == "frozen" else 1,
        "finetune.steps": int(np.clip(round(steps[0], -2), steps[1], 40_000)),
        "finetune.optimiser": optimiser,
        "svm.c": 0.001 * float(scarcity),
        "detection.per_class": round_up(int(12 * crowding), 200),
        "detection.threshold": 0.0 if request.svm.enabled else 0.5,
    }
    recipe = request.updated({name: value for name, value in suited.items() if attrgetter(name)(request) is None})
    _check(recipe)
    search, tiles = asdict(suited_search(request.proposals, dataset)), asdict(suited_tiles(request.tiles, dataset))
    origin = _origin(base, recipe.seed)
    return specified(Specification, recipe, network=architecture.name, weights=origin, proposals=search, tiles=tiles)


def suited_search(request: ProposalSettings, dataset: Dataset) -> ProposalSpec:
    """The search, with its sizes suited to the training boxes where they are open."""
    boxes, longer = boxes_and_sides(dataset)
    narrow = sizes(boxes).min(axis=1) / longer
    # Selective Search finds objects of about 20 pixels and up.
    side = request.side or min(round_up(int(20 / np.percentile(narrow, 25)) + 1, WORKING_SIDE), 2000)
    searched, usual = narrow * np.minimum(longer, side), spelt_out(request)
    min_side = np.clip(np.percentile(searched, 10) * 0.8 // 4 * 4, 4, max(usual.min_side, 4))
    # Where the image has no more pixels to give, the least segment shrinks with the objects' area.
    k_scale = 2 ** np.clip(np.round(2 * np.log2(np.percentile(searched, 25) / 20)), -2, 0)
    return replace(usual, side=side, min_side=request.min_side or min_side, k_scale=request.k_scale or k_scale)


def suited_optimiser(request: SgdSettings, adaptive: Optimiser = "adamw") -> Optimiser | OwnCode:
    """AdamW moves every weight by about the rate, so the rates that suit momentum would wreck it."""
    return request.optimiser or (adaptive if request.rate <= 0.003 else "momentum")


def image_side(dataset: Dataset, architecture: Architecture) -> int:
    """The longer side at which a shared trunk is to see the images."""
    boxes, longer = boxes_and_sides(dataset)
    typical = np.median(np.sqrt(areas(boxes)) / longer)
    if attends(architecture.trunk):
        return next(side for least, side in _TRANSFORMER_SIDES if typical >= least)
    # ImageNet's convolutional networks know objects of about 160 pixels best.
    return int(np.clip(round(160 / typical / 320), 1, 4)) * 320


def anchor_sizes(dataset: Dataset, side: int, percentiles: Sequence[int]) -> tuple[float, ...]:
    """The training boxes' sizes on the canvas, to the nearest half of an octave."""
    boxes, longer = boxes_and_sides(dataset)
    octaves = np.log2(np.percentile(np.sqrt(areas(boxes)) / longer * side, percentiles))
    return tuple(sorted({max(round(2 ** (round(2 * one) / 2)), 1) for one in octaves}))


def held_out(dataset: Dataset, seed: int, fewest: int = 0) -> list[int]:
    """Images to choose thresholds on: a tenth, at most 150, that leave each class three quarters of its boxes."""
    spare = dataset.box_counts() // 4
    chosen: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(dataset)).tolist():
        counts = np.bincount(dataset[index].labels, minlength=len(spare))
        if len(chosen) < np.clip(len(dataset) // 10, fewest, 150) and (counts <= spare).all():
            spare -= counts
            chosen.append(index)
    return sorted(chosen)


def with_trunk_rates(spec: Specification, base: Network) -> SgdSpec:
    """The settings of SGD, with `trunk` and `trunk_rate` as factors on the layers that they do not name."""
    trunk, asked = base.architecture.trunk, dict(spec.finetune.layer_rates)
    if spec.trunk == "frozen":
        # A frozen shared trunk takes no part in fine-tuning at all.
        rates = asked | {layer.name: 0 for layer in trunk if spec.regions.method == "warp"}
    else:
        random = base.origin.still("random", base.weights)
        rates = {one.name: spec.trunk_rate for one in trunk if weights_of([one], base.weights).keys() - random} | asked
    return replace(spec.finetune, layer_rates=tuple(rates.items()))


def _origin(base: Network, seed: int) -> str | None:
    """How the base weights can be had again: published ones by name, and random ones by the recipe's seed."""
    origin = base.origin
    if origin.kind == "own" or origin.still(origin.kind, base.weights) != base.weights.keys():
        return OWN_WEIGHTS
    return "imagenet" if origin.kind == "published" else None if origin.seed == seed else OWN_WEIGHTS


def _check(recipe: Recipe) -> None:
    if recipe.finetune.steps == 0 and not recipe.svm.enabled:
        raise InputError("with neither fine-tuning nor SVMs, nothing would learn the classes")
    moves_maps = recipe.trunk == "tuned" or recipe.neck.width or recipe.rpn.enabled
    takes_images = recipe.regions.method == "shared" and moves_maps
    if takes_images and recipe.sampling.per_image is None:
        raise InputError("a shared trunk, a neck and proposals learn from a few whole images: set sampling.per_image")
    if recipe.sampling.function and recipe.sampling.per_image is None:
        raise InputError("a sampler of your own chooses among one image's regions: set sampling.per_image")
    if not takes_images and (recipe.sampling.scales, recipe.sampling.stretch) != ((1,), 1):
        raise InputError(
            "sampling.scales and stretch need training on whole images: a tuned shared trunk, or neck.width"
        )
    is_joint = recipe.regression.enabled and recipe.regression.method == "joint"
    if (is_joint or recipe.rpn.enabled) and recipe.finetune.steps == 0:
        raise InputError("a joint regression and learned proposals need fine-tuning; finetune.steps is 0")
    if is_joint and not (recipe.loss.box_weight and recipe.regression.layer == "fc7"):
        raise InputError("a joint regression needs regression.layer fc7, and a loss.box_weight above 0")
