"""A specification: a recipe with a value for everything. Stages take their own part of one, and models save it whole.

Each class here narrows the settings that a recipe may leave open.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, TypeVar

from rcnn_jax import recipe
from rcnn_jax.errors import InputError
from rcnn_jax.own_code import OwnCode
from rcnn_jax.settings import Count, Factor, Finite, PositiveCount, PositiveFactor, Settings, Share

Group = TypeVar("Group", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class ProposalSpec(recipe.ProposalSettings):
    preset: recipe.Strategies
    side: recipe.SearchSide
    min_side: recipe.BoxSide
    k_scale: recipe.KScale
    duplicate_iou: Share


@dataclass(frozen=True, kw_only=True)
class RpnSpec(recipe.RpnSettings):
    sizes: recipe.Sizes
    ratios: recipe.Sizes
    top: PositiveCount


@dataclass(frozen=True, kw_only=True)
class NeckSpec(recipe.NeckSettings):
    layers: tuple[str, ...]
    channels: Count
    zoom: PositiveCount
    cell_weight: Factor


@dataclass(frozen=True, kw_only=True)
class RegionSpec(recipe.RegionSettings):
    image_side: recipe.ImageSide
    pieces: PositiveCount
    input_side: recipe.ImageSide


@dataclass(frozen=True, kw_only=True)
class SamplingSpec(recipe.SamplingSettings):
    scales: recipe.Scales
    stretch: PositiveFactor


@dataclass(frozen=True, kw_only=True)
class SgdSpec(recipe.SgdSettings):
    steps: Count
    optimiser: recipe.Optimiser | OwnCode


@dataclass(frozen=True, kw_only=True)
class SvmSpec(recipe.SvmSettings):
    c: PositiveFactor


@dataclass(frozen=True, kw_only=True)
class DetectionSpec(recipe.DetectionSettings):
    per_class: PositiveCount
    threshold: Finite


@dataclass(frozen=True, kw_only=True)
class TileSpec(recipe.TileSettings):
    side: PositiveCount
    slack: PositiveFactor
    overlap: Share
    least_detail: Share


@dataclass(frozen=True, kw_only=True)
class Specification(recipe.Recipe):
    trunk: Literal["frozen", "tuned"]
    trunk_rate: Factor
    proposals: ProposalSpec
    rpn: RpnSpec
    neck: NeckSpec
    regions: RegionSpec
    sampling: SamplingSpec
    finetune: SgdSpec
    svm: SvmSpec
    detection: DetectionSpec
    tiles: TileSpec

    def __post_init__(self) -> None:
        super().__post_init__()
        code = self.detection_code
        if twice := [one.name for one in code if any(other.name == one.name and other != one for other in code)]:
            raise InputError(f"two of your functions would both be saved as {twice[0]}; define each by its own name")

    @property
    def detection_code(self) -> list[OwnCode]:
        """The user's functions that detection runs. A loss, a sampler or an optimiser is needed only to train."""
        return list(filter(None, (self.proposals.function, *self.proposals.strategy_code, self.detection.nms)))

    @property
    def mixes_softmax(self) -> bool:
        """Whether a share of the SVMs' scores is the softmax's, which needs both to have learned from fc7."""
        return bool(self.svm.enabled and self.svm.softmax_share and self.svm.layer == "fc7" and self.finetune.steps)

    def updated(self, changes: Mapping[str, Any]) -> recipe.Recipe:  # type: ignore[override]
        """A recipe that asks for the same, with changes. They may leave settings open again."""
        return from_json(recipe.Recipe, asdict(self)).updated(changes)


def specified(kind: type[Group], request: Settings, **values: Any) -> Group:
    """A request as the specification of this kind. `values` must fill whatever it leaves open."""
    return from_json(kind, asdict(request) | values)


def from_json(kind: type[Group], document: Any) -> Group:
    """Settings from a mapping that names every one of them. Nothing is filled from this release's defaults."""
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
    if not isinstance(document, Mapping):
        raise InputError(f"{kind.section.rstrip('.') or 'the recipe'} must be a group of settings; got {document!r}")
    for name in sorted(types.keys() ^ document.keys()):
        problem = "the setting {} is missing" if name in types else "no setting named {}"
        raise InputError(problem.format(kind.section + name))
    groups = [name for name, one in types.items() if isinstance(one, type) and issubclass(one, Settings)]
    return kind(**{**document, **{name: from_json(types[name], document[name]) for name in groups}})
