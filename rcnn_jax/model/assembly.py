"""From a network and a specification to a model."""

from dataclasses import replace
from functools import partial

from rcnn_jax.errors import InputError
from rcnn_jax.model.refiner import Refiner
from rcnn_jax.model.rpn import ProposalNetwork
from rcnn_jax.model.stages import Features, Heads, Model, Proposer
from rcnn_jax.networks import Architecture, Dense, GridPool, Layer, Network
from rcnn_jax.networks.architecture import receptive_field, up_to
from rcnn_jax.networks.layers import Neck, Standardise
from rcnn_jax.networks.neck import trainable_neck
from rcnn_jax.networks.shared_trunk import SharedTrunk
from rcnn_jax.networks.shortcut import ShortcutEnd, ShortcutStart
from rcnn_jax.networks.transformer import attends
from rcnn_jax.proposals.presets import spelt_out
from rcnn_jax.proposals.sources import OwnProposer, SelectiveSearch
from rcnn_jax.recipe import Crop, ProposalSettings
from rcnn_jax.regions import Align, Pool, Roi, Warp
from rcnn_jax.regions.canvas import FULL_SIZE, Canvas, PaddedCanvas
from rcnn_jax.specification import NeckSpec, RegionSpec, Specification


def assemble(base: Architecture, spec: Specification, classes: int) -> Model:
    """This is the one place that asks whether regions are warped or pooled."""
    regions, scoring = spec.regions, detection_architecture(base, spec, classes)
    image_layers: tuple[Layer, ...]
    roi: Roi
    if regions.method == "warp":
        image_layers, region_layers = (), scoring.layers
        roi = Warp(Canvas(regions.image_side), base.first_layer, regions.input_side, regions.context, regions.crop)
    else:
        image_layers, region_layers = _image_layers(base, spec.neck, regions.pieces), scoring.head
        roi = _pooling(base, regions, spec.neck)
    heads = Heads(*(stage.layer if stage.enabled else None for stage in (spec.svm, spec.regression)))
    model = Model(image_layers, _proposer(spec, roi), roi, region_layers, heads, spec.precision)
    names = [layer.name for layer in (*base.trunk, *image_layers[1:], *model.proposer_layers, *scoring.head)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the detector would have two layers named {twice[0]}; rename the network's own")
    model.layers_for(heads)  # refuses a misspelt layer now, not after fine-tuning
    return model


def _image_layers(base: Architecture, neck: NeckSpec, pieces: int) -> tuple[Layer, ...]:
    projection = (Neck("neck", neck.channels, root=not base.signed),) if neck.channels else ()
    trainable = trainable_neck(neck.width, neck.blocks, neck.zoom, neck.dropout) if neck.width else ()
    return SharedTrunk.of(base, neck.layers, pieces), *projection, *trainable


def can_be_cut(base: Architecture, side: int, pieces: int) -> bool:
    """Whether the pieces are whole numbers of patches. A canvas's sides are multiples of a quarter of `side`."""
    return pieces == 1 or (attends(base.trunk) and side % (4 * receptive_field(base.trunk).stride * pieces) == 0)


def _pooling(base: Architecture, regions: RegionSpec, neck: NeckSpec) -> Pool:
    trunk, zoom = SharedTrunk.of(base, neck.layers), neck.zoom if neck.width else 1
    if not can_be_cut(base, regions.image_side, regions.pieces):
        raise InputError("regions.pieces needs a transformer, and an image_side that 4 x pieces x its patch divides")
    canvas = PaddedCanvas(regions.image_side, base.mean, regions.round_pixels)
    cells = tuple((shape, trunk.cells(shape).finer(zoom)) for shape in map(canvas.shape, [(1, 1), (3, 4), (4, 3)]))
    pool = Pool(canvas, regions.grid, regions.margin, cells)
    return Align(**vars(pool), samples=regions.samples) if regions.samples else pool


def _proposer(spec: Specification, roi: Roi) -> Proposer:
    if not spec.rpn.enabled:
        return (OwnProposer if spec.proposals.function else SelectiveSearch)(spec.proposals, spec.seed)
    if not isinstance(roi, Pool):
        raise InputError("proposals are learned from a whole image's maps: set regions.method to shared")
    if spec.proposals.function:
        raise InputError("this recipe learns its proposals; for a proposer of your own, take fast-rcnn")
    return ProposalNetwork(spec.rpn, Refiner(roi, spec.rpn.refiner) if spec.rpn.refiner else None)


def detection_architecture(base: Architecture, spec: Specification, classes: int) -> Architecture:
    """The base's trunk, with its own head or a new one, and a logit for the background and each class."""
    regions, head, has_neck = spec.regions, spec.head, spec.neck.channels or spec.neck.width
    is_warped = regions.method == "warp"
    if head.width is None:
        if not (is_warped and regions.input_side == base.side and any(layer.name == "fc7" for layer in base.head)):
            raise InputError(
                "shared features, another input side and a network without fc7 each need a new head: set --head.width"
            )
        return base.with_classes(classes + 1)
    needs_taming = not base.signed and (is_warped or not has_neck)  # otherwise the neck has done it
    fc6, fc7 = (partial(ShortcutStart, grid=regions.grid), ShortcutEnd) if head.shortcut else (Dense, Dense)
    layers = (
        *([GridPool("bins", regions.grid)] if is_warped else []),
        Standardise("pool5", needs_taming, regions.grid**2, dropout=head.channel_dropout),
        fc6("fc6", head.width, dropout=head.dropout),
        fc7("fc7", head.width, dropout=head.dropout),
        Dense("logits", classes + 1, relu=False),
    )
    return replace(base, head=layers, side=regions.input_side)


def warping_model(network: Network, context: int = 16, crop: Crop = "stretch", layer: str | None = None) -> Model:
    """R-CNN around a network as it is, up to one of its layers: by default, the last before the logits."""
    architecture = network.architecture
    layers = up_to(architecture.layers, layer) if layer else architecture.trunk + architecture.feature_head
    roi = Warp(FULL_SIZE, architecture.first_layer, architecture.side, context, crop)
    proposer = SelectiveSearch(spelt_out(ProposalSettings("fast")), seed=0)
    return Model((), proposer, roi, layers, Features(layers[-1].name), network.precision)
