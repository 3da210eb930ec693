"""Every setting of training and detection. A recipe is saved with the model that it made.

The defaults are the `quick` recipe. `PAPER` holds the constants of Girshick et al. (2014).
"""

import math
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, Self

from rcnn_jax.errors import InputError

WORKING_SIDE = 500
MAX_WORKING_SIDE = 4000

Precision = Literal["float32", "bfloat16"]
Protocol = Literal["voc07", "voc12", "coco"]
Study = Literal["layers", "classifier", "regression", "crops", "base", "negatives", "nms"]
Crop = Literal["stretch", "square", "square-blank"]


class Settings:
    """Shared by the dataclasses below."""

    def updated(self, changes: dict[str, Any]) -> Self:
        """A copy with changes, named as on the command line (`{"svm.c": 0.01}`) or nested as in JSON."""
        result: Any = self
        for path, value in changes.items():
            name, _, rest = path.partition(".")
            if name not in {field.name for field in fields(result)}:
                raise InputError(f"no setting named {name!r}")
            if is_dataclass(getattr(result, name)) and (rest or isinstance(value, dict)):
                value = getattr(result, name).updated({rest: value} if rest else value)
            result = replace(result, **{name: _frozen(value)})
        return result

    def _require(self, low: float, high: float, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise InputError(f"{name} must be {bounds}; got {value}")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class ProposalSettings(Settings):
    """Selective Search."""

    preset: str = "best"
    """single, fast, quality or best."""
    top: int | None = None
    """Keep only this many of the best-ranked boxes."""
    side: int | None = None
    """Larger images are shrunk to this longer side for the search. None: to suit the training boxes."""
    min_side: float | None = None
    """Drop narrower boxes, in pixels at that size. None: to suit the training boxes."""
    k_scale: float | None = None
    """The factor on every strategy's k; smaller objects need finer segments. None: to suit the training boxes."""

    def __post_init__(self) -> None:
        self._require(1, math.inf, "top")
        self._require(0.1, 10, "k_scale")
        self._require(1, MAX_WORKING_SIDE, "side", "min_side")

    @property
    def working_side(self) -> int:
        return self.side or WORKING_SIDE


@dataclass(frozen=True)
class RegionSettings(Settings):
    """From a box to its pool5."""

    method: Literal["shared", "warp"] = "shared"
    """warp: run the trunk on each warped box (R-CNN). shared: pool from one pass over the image (SPPnet)."""
    image_side: int | None = None
    """The image's longer side: exactly (shared) or at most (warp). None: to suit the training boxes."""
    crop: Crop = "stretch"
    """warp: stretch the box; or take the tightest square, with or without what lies around the box."""
    context: int = 16
    """warp: pixels of the network's input that show what lies around the box."""
    input_side: int | None = None
    """warp: the network's input size, with a new head. None: the size that it was trained at."""
    margin: float = 1.3
    """shared: grow each box by this factor before pooling."""
    grid: int = 3
    """A new head's pool5 is grid x grid average bins."""

    def __post_init__(self) -> None:
        self._require(16, MAX_WORKING_SIDE, "image_side", "input_side")
        self._require(0, math.inf, "context")
        self._require(1, 16, "margin", "grid")


@dataclass(frozen=True)
class HeadSettings(Settings):
    """fc6 and fc7."""

    width: int | None = 512
    """The width of two new layers. None: keep the network's pretrained ones."""
    dropout: float = 0.0
    """After each new layer."""

    def __post_init__(self) -> None:
        self._require(1, math.inf, "width")
        self._require(0, 0.99, "dropout")


@dataclass(frozen=True)
class SamplingSettings(Settings):
    """The regions that fine-tuning sees."""

    foreground_iou: float = 0.5
    """Regions that overlap an object this much are of its class; all others are background."""
    foreground_share: float = 0.25
    near_share: float = 0.5
    """The share of regions drawn from background that overlaps an object by 0.1 or more."""
    per_image: int | None = 64
    """Draw this many regions from each of a few images. None: uniformly from all images' regions."""
    jitter: int = 4
    """Randomly shifted copies of each object's box, to add to the proposals."""
    mirror: bool = True
    """Whether to learn from mirrored images too."""
    respect_handedness: bool = True
    """Whether to leave unmirrored those with a class that always faces one way, such as a letter or an arrow."""

    def __post_init__(self) -> None:
        self._require(0, 1, "foreground_iou", "foreground_share")
        self._require(0, 1 - self.foreground_share, "near_share")
        self._require(4, 1024, "per_image")
        self._require(0, math.inf, "jitter")


@dataclass(frozen=True)
class SgdSettings(Settings):
    """Stochastic gradient descent."""

    steps: int | None = None
    """0 skips the stage. None: to suit the amount of data."""
    batch: int = 256
    micro_batch: int = 256
    """Larger batches are computed in pieces of this size, and their gradients summed."""
    rate: float = 0.03
    schedule: Literal["cycle", "step"] = "cycle"
    """cycle: rise to the rate, then fall to 0. step: divide it by 10 every decay_every steps."""
    decay_every: int = 20_000
    momentum: float = 0.9
    l2: float = 1.5e-3
    """Adds l2 / 2 x the squared weights to the loss. Biases are not penalised."""
    l1: float = 0.0
    """Adds l1 x the absolute weights to the loss."""
    bias_rate: float = 1.0
    """The factor on biases' rate."""
    layer_rates: tuple[tuple[str, float], ...] = ()
    """Factors on layers' rates, as in: logits 10 conv1 0.1. A factor of 0 freezes the layer."""
    freeze: str | None = None
    """Freeze this layer and all before it."""
    checkpoint_every: int = 500

    def __post_init__(self) -> None:
        self._require(0, math.inf, "steps", "rate", "l2", "l1", "bias_rate")
        self._require(1, math.inf, "batch", "micro_batch", "decay_every", "checkpoint_every")
        self._require(0, 1, "momentum")


@dataclass(frozen=True)
class SvmSettings(Settings):
    """One linear SVM for each class."""

    enabled: bool = True
    """Without SVMs, the fine-tuned softmax gives the scores."""
    layer: str = "fc7"
    c: float | None = None
    """The weight of the hinge losses. None: to suit the amount of data."""
    positive_weight: float = 2.0
    negative_iou: float = 0.3
    """Negatives overlap every box of the class by less than this, or not at all."""
    max_negatives: int = 32_768
    """Mining keeps at most this many regions, the hardest, which bounds its memory."""

    def __post_init__(self) -> None:
        self._require(1e-12, math.inf, "c", "positive_weight")
        self._require(0, 1, "negative_iou")
        self._require(16, math.inf, "max_negatives")


@dataclass(frozen=True)
class RegressionSettings(Settings):
    """One ridge regression of boxes for each class."""

    enabled: bool = True
    layer: str = "pool5"
    ridge: float | None = None
    """Lambda. None: 300."""
    min_iou: float = 0.6
    """Learn from proposals that overlap an object by more than this."""
    max_pairs: int | None = 4096
    """Learn from at most this many proposals of a class, drawn at random."""

    def __post_init__(self) -> None:
        self._require(1e-6, math.inf, "ridge")
        self._require(0, 1, "min_iou")
        self._require(1, math.inf, "max_pairs")


@dataclass(frozen=True)
class DetectionSettings(Settings):
    """From regions' scores to detections."""

    per_class: int | None = None
    """Each class's best regions that go on to regression and NMS. None: to suit the training boxes."""
    nms_iou: float = 0.3
    voting_iou: float | None = 0.5
    """Move each kept box to the weighted mean of those that overlap it this much. None: leave it."""
    threshold: float | None = None
    """The least score shown by default. None: chosen by F0.5 on held-out training images."""

    def __post_init__(self) -> None:
        self._require(1, math.inf, "per_class")
        self._require(0, 1, "nms_iou", "voting_iou")


@dataclass(frozen=True)
class Recipe(Settings):
    network: str = "resnet18"
    """resnet18, vgg16, alexnet, alexnet-2012, alexnet-torchvision or alexnet-narrow."""
    weights: str | None = "imagenet"
    """The base weights: imagenet, a file, or None for random ones."""
    precision: Precision = "float32"
    """What the network computes in."""
    storage: Literal["float16", "float32"] = "float16"
    """What the trained layers are rounded to and saved in."""
    seed: int = 0
    proposals: ProposalSettings = ProposalSettings()
    regions: RegionSettings = RegionSettings()
    head: HeadSettings = HeadSettings()
    sampling: SamplingSettings = SamplingSettings()
    finetune: SgdSettings = SgdSettings()
    svm: SvmSettings = SvmSettings()
    regression: RegressionSettings = RegressionSettings()
    detection: DetectionSettings = DetectionSettings()

    def __post_init__(self) -> None:
        self._require(0, 2**31 - 1, "seed")


@dataclass(frozen=True)
class PretrainRecipe(Settings):
    """Classification training, by default as in Krizhevsky et al. (2012)."""

    network: str = "alexnet"
    """alexnet, alexnet-2012, alexnet-torchvision, alexnet-narrow or vgg16."""
    initialisation: Literal["2012", "he"] | None = None
    """None: 2012 for alexnet and alexnet-2012, whose input it was made for, and He's for the others."""
    initial_bias: float = 0.1
    """The 2012 scheme's bias in conv2, conv4, conv5, fc6 and fc7. The paper has 1, BVLC's replication 0.1."""
    image_side: int | None = None
    """Crops are taken from the central square, at this size. None: 256, or in proportion for a small network."""
    lighting: float = 0.1
    """The deviation of the PCA lighting noise."""
    mirror: bool = True
    precision: Precision = "float32"
    seed: int = 0
    sgd: SgdSettings = SgdSettings(
        batch=128, rate=0.01, schedule="step", decay_every=200_000, l2=5e-4, checkpoint_every=2000
    )

    def __post_init__(self) -> None:
        self._require(0, 2**31 - 1, "seed")
        self._require(16, MAX_WORKING_SIDE, "image_side")


QUICK = Recipe()

PAPER = Recipe(
    network="vgg16",
    storage="float32",
    proposals=ProposalSettings(preset="fast", side=WORKING_SIDE, min_side=20, k_scale=1),
    regions=RegionSettings(method="warp", image_side=1024),
    head=HeadSettings(width=None),
    sampling=SamplingSettings(near_share=0, per_image=None, jitter=0, respect_handedness=False),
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
    svm=SvmSettings(c=0.001, max_negatives=131_072),
    regression=RegressionSettings(ridge=1000, max_pairs=None),
    detection=DetectionSettings(per_class=100, voting_iou=None),
)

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

RECIPES = {"quick": QUICK, "paper": PAPER, "shapes": SHAPES}
