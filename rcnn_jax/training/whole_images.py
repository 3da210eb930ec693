"""Training on whole images, so that gradients reach the image layers and the proposer (Fast R-CNN, section 2.3)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rcnn_jax.boxes import rescale
from rcnn_jax.datasets import Sample
from rcnn_jax.devices import round_up
from rcnn_jax.model.rpn import Predictions, ProposalNetwork
from rcnn_jax.networks import Layer, forward
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.layers import Weights
from rcnn_jax.regions.pooling import Frame, Pool
from rcnn_jax.specification import SamplingSpec
from rcnn_jax.training.batches import Batch, Examples, shuffled
from rcnn_jax.training.cell_loss import CellLoss
from rcnn_jax.training.corpus import CorpusView
from rcnn_jax.training.losses import RegionLoss, box_loss
from rcnn_jax.training.objects import Objects
from rcnn_jax.training.rpn_losses import LOSSES
from rcnn_jax.training.sampling import Candidates, Targets, draw_regions, quotas
from rcnn_jax.training.sgd import Problem
from rcnn_jax.training.stretching import Stretch
from rcnn_jax.training.views import View, as_objects, views_of

OWN_EACH = 3
"""With learned proposals, an image has this many of them for each region that is drawn around its objects."""
_CANDIDATES_EACH = 5


class Plan(NamedTuple):
    """What a block of examples holds."""

    images: int
    regions: int
    """Of each image."""
    depth: int
    """How many image layers the images have gone through."""


class Scene(NamedTuple):
    """One example. Its labels are `Objects`, and like its boxes they are in the canvas's pixels."""

    maps: Any
    """The output of the frozen layers; or the canvas, if there are none."""
    frame: Frame
    boxes: Any
    """The regions that were drawn on the host."""


@dataclass(frozen=True)
class ImageLoss:
    """Gives a batch's part of the mean loss and accuracy: that of its images' regions, cells and proposals."""

    image_layers: tuple[Layer, ...]
    """Those that the examples have yet to go through."""
    rpn: ProposalNetwork | None
    roi: Pool
    of_regions: RegionLoss
    of_cells: CellLoss | None

    def __call__(
        self, weights: Weights, frozen: Weights, problem: Problem, batch: Batch, key: Array
    ) -> tuple[Array, Array]:
        everything, scenes, keys = {**frozen, **weights}, batch.inputs, jax.random.split(key, 2 + len(batch.shares))
        maps = forward(for_training(self.image_layers), everything, scenes.maps.astype(problem.precision), keys[0])
        each = jax.vmap(partial(self._regions, everything))(scenes._replace(maps=maps), batch.labels, keys[2:])
        image_losses, pooled, targets, shares = each
        regions = Batch(pooled, targets, shares * batch.shares[:, None])
        flat = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), regions)
        loss, accuracy = self.of_regions(weights, frozen, problem, flat, keys[1])
        return loss + (batch.shares * image_losses).sum(), accuracy

    def _regions(
        self, weights: Weights, scene: Scene, objects: Objects, key: Array
    ) -> tuple[Array, Array, Targets, Array]:
        """For one image: its cells' and proposals' loss; and its pooled regions, their targets and their shares."""
        boxes, loss = scene.boxes, jnp.zeros(())
        if self.rpn:
            boxes, loss = self._propose(self.rpn, weights, scene, objects, key)
        if self.of_cells:
            loss += self.of_cells(weights, scene.maps, objects, scene.frame)
        targets = objects.targets(boxes)
        counts = (targets.overlaps >= self.of_regions.foreground_iou) | ~objects.in_crowd(boxes)
        return loss, self.roi(scene.maps, self.roi.windows_on_canvas(boxes, scene.frame)), targets, counts / len(boxes)

    def _propose(
        self, rpn: ProposalNetwork, weights: Weights, scene: Scene, objects: Objects, key: Array
    ) -> tuple[Array, Array]:
        """The scene's regions, followed by the network's own; and its loss."""
        (maps, frame, drawn), predictions = scene, rpn.predict(weights, scene.maps, scene.frame)
        loss = rpn.settings.weight * LOSSES[rpn.settings.form](predictions, objects, frame)
        boxes = jnp.vstack([drawn, _own_proposals(rpn, predictions, frame, OWN_EACH * len(drawn), key)])
        if not rpn.refiner:
            return boxes, loss
        shifts = rpn.refiner.shifts(weights, maps, boxes, frame)
        loss += rpn.settings.weight * box_loss(shifts, objects.targets(boxes)).mean() / 2
        # The drawn regions stay loose, or the head would see few boxes that nearly fit.
        return rpn.refiner.moved(boxes, lax.stop_gradient(shifts), frame).at[: len(drawn)].set(drawn), loss


def _own_proposals(rpn: ProposalNetwork, predictions: Predictions, frame: Frame, count: int, key: Array) -> Array:
    """Some of the network's proposals, drawn with a liking for the best. No gradient flows back through them."""
    ranked = rpn.ranked(lax.stop_gradient(predictions), frame, _CANDIDATES_EACH * count)
    liking = ranked.logits - 3 * ~ranked.survives
    _, drawn = lax.top_k(liking + jax.random.gumbel(key, liking.shape), min(count, len(liking)))
    return ranked.boxes[drawn]


def image_examples(view: CorpusView, roi: Pool, settings: SamplingSpec, plan: Plan, seed: int) -> Examples:
    """Blocks of images of one shape. Each follows from the seed alone, so a resumed run sees the same."""
    corpus, views = view.corpus, views_of(settings.mirror, settings.scales)
    shapes = tuple(roi.canvas.shape(sample.shape) for sample in corpus.dataset)
    slots = round_up(max(len(sample.boxes) + len(sample.crowds) for sample in corpus.dataset), 8)
    groups = lru_cache(2)(lambda epoch: groups_alike(shapes, plan.images, seed, epoch))

    def example(image: int, epoch: int, generator: np.random.Generator) -> tuple[Scene, Objects]:
        whole, seen = corpus.dataset[image], views[(epoch + image) % len(views)]
        sample = seen.labels(whole)
        if roi.canvas.shape(sample.shape) != shapes[image]:  # rounding has tipped it over
            seen = View(seen.mirrored)
            sample = seen.labels(whole)
        proposed = seen.labels(as_objects(corpus.proposals(image), whole))
        maps, frame = view.maps(image, seen, plan.depth), roi.frame(sample.shape)
        sample, proposed = _on_canvas(roi, sample), _on_canvas(roi, proposed)
        if settings.stretch > 1:
            stretch = Stretch.drawn(settings.stretch, sample.shape, shapes[image], generator)
            sample, proposed = stretch.labels(sample), stretch.labels(proposed)
            maps = stretch.maps(maps, shapes[image], frame.offset if plan.depth else 0)
            frame = frame.showing(sample.shape)
        proposals = Candidates.of(proposed.boxes, sample, settings)
        boxes = draw_regions(sample, proposals, settings, quotas(plan.regions, settings), generator)
        return Scene(maps, frame, boxes), Objects.of(sample, slots)

    def block(index: int) -> tuple[Scene, Objects]:
        generator, (epoch, place) = np.random.default_rng([seed, index, 1]), divmod(index, per_epoch)
        drawn = (example(image, epoch, generator) for image in groups(epoch)[place])
        return jax.tree.map(lambda *arrays: np.stack(arrays), *drawn)

    per_epoch = len(groups(0))
    return Examples(block, plan.images)


def groups_alike(shapes: Sequence[tuple[int, int]], size: int, seed: int, epoch: int) -> list[list[int]]:
    """An epoch's images in groups of one shape, in a random order. A shape's last group is filled from its first."""
    by_shape = defaultdict(list)
    for image in shuffled(len(shapes), seed, epoch).tolist():
        by_shape[shapes[image]].append(image)
    groups = np.vstack([np.resize(some, (math.ceil(len(some) / size), size)) for some in by_shape.values()])
    return groups[shuffled(len(groups), seed, epoch)].tolist()


def _on_canvas(roi: Pool, sample: Sample) -> Sample:
    shapes = sample.shape, roi.canvas.fitted(sample.shape)
    return replace(
        sample, shape=shapes[1], boxes=rescale(sample.boxes, *shapes), crowds=rescale(sample.crowds, *shapes)
    )
