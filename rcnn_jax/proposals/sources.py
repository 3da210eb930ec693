"""Where an image file's proposals come from: Selective Search through the cache, or another method's file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from rcnn_jax.boxes import as_boxes
from rcnn_jax.datasets import ImageFile
from rcnn_jax.errors import InputError
from rcnn_jax.proposals.presets import preset_of
from rcnn_jax.proposals.search import propose
from rcnn_jax.recipe import ProposalSettings
from rcnn_jax.storage import Arrays, digest

GivenProposals = Mapping[str, np.ndarray]
"""Boxes, best first, by `str(image id)`."""


def search(image: np.ndarray, settings: ProposalSettings, seed: int, threads: int | None = 1) -> np.ndarray:
    """Selective Search as a recipe sets it."""
    return propose(image, preset_of(settings), settings.top, seed, threads, settings.working_side).boxes


def given_boxes(given: GivenProposals, file: ImageFile, top: int | None = None) -> np.ndarray:
    if str(file.id) not in given:
        raise InputError(f"the proposals have no entry for the image {file.id} ({file.path})")
    try:
        return as_boxes(given[str(file.id)])[:top]
    except ValueError as error:
        raise InputError(f"the proposals of the image {file.id}: {error}") from error


@dataclass(frozen=True)
class SearchJob:
    """Selective Search for the cache. It keeps every box, so that one search serves any `top`."""

    settings: ProposalSettings
    seed: int
    stage: ClassVar[str] = "proposals"

    @property
    def bytes_each(self) -> int:
        return sum(500_000 // strategy.k for strategy in preset_of(self.settings).strategies)

    def key(self, image_hash: str, boxes: np.ndarray | None = None) -> str:
        return digest(image_hash, self._preset_digest, self.settings.working_side, self.seed)

    @cached_property
    def _preset_digest(self) -> str:
        return digest(preset_of(self.settings))

    def compute(self, image: np.ndarray, boxes: np.ndarray | None = None, threads: int | None = 1) -> Arrays:
        return {"boxes": search(image, replace(self.settings, top=None), self.seed, threads)}
