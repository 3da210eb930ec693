"""The one rule that finds the image that a label belongs to.

A label's *home* is the subject of its folder, followed by that of any folders that it writes before the image's name.
Its image is at the path that it writes, or in a folder whose subject is its home: `labels/cam1` goes with
`images/cam1`. Failing that, the name alone serves, but only where it is unique and no other label has a claim.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from rcnn_jax.datasets.folders import Tree, plain
from rcnn_jax.datasets.records import Record
from rcnn_jax.datasets.words import LABEL_WORDS, folded, names_masks, split_named, subject, words
from rcnn_jax.errors import InputError
from rcnn_jax.images import is_image_file

Subject = tuple[str, ...]
Choose = Callable[[Record, list[Path]], list[Path]]


class Address(NamedTuple):
    """Where the labels of one folder look for their images."""

    folder: Path
    """The folder as written."""
    home: Subject
    has_twin: bool
    """Whether a folder of images has the home as its subject."""
    owns_home: bool
    """False where only the label file's name says the home: `train.json` and `val.json` may share `train/`."""
    split: str | None
    is_absolute: bool


class Pairing:
    """An index of images, in which each label's image is found in constant time."""

    def __init__(self, tree: Tree, folders: dict[Path, list[Path]], choose: Choose | None = None) -> None:
        self.tree, self.folders, self.choose = tree, folders, choose
        self.subjects = {folder: subject(tree.parts(folder)) for folder in folders}
        self.known_subjects = set(self.subjects.values())
        self.index: dict[tuple[Path | Subject, str], list[Path]] = defaultdict(list)
        for folder, images in folders.items():
            for place in (plain(folder), self.subjects[folder]):
                for image in images:
                    self.index[place, image.name].append(image)
                    self.index[place, image.stem].append(image)
        self._address = cache(self._find_address)

    def pair(self, records: Sequence[Record], rivals: Callable[[], Iterable[Record]] = tuple) -> list[Record]:
        """The records, each with its image if it has one. `rivals` reads the other labels that may claim images."""
        paired = [self._by_rule(record) for record in records]
        if not all(record.image for record in paired):
            paired += (self._by_rule(record, strict=False) for record in rivals())
            _ByName(self, paired, len(records)).pair()
        return [record if record.image else self._elsewhere(record) for record in paired[: len(records)]]

    def locate(self, record: Record) -> tuple[Address, str]:
        """The record's address, and the name that it looks for there."""
        folders, slash, name = record.written.replace("\\", "/").rpartition("/")
        is_own_file = record.written == record.file.stem
        hint = "" if is_own_file else record.subset or record.file.stem
        return self._address(record.file.parent, folders + slash, hint), name

    def only(self, record: Record, found: list[Path]) -> Path:
        """The one image among those that fit, or an error that names two."""
        if len(found) > 1 and self.choose:
            found = self.choose(record, found) or found
        if len(found) > 1:
            raise InputError(f"{record.file}: {record.written} could be {found[0]} or {found[1]}; rename or move one")
        return found[0]

    def _find_address(self, folder: Path, written: str, hint: str) -> Address:
        parts, path = self.tree.parts(folder), PureWindowsPath(written)
        own, inner = subject(parts), subject(path.parts[bool(path.anchor) :])
        if ".." in path.parts and not path.anchor:
            own, inner = subject(Path(os.path.normpath(Path(*parts, written))).parts), ()
        twins = [own + subject([hint]) + inner, own + inner]
        # A written path may start from a folder above the labels.
        twins += [own[:depth] + inner for depth in reversed(range(len(own))) if inner]
        if parts and LABEL_WORDS.intersection(words(parts[-1])) and not split_named(parts[-1:]):
            twins.append(subject(parts[:-1]) + inner)  # as for `labels_v2`
        twins = [twin for twin in twins if twin in self.known_subjects]
        split = split_named(own if path.anchor else own + inner)
        home = twins[0] if twins else own + inner
        return Address(
            plain(folder / written), home, bool(twins), len(home) <= len(own + inner), split, bool(path.anchor)
        )

    def _by_rule(self, record: Record, strict: bool = True) -> Record:
        if record.image:
            return record
        address, name = self.locate(record)
        if found := self.index.get((address.folder, name)) or self.index.get((address.home, name)):
            return record._replace(image=self.only(record, found) if strict else found[0])
        return record if address.is_absolute else self._elsewhere(record)

    def _elsewhere(self, record: Record) -> Record:
        """A written path may lead out of the data set. An absolute one comes last, so that a copy reads its own."""
        address, name = self.locate(record)
        path = address.folder / name
        leads_out = self.folders is self.tree.images and not path.is_relative_to(plain(self.tree.root))
        return record._replace(image=path) if leads_out and is_image_file(path) and path.is_file() else record


class _ByName:
    """Pairs what the rule left, in rounds: first where the two paths have most in common, last by the name alone."""

    def __init__(self, pairing: Pairing, records: list[Record], wanted: int) -> None:
        self.pairing, self.records, self.wanted = pairing, records, wanted
        located = [pairing.locate(record) for record in records]
        self.waiting = {n: (at, folded(name)) for n, (at, name) in enumerate(located) if not records[n].image}
        # A folder that is some label's home is closed to the labels of other homes.
        self.owners = {address.home: address.home for address, _ in located if address.owns_home}
        self.used: dict[Subject, set[Path]] = defaultdict(set)
        for record, (address, _) in zip(records, located, strict=True):
            if record.image:
                self.used[address.home].add(record.image.parent)
        # Where a home's labels found nothing, its images may have been converted to another file type.
        for number, (address, name) in self.waiting.items():
            if address.home not in self.used and name not in pairing.tree.image_names and is_image_file(Path(name)):
                self.waiting[number] = address, Path(name).stem
        taken, names = {record.image for record in records}, {name for _, name in self.waiting.values()}
        self.free = {
            (image, name): pairing.subjects[folder]
            for folder, images in pairing.folders.items()
            if not any(map(names_masks, pairing.tree.parts(folder)))
            for image in images
            for name in (folded(image.name), folded(image.stem))
            if name in names and image not in taken
        }

    def pair(self) -> None:
        for shared in range(max(map(len, self.free.values()), default=-1), -1, -1):
            self._award(self._bids(shared))

    def _bids(self, shared: int) -> dict[Path, list[int]]:
        offers = defaultdict(list)
        for (image, name), about in self.free.items():
            for outline in _outlines(about, shared):
                offers[self.owners.get(about, ()), outline, name].append((image, about))
        bids = defaultdict(list)
        for number, (address, name) in self.waiting.items():
            offered = (offer for key in _keys(address, shared) for offer in offers.get((*key, name), ()))
            fitting = (image for image, about in offered if _agree(address, about) and self._is_near(number, image))
            found = list(dict.fromkeys(islice(fitting, 8)))  # two are enough to show a doubt, but an offer may repeat
            if found and (number < self.wanted or len(found) == 1):
                bids[self.pairing.only(self.records[number], found)].append(number)
        return bids

    def _is_near(self, number: int, image: Path) -> bool:
        """Labels that the rule has led to a folder stay in it, or below it unless they lie beside their images."""
        record, used = self.records[number], self.used.get(self.waiting[number][0].home)
        is_beside = used and record.written == record.file.stem and record.file.parent in used
        return not used or not used.isdisjoint([image.parent] if is_beside else image.parents)

    def _award(self, bids: dict[Path, list[int]]) -> None:
        """An image that labels from two homes want goes to neither. A home that has bid looks no further."""
        settled = set()
        for image, numbers in bids.items():
            homes = {self.waiting[number][0].home for number in numbers}
            settled |= homes
            if len(homes) == 1:
                for number in numbers:
                    self.records[number] = self.records[number]._replace(image=image)
                if about := self.pairing.subjects[image.parent]:
                    self.owners.setdefault(about, *homes)
        self.free = {key: about for key, about in self.free.items() if key[0] not in bids}
        self.waiting = {number: entry for number, entry in self.waiting.items() if entry[0].home not in settled}


def _outlines(about: Subject, shared: int) -> list[tuple[Subject, Subject]]:
    """Each way to keep `shared` parts of a subject, from its start and from its end."""
    return [(about[:head], about[len(about) - shared + head :]) for head in range(shared + 1) if shared <= len(about)]


def _keys(address: Address, shared: int) -> Iterator[tuple[Subject, tuple[Subject, Subject]]]:
    """The owners and outlines that a label may take an image from. With a folder of its own, it stays inside that."""
    for outline in _outlines(address.home, shared):
        if not address.has_twin or outline[0] == address.home:
            yield from ((address.home[:depth], outline) for depth in range(len(address.home) + 1))


def _agree(address: Address, about: Subject) -> bool:
    """Whether a folder could be the label's own under another name, as `train` cannot be `val`, nor `cam2` `cam1`."""
    if len({address.split, split_named(about)} - {None, "trainval"}) > 1:
        return False
    numbered = {re.sub(r"\d+", "0", part) for part in address.home if part not in about}
    return not any(re.sub(r"\d+", "0", part) in numbered for part in about if part not in address.home)
