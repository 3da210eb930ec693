"""Every setting of training and detection, as a user asks for it. None leaves a setting to the data.

The defaults are the `quick` recipe. `PAPER` holds the constants of Girshick et al. (2014).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from rcnn_jax.errors import InputError
from rcnn_jax.own_code import OwnCode
from rcnn_jax.settings import Count, Factor, Finite, PositiveCount, PositiveFactor, Settings, Share, checked

WORKING_SIDE = 500
MAX_WORKING_SIDE = 4000
OWN_WEIGHTS = "own"
"""A model's word for base weights that came from a file or from memory. It does not record where they lay."""

Precision = Literal["float32", "bfloat16"]
Protocol = Literal["voc07", "voc12", "coco"]
Study = Literal["layers", "classifier", "regression", "crops", "base", "negatives", "nms"]
Crop = Literal["stretch", "square", "square-blank"]
Optimiser = Literal["momentum", "adamw", "muon"]
PresetName = Literal["single", "fast", "quality", "best"]
NetworkName = Literal[
    "dinov2-small",
    "dinov2-base",
    "resnet18",
    "resnet50",
    "vgg16",
    "alexnet",
    "alexnet-2012",
    "alexnet-torchvision",
    "alexnet-narrow",
]
Seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]
SearchSide = Annotated[int, Meta(ge=1, le=MAX_WORKING_SIDE)]
BoxSide = Annotated[float, Meta(ge=1, le=MAX_WORKING_SIDE)]
ImageSide = Annotated[int, Meta(ge=16, le=MAX_WORKING_SIDE)]
KScale = Annotated[float, Meta(ge=0.1, le=10)]
_DECIMALS = r"(\.[0-9]+)?"
_STRATEGY = rf"^(RGB|I|Lab|rgI|HSV|rgb|C|H|own) [1-9][0-9]{{0,8}}{_DECIMALS} (([0-9]+{_DECIMALS})?[CTSFX]\+?)+$"
Strategies = Annotated[
    tuple[Annotated[str, Meta(pattern=_STRATEGY)], ...],
    Meta(min_length=1, description="a list of strategies such as 'HSV 100 CTSF' and 'Lab 50 2C+0.5S'"),
]
Dropout = Annotated[float, Meta(ge=0, le=0.99)]
Overlaps = Annotated[tuple[Share, Share], Meta(description="two numbers from 0 to 1")]
Sizes = Annotated[
    tuple[Annotated[float, Meta(ge=0.01, le=MAX_WORKING_SIDE)], ...],
    Meta(min_length=1, max_length=16, description="a list of positive numbers"),
]
Scales = Annotated[
    tuple[Annotated[float, Meta(ge=0.25, le=4)], ...],
    Meta(min_length=1, description="a list of numbers from 0.25 to 4"),
]
LayerRates = Annotated[tuple[tuple[str, Factor], ...], Meta(description="pairs of a layer's name and a factor from 0")]


@dataclass(frozen=True)
class ProposalSettings(Settings):
    """Selective Search."""

    section = "proposals."
    preset: PresetName | Strategies | None = None
    """A preset's name, or a list such as 'HSV 100 CTSF, Lab 50 2C+S'. None: best, widened if it misses objects."""
    top: PositiveCount | None = None
    """Keep only this many of the best-ranked boxes."""
    side: SearchSide | None = None
    """Larger images are shrunk to this longer side for the search. None: to suit the training boxes."""
    min_side: BoxSide | None = None
    """Drop narrower boxes, in pixels at that size. None: to suit the training boxes."""
    k_scale: KScale | None = None
    """The factor on every strategy's k; smaller objects need finer segments. None: to suit the training boxes."""
    duplicate_iou: Share | None = None
    """Drop a box if a better-ranked one overlaps it by more than this. None: as the preset does."""
    max_side: BoxSide | None = None
    """Drop wider or taller boxes, in pixels at the search's size. None: no limit."""
    function: OwnCode | None = None
    """Your own proposer, in the search's place: from an image to (N, 4) boxes, best first."""
    strategy_code: tuple[OwnCode, ...] = ()
    """Your own colour spaces and terms, in the order in which the preset's strategies have `own` and `X`."""

    def __post_init__(self) -> None:
        if isinstance(self.preset, list | tuple) and any(hasattr(one, "own_code") for one in self.preset):
            strategies: Sequence[Any] = self.preset  # `Strategy` objects are kept as their text and their functions
            code = [function for one in strategies for function in getattr(one, "own_code", {}).values()]
            object.__setattr__(self, "preset", [getattr(one, "text", one) for one in strategies])
            object.__setattr__(self, "strategy_code", code)
        super().__post_init__()


@dataclass(frozen=True)
class RpnSettings(Settings):
    """The region proposal network."""

    section = "rpn."
    enabled: bool = False
    """Whether proposals are learned from the maps, in place of Selective Search."""
    form: Literal["centres", "anchors"] = "centres"
    """anchors: as in Faster R-CNN. centres: the cells near an object's centre predict its box, and their own IoU."""
    sizes: Sizes | None = None
    """The anchors' sides, in pixels at regions.image_side. None: to suit the training boxes."""
    ratios: Sizes | None = None
    """The anchors' heights over their widths. None: 0.5, 1 and 2 for anchors, and 1 for centres."""
    width: PositiveCount = 96
    """The channels of its hidden layer."""
    top: Annotated[int, Meta(ge=1, le=4000)] | None = None
    """The number of proposals. None: 300, or more for crowded training images."""
    nms_iou: Share = 0.7
    refiner: Count = 192
    """The width of a small head that pools each proposal and moves it once more. 0 leaves it out, as the paper does."""
    weight: Factor = 1.0
    """The factor on its loss."""


@dataclass(frozen=True)
class NeckSettings(Settings):
    """shared: the layers between the trunk and the pooling."""

    section = "neck."
    layers: tuple[str, ...] | None = None
    """The trunk's layers to pool, if not its usual ones. None: earlier ones, if they tell the classes apart better."""
    channels: Count | None = None
    """Project the maps to so many principal components; 0 keeps them as they are. None: to suit the amount of data."""
    width: PositiveCount | None = None
    """The channels of further layers, which training moves. None: there are none, and the rest has no effect."""
    blocks: Annotated[int, Meta(ge=0, le=16)] = 3
    """Residual blocks of dilated convolutions."""
    zoom: Annotated[int, Meta(ge=1, le=4)] | None = None
    """The maps that come out are this many times finer than the trunk's. None: 2 for small objects, or else 1."""
    dropout: Dropout = 0.1
    """The share of the incoming channels that training zeroes."""
    cell_weight: Factor | None = None
    """The weight of a loss that teaches each cell the classes of the boxes it lies in. None: 2 for few boxes, or 0."""


@dataclass(frozen=True)
class RegionSettings(Settings):
    """From a box to its pool5."""

    section = "regions."
    method: Literal["shared", "warp"] = "shared"
    """warp: run the trunk on each warped box (R-CNN). shared: pool from one pass over the image (SPPnet)."""
    image_side: ImageSide | None = None
    """The image's longer side: exactly (shared) or at most (warp). None: to suit the training boxes."""
    pieces: Annotated[int, Meta(ge=1, le=16)] | None = None
    """shared: a transformer sees the image in pieces x pieces parts, each alone. None: parts of 448, if they fit."""
    crop: Crop = "stretch"
    """warp: stretch the box; or take the tightest square, with or without what lies around the box."""
    context: Count = 16
    """warp: pixels of the network's input that show what lies around the box."""
    input_side: ImageSide | None = None
    """warp: the network's input size, with a new head. None: the size that it was trained at."""
    margin: Annotated[float, Meta(ge=1, le=16)] = 1.3
    """shared: grow each box by this factor before pooling."""
    grid: Annotated[int, Meta(ge=1, le=16)] = 4
    """A new head's pool5 is grid x grid average bins."""
    samples: Annotated[int, Meta(ge=1, le=8)] | None = None
    """shared: RoIAlign, with samples x samples points in each bin. None: each bin's exact mean."""
    round_pixels: bool = False
    """shared: round the resized image to whole levels, which `Detector.apply` cannot."""


@dataclass(frozen=True)
class HeadSettings(Settings):
    """fc6 and fc7."""

    section = "head."
    width: PositiveCount | None = 512
    """The width of two new layers. None: keep the network's pretrained ones."""
    dropout: Dropout = 0.0
    """After each new layer."""
    channel_dropout: Dropout = 0.2
    """The share of a new pool5's channels that training zeroes, in all of a region's bins at once."""
    shortcut: bool = False
    """Whether a new fc6 and fc7 also pass on the mean of a region's inner bins, which few boxes suffice to classify."""
    gain: PositiveFactor = 1.0
    """The factor on the random weights that new layers start from, the neck's and the proposal network's too."""


@dataclass(frozen=True)
class SamplingSettings(Settings):
    """The regions that fine-tuning sees."""

    section = "sampling."
    foreground_iou: Share = 0.5
    """Regions that overlap an object this much are drawn as foreground, and all others as background."""
    foreground_share: Share = 0.25
    near_share: Share = 0.5
    """The share of regions drawn from background that overlaps an object by 0.1 or more."""
    per_image: Annotated[int, Meta(ge=4, le=1024)] | None = 64
    """Draw this many regions from each of a few images, or more on a large canvas. None: uniformly from all."""
    jitter: Count = 4
    """Randomly shifted copies of each object's box, to add to the proposals."""
    mirror: bool = False
    """Whether to learn from mirrored images too. A mirrored cat is a cat, but a mirrored b is a d."""
    scales: Scales | None = None
    """Whole images are seen at these scales in turn. None: 0.7, 1 and 1.3 if a shared trunk is tuned, or else 1."""
    stretch: Annotated[float, Meta(ge=1, le=4)] | None = None
    """Whole images' maps are stretched at random, by up to about this factor. None: 1.5 for few boxes, or else 1."""
    function: OwnCode | None = None
    """Your own sampler: from an image's regions' IoUs with its objects, a count and a NumPy generator, to indices."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.foreground_share + self.near_share > 1 + 1e-9:
            raise InputError(
                f"sampling.near_share must be at most 1 - foreground_share ({self.foreground_share}); "
                f"got {self.near_share}"
            )


@dataclass(frozen=True)
class LossSettings(Settings):
    """What fine-tuning minimises."""

    section = "loss."
    soft_labels: Overlaps | None = (0.3, 0.9)
    """A region's label goes evenly from background to its object's between these IoUs. None: at foreground_iou."""
    box_weight: Factor = 0.5
    """The weight of a box regression from fc7, which teaches fc7 where objects are."""
    function: OwnCode | None = None
    """Your own loss, in cross-entropy's place: from (N, 1 + classes) logits and targets, background first, to (N,)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.soft_labels and self.soft_labels[0] > self.soft_labels[1]:
            raise InputError(f"loss.soft_labels must be the lower IoU and then the higher; got {self.soft_labels}")


@dataclass(frozen=True)
class SgdSettings(Settings):
    """Stochastic gradient descent."""

    steps: Count | None = None
    """0 skips the stage. None: to suit the amount of data."""
    batch: PositiveCount = 256
    micro_batch: PositiveCount = 256
    """Larger batches are computed in pieces of this size, and their gradients summed."""
    rate: Factor = 0.03
    optimiser: Optimiser | OwnCode | None = "momentum"
    """Or any optax transformation, or a function from the rate's schedule to one. None: to suit the rate and data."""
    schedule: Literal["cycle", "step"] = "cycle"
    """cycle: rise to the rate, then fall to 0. step: divide it by 10 every decay_every steps."""
    decay_every: PositiveCount = 20_000
    momentum: Annotated[float, Meta(ge=0, le=0.9999)] = 0.9
    l2: Factor = 1.5e-3
    """Adds l2 / 2 x the squared weights to the loss. Biases and gains are not penalised."""
    l1: Factor = 0.0
    """Adds l1 x the absolute weights to the loss."""
    decay: Factor = 0.1
    """adamw and muon: each step shrinks the weights by the rate times this."""
    bias_rate: Factor = 1.0
    """The factor on biases' rate."""
    layer_rates: LayerRates = ()
    """Factors on layers' rates, as in: logits 10 conv1 0.1. A factor of 0 freezes the layer."""
    freeze: str | None = None
    """Freeze this layer and all before it."""
    checkpoint_every: PositiveCount = 500


@dataclass(frozen=True)
class SvmSettings(Settings):
    """One linear SVM for each class."""

    section = "svm."
    enabled: bool = True
    """Without SVMs, the fine-tuned softmax gives the scores."""
    layer: str = "fc7"
    c: PositiveFactor | None = None
    """The weight of the hinge losses. None: to suit the amount of data."""
    positive_weight: PositiveFactor = 2.0
    negative_iou: Share = 0.4
    """Negatives overlap every box of the class by less than this, or not at all."""
    max_negatives: Annotated[int, Meta(ge=16)] = 32_768
    """Mining keeps at most this many regions, the hardest, which bounds its memory."""
    softmax_share: Share = 0.2
    """On a fine-tuned fc7, this share of a score is the softmax's log-odds against the background."""


@dataclass(frozen=True)
class RegressionSettings(Settings):
    """The regression of boxes, for each class."""

    section = "regression."
    enabled: bool = True
    method: Literal["ridge", "joint"] = "ridge"
    """ridge: fit it after fine-tuning (R-CNN). joint: keep the one that fine-tuning learns from fc7 (Fast R-CNN)."""
    layer: str = "fc7"
    ridge: PositiveFactor = 2000.0
    """Lambda."""
    shared: bool = True
    """ridge: fit one regression to all classes, then each class's to what is left. joint: only one, for all."""
    min_iou: Share = 0.55
    """Learn from proposals that overlap an object by more than this."""
    max_pairs: PositiveCount | None = 4096
    """At most this many proposals of a class, drawn at random. The shared regression takes 4 times as many."""


@dataclass(frozen=True)
class DetectionSettings(Settings):
    """From regions' scores to detections."""

    section = "detection."
    per_class: PositiveCount | None = None
    """Each class's best regions that go on to regression and NMS. None: to suit the training boxes."""
    nms_iou: Share = 0.35
    nms: OwnCode | None = None
    """Your own NMS: from one class's boxes and scores, best first, to new scores, with -inf for those removed."""
    voting_iou: Share | None = 0.5
    """Move each kept box to the weighted mean of those that overlap it this much. None: leave it."""
    vote_temperature: PositiveFactor = 0.3
    """A box's vote falls by a factor of e for each such step in score."""
    threshold: Finite | None = None
    """The least score shown by default. None: chosen by F0.5 on held-out training images."""


@dataclass(frozen=True)
class TileSettings(Settings):
    """Large images, which are seen in overlapping tiles so that their objects look as large as the training ones."""

    section = "tiles."
    enabled: bool = True
    side: Annotated[int, Meta(ge=16)] | None = None
    """The smallest tiles' side, in the image's pixels. None: the training images', or less for tiny objects."""
    slack: Annotated[float, Meta(ge=1, le=1000)] | None = None
    """An image up to this many times that side is seen only whole. None: by how the training objects' sizes vary."""
    overlap: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    """The share of a tile that its neighbour also shows. None: enough for most training objects, up to a third."""
    least_detail: Share | None = None
    """Blurrier tiles are passed over, as magnifying them shows nothing new. None: below the training images'."""


@dataclass(frozen=True)
class _NamesNetwork(Settings):
    def updated(self, changes: Mapping[str, Any]) -> Self:
        # A model's own recipe may name a user's architecture, so the field itself takes any text.
        if "network" in changes:
            checked("network", changes["network"], NetworkName)
        return super().updated(changes)


@dataclass(frozen=True)
class Recipe(_NamesNetwork):
    network: str = "dinov2-small"
    """dinov2-small, dinov2-base, resnet18, resnet50, vgg16, alexnet, or alexnet-2012, -torchvision or -narrow."""
    weights: str | None = "imagenet"
    """The base weights: imagenet for the published ones, a file, or None for random ones."""
    trunk: Literal["frozen", "tuned"] | None = None
    """Whether fine-tuning moves the trunk. None: if regions are warped, or a finetune setting names its layers."""
    trunk_rate: Factor | None = None
    """The factor on a tuned trunk's rate, where its weights are not random. None: small under a new head, or else 1."""
    precision: Precision = "float32"
    """What the network computes in."""
    storage: Literal["float16", "float32"] = "float16"
    """What the trained matrices and filters are rounded to and saved in."""
    seed: Seed = 0
    proposals: ProposalSettings = ProposalSettings()
    rpn: RpnSettings = RpnSettings()
    neck: NeckSettings = NeckSettings()
    regions: RegionSettings = RegionSettings()
    head: HeadSettings = HeadSettings()
    sampling: SamplingSettings = SamplingSettings()
    loss: LossSettings = LossSettings()
    finetune: SgdSettings = SgdSettings(rate=0.001, optimiser=None, l2=0)
    svm: SvmSettings = SvmSettings()
    regression: RegressionSettings = RegressionSettings()
    detection: DetectionSettings = DetectionSettings()
    tiles: TileSettings = TileSettings()


@dataclass(frozen=True)
class PretrainRecipe(_NamesNetwork):
    """Classification training, by default as in Krizhevsky et al. (2012)."""

    network: str = "alexnet"
    """alexnet, alexnet-2012, alexnet-torchvision, alexnet-narrow or vgg16."""
    initialisation: Literal["2012", "he"] | None = None
    """None: 2012 for alexnet and alexnet-2012, whose input it was made for, and He's for the others."""
    initial_bias: Finite = 0.1
    """The 2012 scheme's bias in conv2, conv4, conv5, fc6 and fc7. The paper has 1, BVLC's replication 0.1."""
    image_side: ImageSide | None = None
    """Crops are taken from the central square, at this size. None: 256, or in proportion for a small network."""
    lighting: Factor = 0.1
    """The deviation of the PCA lighting noise."""
    mirror: bool = True
    precision: Precision = "float32"
    seed: Seed = 0
    sgd: SgdSettings = SgdSettings(
        batch=128, rate=0.01, schedule="step", decay_every=200_000, l2=5e-4, checkpoint_every=2000
    )


QUICK = Recipe()

PAPER = Recipe(
    network="vgg16",
    storage="float32",
    proposals=ProposalSettings(preset="fast", side=WORKING_SIDE, min_side=20, k_scale=1),
    regions=RegionSettings(method="warp", image_side=1024, grid=3),
    neck=NeckSettings(channels=0),
    head=HeadSettings(width=None, channel_dropout=0),
    sampling=SamplingSettings(foreground_share=0.25, near_share=0, per_image=None, jitter=0, mirror=True),
    loss=LossSettings(soft_labels=None, box_weight=0),
    finetune=SgdSettings(
        steps=70_000,
        batch=128,
        micro_batch=64,
        rate=0.001,
        schedule="step",
        l2=5e-4,
        bias_rate=2,
        layer_rates=(("logits", 10),),
        checkpoint_every=2000,
    ),
    svm=SvmSettings(c=0.001, negative_iou=0.3, max_negatives=131_072, softmax_share=0),
    regression=RegressionSettings(layer="pool5", ridge=1000, shared=False, min_iou=0.6, max_pairs=None),
    detection=DetectionSettings(per_class=100, nms_iou=0.3, voting_iou=None),
)

FAST = QUICK.updated(
    {
        "neck.width": 160,
        "regions": {"grid": 4, "samples": 2},
        "head": {"width": 256, "channel_dropout": 0.1, "shortcut": True, "gain": 0.5},
        "sampling.per_image": 64,
        "finetune": {"batch": 256, "micro_batch": 512, "rate": 0.002},
        "svm.enabled": False,
        "regression.method": "joint",
        "detection": {"nms_iou": 0.45, "voting_iou": 0.6, "vote_temperature": 0.15},
    }
)

# Most of an image's regions are the network's own proposals, which bring the background. The rest lie around objects.
FASTER = FAST.updated({"rpn.enabled": True, "sampling": {"foreground_share": 0.75, "near_share": 0.25, "jitter": 32}})

# The paper's path, scaled down to the generated shapes and a narrow AlexNet.
SHAPES = PAPER.updated(
    {
        "network": "alexnet-narrow",
        "weights": None,
        "proposals": {"top": 256, "min_side": 16},
        "regions.context": 4,
        "sampling.per_image": 16,
        "finetune": {"steps": 1500, "micro_batch": 128, "rate": 0.02, "schedule": "cycle", "layer_rates": ()},
        "svm.c": 0.01,
    }
)
SHAPES_PRETRAINING = PretrainRecipe("alexnet-narrow", sgd=SgdSettings(steps=1500, batch=64, rate=0.02, l2=5e-4))

RECIPES = {"quick": QUICK, "paper": PAPER, "fast-rcnn": FAST, "faster-rcnn": FASTER, "shapes": SHAPES}
