"""The paper's batches, drawn uniformly from all images' regions, at a rate that keeps an accelerator busy.

A batch of 128 touches over a hundred images. So each image is decoded, and its regions labelled, once, into scratch
files that are mapped into memory. A batch is then a look-up and one kernel, and reads only the pixels that it shows.
"""

from contextlib import ExitStack
from tempfile import TemporaryFile

import numpy as np

from rcnn_jax.errors import InputError
from rcnn_jax.recipe import SamplingSettings
from rcnn_jax.regions import Warp
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.corpus import CorpusView
from rcnn_jax.training.sampling import RegionSampler, Sampler, Targets, quotas, targets_of
from rcnn_jax.training.views import View
from rcnn_kernels.warping import warp_windows

_BLOCK = 128
_REGION = np.dtype([("image", "i4"), ("window", "f4", (2, 4)), ("label", "i4"), ("overlap", "f4"), ("deltas", "f4", 4)])


def region_examples(view: CorpusView, settings: SamplingSettings, seed: int) -> Examples:
    """Regions for fine-tuning. Warped ones come from a table, unless they are drawn by image or jittered anew."""
    roi = view.prepared.model.roi
    if type(roi) is Warp and settings.per_image is None and not settings.jitter:
        return Examples(RegionTable(view, roi, settings, seed).block, _BLOCK)
    return RegionSampler(view, settings, seed).examples


class RegionTable(Sampler):
    """Every image's pixels, and for each kind of region that batches hold, every region's window and targets."""

    def __init__(self, view: CorpusView, warp: Warp, settings: SamplingSettings, seed: int) -> None:
        super().__init__(view, settings, seed)
        self.warp, self.quotas = warp, {kind: count for kind, count in enumerate(quotas(_BLOCK, settings)) if count}
        shapes = np.array([warp.canvas.shape(sample.shape) for sample in self.corpus.dataset], np.int64)
        sizes = 3 * shapes.prod(axis=1)
        self.places = np.column_stack([sizes.cumsum() - sizes, shapes])
        self.corpus.cache.require_space(int(sizes.sum()))
        self.pixels, *regions = self._mapped()
        self.regions = [some.view(_REGION) for some in regions]
        # Spread each kind evenly, so that a batch smaller than a block has its share too.
        self.order = np.argsort(np.concatenate([(np.arange(count) + 0.5) / count for count in self.quotas.values()]))

    def block(self, index: int) -> tuple[np.ndarray, Targets]:
        regions, mirrored = self.drawn(index)
        crops = np.empty((_BLOCK, self.warp.side, self.warp.side, 3), np.float32)
        mean, deviation = np.array([self.warp.normalise.mean, self.warp.normalise.deviation], np.float32)
        images, windows, labels, overlaps, deltas = (regions[name].copy() for name in _REGION.names or ())
        warp_windows(self.pixels, self.places[images], windows, mirrored, mean, deviation, crops)
        deltas[mirrored, 0] *= -1
        return crops, Targets(labels, overlaps, deltas)

    def drawn(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A block's regions, and whether each is mirrored. All regions of a kind are equally likely."""
        generator, kinds = np.random.default_rng([self.seed, index, 1]), []
        for regions, count in zip(self.regions, self.quotas.values(), strict=True):
            kinds.append(regions[generator.choice(len(regions), count, replace=len(regions) < count)])
        return np.concatenate(kinds)[self.order], (generator.random(_BLOCK) < 0.5) & self.settings.mirror

    def _mapped(self) -> list[np.ndarray]:
        """The bytes of all images' parts. The system deletes their files once nothing maps them, even after a kill."""
        with ExitStack() as stack:
            folder = self.corpus.cache.folder
            files = [stack.enter_context(TemporaryFile(dir=folder)) for _ in range(1 + len(self.quotas))]
            for parts in self.corpus.map(self._parts, range(len(self.corpus)), "decoding"):
                for file, part in zip(files, parts, strict=True):
                    file.write(part.tobytes())
            if not all(file.tell() for file in files):
                raise InputError("the training images have no background regions to learn from; use more proposals")
            return [np.asarray(np.memmap(file, np.uint8, "r")) for file in files]

    def _parts(self, image: int) -> list[np.ndarray]:
        """One image's pixels, and its regions of each kind."""
        sample, (boxes, kinds) = self.corpus.dataset[image], self.candidates(image, np.random.default_rng(self.seed))
        regions = np.empty(len(boxes), _REGION)
        regions["image"], regions["window"] = image, self.warp.windows(boxes, sample.shape)
        regions["label"], regions["overlap"], regions["deltas"] = targets_of(boxes, sample)
        pixels = self.view.maps(image, View(), depth=0)
        if pixels.shape[:2] != tuple(self.places[image, 1:]):
            raise InputError(f"{sample.path}: its size has changed since the data set was read")
        return [pixels, *(regions[kinds[kind]] for kind in self.quotas)]
