"""The detector: proposals, features, scores, regression, NMS."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rcnn_jax.boxes import as_boxes
from rcnn_jax.datasets import ImageFile
from rcnn_jax.detections import Detections
from rcnn_jax.detector import saving
from rcnn_jax.detector.decisions import ScoredRegions, decide
from rcnn_jax.devices import replicate
from rcnn_jax.heads import Linear
from rcnn_jax.images import as_image
from rcnn_jax.networks import Architecture, Network
from rcnn_jax.networks.layers import affine
from rcnn_jax.proposals.sources import GivenProposals, given_boxes, search
from rcnn_jax.recipe import Recipe
from rcnn_jax.regions import Extractor, Reader, make_extractor
from rcnn_jax.storage import digest, file_digest
from rcnn_jax.stream import parallel_map

Threshold = float | Literal["default"] | None


@dataclass(frozen=True, eq=False)
class Detector:
    classes: tuple[str, ...]
    recipe: Recipe
    network: Network
    svms: Linear | None
    """None if the softmax gives the scores."""
    regressors: Linear | None
    """Four outputs a class."""
    published: frozenset[str] = frozenset()
    """The network's weights that are still the published ones, and so are not saved."""
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The first 64 bits of each training image's SHA-256."""

    def __repr__(self) -> str:
        return f"Detector({self.recipe.network}, {self.recipe.regions.method}: {', '.join(self.classes)})"

    def __call__(
        self, image: ArrayLike, threshold: Threshold = "default", boxes: ArrayLike | None = None
    ) -> Detections:
        """The objects in an image, best first.

        `threshold=None` keeps every detection, as AP needs. `boxes` replaces Selective Search's proposals.
        """
        return self.detections(self.score(image, boxes), threshold)

    def score(self, image: ArrayLike, boxes: ArrayLike | None = None, threads: int | None = None) -> ScoredRegions:
        """Every proposal's score and regression, for every class."""
        pixels = as_image(image)
        if boxes is not None:
            return self.score_regions(self.extractor.reader(pixels), pixels.shape, as_boxes(boxes))
        # The trunk runs while the search does, on whatever the search leaves idle.
        stages: tuple[Callable[[], Any], ...] = (
            partial(self.extractor.reader, pixels),
            partial(search, pixels, self.recipe.proposals, self.recipe.seed, threads),
        )
        read, proposals = parallel_map(lambda stage: stage(), stages, threads and min(threads, 2))
        return self.score_regions(read, pixels.shape, proposals)

    def score_regions(self, read: Reader, shape: tuple[int, ...], boxes: np.ndarray) -> ScoredRegions:
        """`score`, for an image whose shared work is done."""
        scoring = self.recipe.svm.layer if self.svms else "logits"
        layers = [scoring, self.recipe.regression.layer if self.regressors else scoring]
        return ScoredRegions(shape, boxes, *self.extractor.map(score_and_regress, self._heads, layers, read, boxes))

    def boxes_for(self, file: ImageFile, given: GivenProposals | None) -> np.ndarray | None:
        """As many of another method's proposals as the recipe takes; None, for Selective Search, if none are given."""
        return None if given is None else given_boxes(given, file, self.recipe.proposals.top)

    def detections(self, scored: ScoredRegions, threshold: Threshold = "default") -> Detections:
        least = self.threshold if threshold == "default" else threshold
        return decide(scored, self.recipe.detection).detections(self.classes, least)

    @property
    def threshold(self) -> float:
        """The least score shown by default: the recipe's, or else the classifier's own boundary."""
        chosen = self.recipe.detection.threshold
        return chosen if chosen is not None else 0.0 if self.svms else 0.5

    @cached_property
    def extractor(self) -> Extractor:
        return make_extractor(self.network, self.recipe.regions)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that changes the detections."""
        return digest(self.classes, self.recipe, self.network.fingerprint, self.svms, self.regressors)

    def count_trained_on(self, paths: Iterable[Path]) -> int:
        """How many of these image files were among the training images."""
        return int(np.isin(short_hashes(map(file_digest, paths)), self.trained_on).sum())

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model. If the folder holds one already, it holds the old or the new at every moment."""
        saving.save(folder, saving.Parts(*(getattr(self, name) for name in saving.Parts._fields)))

    @staticmethod
    def load(
        model: str | PathLike[str] = "voc",
        weights: str | PathLike[str] | None = None,
        architecture: Architecture | None = None,
    ) -> "Detector":
        """The built-in `voc`, or a saved model's folder.

        `weights` is a local copy of the published base weights, for use offline. A model trained on an
        architecture of your own needs it again here, as loading runs no code from the model.
        """
        return Detector(*saving.load(model, weights, architecture))

    @cached_property
    def _heads(self) -> tuple[Linear | None, Linear | None]:
        return replicate((self.svms, self.regressors))


def short_hashes(hashes: Iterable[str]) -> np.ndarray:
    return np.sort(np.array([int(sha256[:16], 16) for sha256 in hashes], np.uint64))


def score_and_regress(
    heads: tuple[Linear | None, Linear | None], to_score: Array, to_regress: Array
) -> tuple[Array, Array]:
    svms, regressors = heads
    scores = affine(to_score, *svms) if svms else jax.nn.softmax(to_score)[:, 1:]
    deltas = affine(to_regress, *regressors) if regressors else jnp.zeros((len(scores), 4 * scores.shape[1]))
    return scores, deltas.reshape(*scores.shape, 4)
