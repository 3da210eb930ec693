"""The detector: a model, its weights, and the decisions that turn its scores into detections."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rcnn_jax.boxes import as_boxes
from rcnn_jax.detections import Detections
from rcnn_jax.detector import saving
from rcnn_jax.detector.decisions import ScoredRegions, decide
from rcnn_jax.errors import InputError
from rcnn_jax.images import ImageLike, as_image
from rcnn_jax.model import Model, Prepared, Reader, assemble, fingerprint, prepared_for
from rcnn_jax.model.assembly import detection_architecture
from rcnn_jax.networks import Architecture, Network
from rcnn_jax.networks.layers import Weights
from rcnn_jax.networks.origin import Origin
from rcnn_jax.proposals import Proposals
from rcnn_jax.proposals.presets import spelt_out
from rcnn_jax.specification import Specification, specified
from rcnn_jax.storage import Arrays, digest, file_digest
from rcnn_jax.stream import fork_join

Threshold = float | Literal["default"] | None


@dataclass(frozen=True, eq=False)
class Detector:
    classes: tuple[str, ...]
    recipe: Specification
    base: Architecture
    """The network that training began from."""
    weights: Arrays
    """Of every layer, the SVMs and the regressors, by name. Edits take effect at the next call, and are saved."""
    origin: Origin = field(default_factory=Origin)
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The first 64 bits of each training image's SHA-256."""

    def __post_init__(self) -> None:
        # So that `replace(detector, recipe=detector.recipe.updated(...))` is a way to change a setting.
        search = asdict(spelt_out(self.recipe.proposals))
        object.__setattr__(self, "recipe", specified(Specification, self.recipe, proposals=search))

    def __repr__(self) -> str:
        return f"Detector({self.recipe.network}, {self.recipe.regions.method}: {', '.join(self.classes)})"

    def __call__(
        self, image: ImageLike, threshold: Threshold = "default", boxes: ArrayLike | None = None
    ) -> Detections:
        """The objects in an image, best first.

        `threshold=None` keeps every detection, as AP needs. `boxes` replaces Selective Search's proposals.
        """
        pixels = as_image(image)
        return self.detections(self.score(pixels, boxes), threshold).with_image(pixels)

    def apply(self, weights: Weights, pixels: ArrayLike, boxes: ArrayLike) -> tuple[Array, Array]:
        """Scores `(N, classes)` and deltas `(N, classes, 4)` of `(N, 4)` boxes in `(H, W, 3)` RGB, from 0 to 255.

        It is pure: `jax.jit`, `jax.vmap` and `jax.grad` take it.
        """
        image, regions = jnp.asarray(pixels, float), jnp.asarray(boxes, float)
        if image.shape[2:] != (3,) or regions.shape[1:] != (4,):
            raise InputError(f"pixels must be (H, W, 3) and boxes (N, 4); got {image.shape} and {regions.shape}")
        return self.model(weights, image, regions)

    def propose(self, image: ImageLike, threads: int | None = None) -> Proposals:
        """The boxes that this model scores, best first."""
        return self.model.proposer(as_image(image), threads)

    def score(self, image: ImageLike, boxes: ArrayLike | None = None, threads: int | None = None) -> ScoredRegions:
        """`apply` on the proposals, or on these boxes, in the fastest way."""
        return score(self.prepared(), as_image(image), None if boxes is None else as_boxes(boxes), threads)

    def detections(self, scored: ScoredRegions, threshold: Threshold = "default") -> Detections:
        return decide(scored, self.recipe.detection).detections(self.classes, self.least_score(threshold))

    def least_score(self, threshold: Threshold) -> float | None:
        if threshold == "default":
            return self.threshold
        if isinstance(threshold, str) or (threshold is not None and np.isnan(threshold)):
            raise InputError(f"threshold must be a number, or None to keep everything; got {threshold!r}")
        return threshold

    @property
    def threshold(self) -> float:
        """The least score shown by default."""
        return self.recipe.detection.threshold

    @cached_property
    def model(self) -> Model:
        return assemble(self.base, self.recipe, len(self.classes))

    @cached_property
    def network(self) -> Network:
        """The trunk with the detector's head. It shares `weights`."""
        architecture = detection_architecture(self.base, self.recipe.regions, self.recipe.head, len(self.classes))
        return Network(architecture, self.weights, self.recipe.precision, self.origin)

    def prepared(self) -> Prepared:
        """The model as inference runs it, with the weights as they are now."""
        return prepared_for(self, self.model, self.weights)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the detections, code included. The threshold only hides some."""
        model, detection = self.model, replace(self.recipe.detection, threshold=0)
        return digest(self.classes, fingerprint(model, self.weights), model.proposer, model.heads, detection, decide)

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


def score(prepared: Prepared, image: np.ndarray, boxes: np.ndarray | None, threads: int | None) -> ScoredRegions:
    """Every box's score and regression for every class. Without boxes, the proposer runs beside the image layers."""
    if boxes is None:
        stages = partial(prepared.maps, image), lambda: prepared.model.proposer(image, threads).boxes
        with fork_join(threads and min(threads, 2)) as fork:
            maps, proposals = fork(lambda stage: stage(), stages)
    else:
        maps, proposals = prepared.maps(image), boxes
    return score_regions(prepared, prepared.reader(maps, image.shape), image.shape, proposals)


def score_regions(prepared: Prepared, read: Reader, shape: tuple[int, ...], boxes: np.ndarray) -> ScoredRegions:
    """`score`, for an image whose shared work is done."""
    return ScoredRegions(shape, boxes, *prepared.outputs(read, boxes, prepared.model.heads))


def short_hashes(hashes: Iterable[str]) -> np.ndarray:
    return np.sort(np.array([int(sha256[:16], 16) for sha256 in hashes], np.uint64))
