"""Which images a split holds, and which split a command takes by default."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from rcnn_jax.datasets.catalogue import Catalogue, without_labels
from rcnn_jax.datasets.dataset import Note
from rcnn_jax.datasets.id_lists import find_lists, listed
from rcnn_jax.datasets.records import Annotations, Source
from rcnn_jax.datasets.words import SPLITS, folded, split_named, subject, words
from rcnn_jax.errors import InputError

_TRAINING, _HELD_OUT = ("train", "trainval"), ("val", "test")


class Splits:
    """The splits of one format's labels."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.tree, self.sources = catalogue, catalogue.tree, catalogue.sources
        self._split_of = cache(self._find_split_of)

    def named(self, name: str) -> Annotations:
        """The split of this name, or the images that this file lists."""
        if Path(name).is_file():
            return self._listed(self.sources, [Path(name)])
        if found := self._members(name):
            return found
        folders = [images for folder, images in self.tree.images.items() if self._is_in(folder, name)]
        if folders and folded(name) in SPLITS:
            return Annotations([without_labels(image) for images in folders for image in images])
        raise InputError(
            f"{self.tree.given}: no split or file named {name!r} has images; its splits: {self._choices()}"
        )

    def default(self, prefer: Sequence[str]) -> tuple[str | None, Annotations]:
        """The first preferred split, or else all but its opposite. Training leaves out whatever is held out."""
        trains = "train" in prefer[:1]
        for name in [*prefer, "trainval"] if trains else prefer:
            if found := self._members(name, or_trainval=trains):
                return name, self._for_training(found) if trains else found
        everything = self.catalogue.read(self.sources)
        opposite = _HELD_OUT if trains else _TRAINING if set(prefer) & set(_HELD_OUT) else ()
        rest = self._without(everything, opposite, strict=True)
        if len(rest.records) < len(everything.records) and _has_labels(rest):
            return f"all but {' and '.join(filter(self._members, opposite))}", rest
        if trains and _has_labels(everything) and not _has_labels(rest) and not self._split_of(self.tree.given):
            raise InputError(f"{self.tree.given}: has no training split; name one with --split: {self._choices()}")
        return None, everything

    def _for_training(self, annotations: Annotations) -> Annotations:
        """Some data sets give one folder as both train and val. Such a val is not held out, and takes nothing away."""
        for split in reversed(_HELD_OUT):
            rest = self._without(annotations, [split])
            if _has_labels(annotations) and not _has_labels(rest):
                note = Note(f"training splits that are also the {split} split", self.tree.given)
                rest = replace(annotations, notes=[*annotations.notes, note])
            annotations = rest
        return annotations

    def _members(self, name: str, or_trainval: bool = False) -> Annotations | None:
        """A split is named by the format, by a list of ids, by the labels' path, or else by the images' path."""
        if declared := tuple(one for one in self.sources if one.split and _answers_to(one.split, name)):
            return self.catalogue.read(declared)
        named = tuple(one for one in self.sources if not one.split and self._is_in(one.path, name))
        if lists := find_lists(self.tree, name):
            if or_trainval:  # of two devkits, one may have no `train`
                folders = {path.parent for path in lists}
                lists = sorted(lists + [one for one in find_lists(self.tree, "trainval") if one.parent not in folders])
            return self._listed(named or self.sources, lists)
        unnamed = tuple(one for one in self.sources if not one.split and not self._split_of(one.path))
        if named:
            found = self.catalogue.read(named)
            passed = [Note("label folders in no split, left out", one.path) for one in unnamed if one.files]
            return replace(found, notes=found.notes + passed) if folded(name) in SPLITS else found
        folders = {folder for folder in self.tree.images if self._is_in(folder, name)}
        whole = self.catalogue.read(unnamed if folders else ())
        records = [record for record in whole.records if record.image and record.image.parent in folders]
        return replace(whole, records=records) if records else None

    def _listed(self, sources: tuple[Source, ...], lists: list[Path]) -> Annotations:
        whole = self.catalogue.read(sources)
        return replace(whole, records=listed(self.tree, whole.records, lists))

    def _without(self, annotations: Annotations, splits: Sequence[str], strict: bool = False) -> Annotations:
        """The annotations less these splits' images. Unless `strict`, a split that cannot be read is passed over."""
        taken: dict[Path | None, str] = {}
        for split in splits:
            try:
                taken |= {record.image: split for record in (self._members(split) or Annotations()).records}
            except InputError:
                if strict:
                    raise
        taken.pop(None, None)
        left_out = (record.image for record in annotations.records if record.image)
        notes = [Note(f"images left out for being in {taken[image]}", image) for image in left_out if image in taken]
        kept = [record for record in annotations.records if record.image not in taken]
        return replace(annotations, records=kept, notes=annotations.notes + notes)

    def _is_in(self, path: Path, name: str) -> bool:
        """`annotations/instances_val2017.json` is in `val` and `val2017`."""
        if folded(name) in SPLITS:
            return self._split_of(path) == SPLITS[folded(name)]
        return any(_answers_to(Path(part).stem, name) or part == name for part in self.tree.parts(path))

    def _find_split_of(self, path: Path) -> str | None:
        """The split that the nearest folder names, unless it is a class's folder, as `train` is beside `bus`."""
        parts = self.tree.parts(path)
        for depth in reversed(range(len(parts))):
            if (split := split_named([parts[depth]])) and not self._is_class_folder(parts[:depth], parts[depth]):
                return split
        return None

    def _is_class_folder(self, above: tuple[str, ...], name: str) -> bool:
        """It lies beside a folder that is no split, and most of its images show what it is named after."""
        place = subject(above)
        return place in self._mixed_places and _noun(name) in self._classes and self._votes[subject([*above, name])] > 0

    @cached_property
    def _classes(self) -> set[str]:
        return set(map(_noun, set(self.catalogue.class_names)))

    @cached_property
    def _mixed_places(self) -> set[tuple[str, ...]]:
        """The places that hold a folder of images whose name says no split and no role."""
        return {
            subject(parts[:depth])
            for parts in map(self.tree.parts, self.tree.images)
            for depth, name in enumerate(parts)
            if subject([name]) and not split_named([name])
        }

    @cached_property
    def _votes(self) -> Counter[tuple[str, ...]]:
        """For each folder, how many more of its images have boxes of the class of its name than only others."""
        votes: Counter[tuple[str, ...]] = Counter()
        for record in self.catalogue.read(self.sources).records:
            with suppress(InputError):
                if record.image and record.labels and (shown := {_noun(one.name) for one in record.labels().objects}):
                    about = subject(self.tree.parts(record.image.parent))
                    votes.update({about[: n + 1]: 1 if _noun(name) in shown else -1 for n, name in enumerate(about)})
        return votes

    def _choices(self) -> str:
        paths = [*(source.path for source in self.sources), *self.tree.images]
        names = {source.split for source in self.sources if source.split} or set(
            filter(None, map(self._split_of, paths))
        )
        return (
            ", ".join(sorted(names | {name for name in _TRAINING + _HELD_OUT if find_lists(self.tree, name)})) or "none"
        )


def _answers_to(own: str, name: str) -> bool:
    """Whether a split called `own` is meant by `name`: `Validation` is by `val`, `instances_val2017` by `val2017`."""
    if folded(name) in SPLITS:
        return split_named([own]) == SPLITS[folded(name)]
    return f" {' '.join(words(name))} " in f" {' '.join(words(own))} "


def _noun(name: str) -> str:
    """The same for the class `test tube` and the folder `test_tubes`."""
    return " ".join(words(name)).removesuffix("s")


def _has_labels(annotations: Annotations) -> bool:
    return any(record.labels and record.image for record in annotations.records)
