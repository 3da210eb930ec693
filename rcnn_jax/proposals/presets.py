"""Selective Search's strategies, and the presets that combine them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from rcnn_jax.errors import InputError
from rcnn_jax.recipe import WORKING_SIDE, ProposalSettings
from rcnn_jax.specification import ProposalSpec
from rcnn_kernels.colour import SPACES, ColourSpace
from rcnn_kernels.grouping import Term

TERMS = "CTSF"


@dataclass(frozen=True)
class Strategy:
    """One way to grow a hierarchy of regions."""

    space: str | ColourSpace = "HSV"
    """RGB, I, Lab, rgI, HSV, rgb, C or H; or a function from an image to `(3, H, W)` planes in 0..255."""
    k: int = 100
    """The segmentation's scale, and the least size of a segment."""
    terms: str = TERMS
    """The similarity terms switched on: Colour, Texture, Size, Fill."""
    extra_term: Term | None = None
    """A further term, compiled by `similarity_term`."""

    def __post_init__(self) -> None:
        if isinstance(self.space, str) and self.space not in SPACES:
            raise InputError(f"unknown colour space {self.space!r}; choose from {', '.join(SPACES)}")
        if set(self.terms) - set(TERMS) or not (self.terms or self.extra_term):
            raise InputError(f"terms must be one or more of the letters {TERMS}; got {self.terms!r}")
        if not self.k >= 1:
            raise InputError(f"k must be at least 1; got {self.k}")

    def __str__(self) -> str:
        space = self.space if isinstance(self.space, str) else getattr(self.space, "__name__", "custom")
        return f"{space} k={self.k} {self.terms}{'+' if self.extra_term else ''}"

    @property
    def switches(self) -> tuple[bool, ...]:
        return tuple(term in self.terms for term in TERMS)


@dataclass(frozen=True)
class Preset:
    """Strategies, and the filters on the boxes that they give."""

    strategies: tuple[Strategy, ...]
    min_side: float = 20
    """Narrower boxes are dropped; in pixels at the working size."""
    duplicate_iou: float = 1
    """A box is dropped if a better-ranked one overlaps it by more. At 1, only equal boxes are."""


def combinations(spaces: Sequence[str], ks: Sequence[int], terms: Sequence[str]) -> tuple[Strategy, ...]:
    return tuple(Strategy(*choice) for choice in product(spaces, ks, terms))


PRESETS = {
    "single": Preset((Strategy(),)),
    "fast": Preset(combinations(["HSV", "Lab"], [50, 100], ["CTSF", "TSF"])),
    "quality": Preset(combinations(["HSV", "Lab", "rgI", "H", "I"], [50, 100, 150, 300], ["CTSF", "TSF", "F", "S"])),
    # More ways to merge, from coarser segments; near-duplicates make room for them in the first 2,000.
    "best": Preset(combinations(["HSV", "Lab", "rgI"], [100, 200], ["CTSF", "TSF", "F", "S"]), 12, duplicate_iou=0.9),
}

PresetLike = str | Preset | Sequence[Strategy]


def spelt_out(request: ProposalSettings) -> ProposalSpec:
    """The search that is asked for, with its strategies in place of a name, and the preset's values where open."""
    asked = request.preset or "best"
    preset = PRESETS[asked] if isinstance(asked, str) else Preset(tuple(map(_strategy, asked)))
    return ProposalSpec(
        preset=tuple(f"{one.space} {one.k} {one.terms}" for one in preset.strategies),
        top=request.top,
        side=request.side or WORKING_SIDE,
        min_side=request.min_side or preset.min_side,
        k_scale=request.k_scale or 1,
        duplicate_iou=preset.duplicate_iou if request.duplicate_iou is None else request.duplicate_iou,
        function=request.function,
    )


def preset_of(search: ProposalSpec) -> Preset:
    return Preset(tuple(_strategy(one, search.k_scale) for one in search.preset), search.min_side, search.duplicate_iou)


def _strategy(text: str, k_scale: float = 1) -> Strategy:
    space, k, terms = text.split()
    return Strategy(space, max(round(int(k) * k_scale), 1), terms)


def as_preset(preset: PresetLike) -> Preset:
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
        return PRESETS[preset]
    preset = preset if isinstance(preset, Preset) else Preset(tuple(preset))
    if not preset.strategies:
        raise InputError("a preset needs at least one strategy")
    return preset
