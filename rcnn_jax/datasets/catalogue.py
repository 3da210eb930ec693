"""One format's labels in a folder, paired with their images."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from rcnn_jax.datasets.folders import Tree
from rcnn_jax.datasets.formats import Found
from rcnn_jax.datasets.pairing import Pairing
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source
from rcnn_jax.datasets.words import split_named
from rcnn_jax.errors import InputError


class Catalogue:
    """Reads any choice of sources, each choice once."""

    def __init__(self, tree: Tree, found: Found) -> None:
        self.tree, self.format, self.sources = tree, found.format, tuple(found.sources)
        # Labels that the user passed over claim their images only if they are another split's.
        self.other_splits = [one for one in found.others if one.split or split_named(tree.parts(one.path))]
        self.read = cache(self._read)

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.tree, self.tree.images, self.format.choose)

    @cached_property
    def class_names(self) -> list[str]:
        """The declared classes; or else the name of every object, in all splits, so that they agree on a spelling."""
        parts = list(_readable(self.sources))
        names = [name for part in parts for name in part.classes]
        for record in () if names else (record for part in parts for record in part.records):
            with suppress(InputError):
                names += [found.name for found in record.labels().objects] if record.labels else []
        return names

    def _read(self, sources: tuple[Source, ...]) -> Annotations:
        """One record for each image, and one without an image for each label whose image is missing."""
        merged = Annotations()
        for part in (source.annotations for source in sources):
            merged.records += part.records
            merged.classes += part.classes
            merged.category_ids |= part.category_ids
            merged.groups |= part.groups
            merged.notes += part.notes
        merged.notes = list(dict.fromkeys(merged.notes))
        merged.records = _one_for_each_image(self.pairing.pair(merged.records, partial(self._rivals, sources)))
        if any(source.files for source in sources):
            merged.records = self._with_neighbours(merged.records, sources)
        return merged

    def _rivals(self, sources: Sequence[Source]) -> list[Record]:
        chosen = set(sources)
        rest = [source for source in (*self.sources, *self.other_splits) if source not in chosen]
        return [record for part in _readable(rest) for record in part.records]

    def _with_neighbours(self, records: list[Record], sources: Sequence[Source]) -> list[Record]:
        """Where each image has its own label file, the data set is the whole of every folder with a labelled image."""
        labelled = {record.image: record for record in records if record.image}
        folders = dict.fromkeys(image.parent for image in labelled)
        images = dict.fromkeys([*(image for one in folders for image in self.tree.images.get(one, ())), *labelled])
        # An image that another folder's file labels is not background.
        elsewhere = set()
        if len(images) > len(labelled):
            with suppress(InputError):
                elsewhere = {record.image for record in self.pairing.pair(self._rivals(sources), lambda: records)}
        is_background = self.format.unlabelled_is_background
        whole = (
            labelled.get(image) or without_labels(image, is_background)
            for image in images
            if image in labelled or image not in elsewhere
        )
        return [*whole, *(record for record in records if not record.image)]


def without_labels(image: Path, is_background: bool = False) -> Record:
    return Record(image, image.name, partial(Labels, image, []) if is_background else None, image=image)


def _readable(sources: Sequence[Source]) -> Iterator[Annotations]:
    """A fault in a file that was not asked for stops nothing."""
    for source in sources:
        with suppress(InputError):
            yield source.annotations


def _one_for_each_image(records: list[Record]) -> list[Record]:
    entries: dict[Path | int, list[Record]] = {}
    for index, record in enumerate(records):
        entries.setdefault(record.image or index, []).append(record)
    merged = []
    for group in entries.values():
        labelled = [record for record in group if record.labels]
        first = (labelled or group)[0]
        merged.append(first._replace(labels=partial(_joined, labelled)) if len(labelled) > 1 else first)
    return merged


def _joined(records: list[Record]) -> Labels:
    """One file's entries for an image add up. Two files must agree."""
    parts = [record.labels() for record in records if record.labels]
    by_file: dict[Path, list[Object]] = {}
    for record, part in zip(records, parts, strict=True):
        if not part.fractions and len({part.stated_shape, parts[0].stated_shape} - {None}) > 1:
            raise InputError(f"{record.file}: {record.written} is listed twice, with different sizes")
        known = by_file.setdefault(record.file, [])
        known += [found for found in part.objects if found not in known]
    (first, objects), *rest = by_file.items()
    for other, others in rest:
        if sorted(others) != sorted(objects):
            raise InputError(f"{first} and {other} both label {records[0].written}, differently; give one of them")
    return parts[0]._replace(objects=objects)
