"""95% intervals by the bootstrap: draw as many images again, with replacement, and see how far a figure moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rcnn_jax.datasets import Dataset
from rcnn_kernels.scoring import total_weights

DRAWS = 1000


def image_weights(dataset: Dataset) -> np.ndarray:
    """uint8 `(images, DRAWS)`: how often each draw holds each image.

    They go by the images' ids, so every model on the same images meets the same draws, in whatever order they come.
    """
    by_id = sorted(range(len(dataset)), key=lambda index: str(dataset[index].id))
    return _draws(len(dataset))[np.argsort(by_id)]


@lru_cache(maxsize=1)
def _draws(images: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    drawn = (generator.integers(images, size=images) for _ in range(DRAWS))
    return np.column_stack([np.bincount(some, minlength=images).astype(np.uint8) for some in drawn])


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure measured on a sample of images, by one training run or by several that differ in their seed."""

    runs: np.ndarray
    """Each run's figure."""
    errors: np.ndarray
    """How far each draw of the images moves the runs' mean; NaN if the draw tells nothing."""
    images: int
    """How many of the images hold objects."""

    @staticmethod
    def over_classes(
        figures: np.ndarray, redrawn: np.ndarray, objects: Sequence[np.ndarray], weights: np.ndarray
    ) -> "Estimate":
        """The mean of the classes' `figures`, from each one's value in every draw and the image of each of its objects.

        It is the classes' errors that are averaged, so a draw that lacks a hard class does not look the better for
        it. Draws from k images vary too little, by (k - 1) / k, which is undone; from one they tell nothing.
        """
        held = np.array([len(np.unique(images)) for images in objects])[:, None]
        telling = np.array([total_weights(images, weights) > 0 for images in objects]) & (held > 1)
        errors = (redrawn - figures[:, None]) * np.sqrt(held / np.maximum(held - 1, 1))
        with np.errstate(invalid="ignore"):
            mean_errors = errors.sum(axis=0, where=telling) / telling.sum(axis=0)
        return Estimate(figures.mean(keepdims=True), mean_errors, len(np.unique(np.concatenate(objects))))

    @staticmethod
    def over_runs(estimates: Sequence["Estimate"]) -> "Estimate":
        """The mean of several training runs on the same images."""
        runs, errors = np.concatenate([one.runs for one in estimates]), [one.errors for one in estimates]
        return Estimate(runs, np.mean(errors, axis=0), estimates[0].images)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference, run by run and draw by draw, so that what makes both sides err cancels."""
        return Estimate(self.runs - other.runs, self.errors - other.errors, self.images)

    @property
    def value(self) -> float:
        return float(self.runs.mean())

    @property
    def spread(self) -> float | None:
        """The standard deviation of the runs, if there are several."""
        return float(self.runs.std(ddof=1)) if len(self.runs) > 1 else None

    @property
    def margin(self) -> float:
        """Half the interval's width: Student's t times the standard error, of the images and the runs together."""
        if np.isnan(self.errors).all():
            return np.inf
        of_images = _student(self.images) * np.sqrt(np.nanmean(self.errors**2))
        of_runs = _student(len(self.runs)) * self.spread / np.sqrt(len(self.runs)) if self.spread else 0
        return float(np.hypot(of_images, of_runs))

    def score_interval(self) -> tuple[float, float]:
        """The interval of a figure in 0..1. It is even in log-odds, so it leans away from the nearer end."""
        value = self.value
        if value in (0, 1):
            # No draw moves such a score. Yet this share of all images could differ, and none of them be among ours.
            unseen = 1 - 0.025 ** (1 / self.images)
            return max(value - unseen, 0.0), min(value + unseen, 1.0)
        shrink = float(np.exp(-self.margin / (value * (1 - value))))  # what the odds are multiplied or divided by
        low, high = value * shrink / (value * shrink + 1 - value), value / (value + (1 - value) * shrink)
        return min(low, value), max(high, value)

    def difference_interval(self) -> tuple[float, float]:
        """The interval of a difference between two figures in 0..1."""
        return max(self.value - self.margin, -1.0), min(self.value + self.margin, 1.0)

    @property
    def verdict(self) -> str:
        """Of a difference: "better" or "worse", or "noise" if its interval holds 0."""
        low, high = self.difference_interval()
        return "better" if low > 0 else "worse" if high < 0 else "noise"


def _student(samples: int) -> float:
    """How many standard errors a 95% interval reaches to each side: 1.96, or more from few samples."""
    from scipy.special import stdtrit  # slow to import, and training needs none of it

    return stdtrit(samples - 1, 0.975)
