"""Which of a data set's images and classes the ids in COCO results stand for.

Ids mean something only beside the data set that they came from. So our results also give each image's name and hash
and each class's name, and those decide. Another detector's ids are believed unless something contradicts them.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from rcnn_jax.datasets import Dataset, ImageFile
from rcnn_jax.datasets.coco import id_text
from rcnn_jax.storage import file_digest
from rcnn_jax.stream import parallel_map

log = logging.getLogger(__name__)

Item = TypeVar("Item")


class NamedImage(NamedTuple):
    """What a result says of its image. Only the id is sure to be there."""

    id: Any
    path: str | None
    hash: str | None
    page: int

    @staticmethod
    def of(result: Mapping[str, Any]) -> "NamedImage":
        return NamedImage(result["image_id"], result.get("file_name"), result.get("file_hash"), result.get("page", 0))

    @property
    def name(self) -> str | None:
        return PureWindowsPath(self.path).name if self.path else None


class NamedClass(NamedTuple):
    """What a result says of its class. Only the id is sure to be there."""

    id: str
    name: str | None

    @staticmethod
    def of(result: Mapping[str, Any]) -> "NamedClass":
        return NamedClass(id_text(result["category_id"]), result.get("category_name"))


def describe(file: ImageFile) -> dict[str, Any]:
    """The keys that let a result's image be found in any data set."""
    page = {"page": file.page} if file.page else {}
    return {"file_name": file.path.as_posix(), "file_hash": _hash(file.path), **page}


def match_classes(named: Collection[NamedClass], ids: Mapping[str, int], by_name: bool) -> dict[NamedClass, str]:
    """Each result class's name in a data set that has these `ids`. Classes that it lacks are left out."""
    names = {str(category): name for name, category in ids.items()}
    if not by_name and all(names.get(one.id) == one.name for one in named if one.name in ids):
        if unknown := [one.id for one in named if one.id not in names]:
            raise ValueError(f"the category_id {unknown[0]} is not in the data set")
        return {one: names[one.id] for one in named}
    matched = {one: str(one.name) for one in named if one.name in ids}
    if others := ", ".join(sorted({str(one.name or one.id) for one in named if one not in matched})):
        if not matched:
            raise ValueError(f"none of its classes ({others}) is in the data set")
        log.info(f"Passed over the results of classes that the data set lacks: {others}.")
    return matched


def match_images(named: Collection[NamedImage], dataset: Dataset) -> list[list[NamedImage]]:
    """For each sample, the result images that are of it. Those of pictures outside the split are left out."""
    files = dataset.files or [sample.file for sample in dataset]
    labelled = [one for one in named if not one.page]  # a data set labels first pages
    if all(one.hash for one in named) and all(sample.path.is_file() for sample in dataset):
        matched = _by_content(labelled, [sample.file for sample in dataset])
    elif _names_contradict_ids(labelled, files):
        matched = _by_name(labelled, files)
    else:
        matched = _by_id(labelled, files)
    if others := len(set(named).difference(*matched.values())):
        if others == len(named):
            raise ValueError(f"none of its images is in the split {dataset.split or 'all'}, or all have been altered")
        log.info(f"Passed over the results of {others:,} images that are not among the split's labelled files.")
    return [matched.get(sample.id, []) for sample in dataset]


def _by_content(named: Iterable[NamedImage], files: Sequence[ImageFile]) -> dict[Any, list[NamedImage]]:
    """A copy counts, under any name; another picture of the same name does not."""
    copies = _grouped(named, lambda one: one.hash)
    places = {Path(str(one.path)).resolve() for some in copies.values() for one in some}
    matched = {}
    for file, content in zip(files, parallel_map(_hash, [file.path for file in files]), strict=True):
        if content in copies:
            # One of several copies, or each object would be found several times.
            matched[file.id] = [max(copies[content], key=lambda one: (one.name == file.path.name, one.id == file.id))]
        elif file.path.resolve() in places:
            raise ValueError(f"{file.path} has changed since these results were made; run detect again")
    return matched


def _names_contradict_ids(named: Iterable[NamedImage], files: Sequence[ImageFile]) -> bool:
    names = {str(file.id): file.path.name for file in files}
    known = set(names.values())
    return any(names.get(id_text(one.id)) != one.name for one in named if one.hash or one.name in known)


def _by_name(named: Iterable[NamedImage], files: Sequence[ImageFile]) -> dict[Any, list[NamedImage]]:
    results, matched = _grouped(named, lambda one: one.name), {}
    for name, namesakes in _grouped(files, lambda file: file.path.name).items():
        if name in results:
            if len(namesakes) > 1 or len(results[name]) > 1:
                raise ValueError(f"its image ids are not the data set's, and several images are named {name}")
            matched[namesakes[0].id] = results[name]
    return matched


def _by_id(named: Collection[NamedImage], files: Sequence[ImageFile]) -> dict[Any, list[NamedImage]]:
    # Converters to COCO make numbers of ids such as 000012.
    known = _grouped(files, lambda file: str(file.id).lstrip("0") or "0") | _grouped(files, lambda file: str(file.id))
    stems = _grouped(files, lambda file: file.path.stem)
    could_be_stems = all(one.id in stems for one in named)
    matched = defaultdict(list)
    for one in named:
        found = known.get(id_text(one.id))
        if not found:
            raise ValueError(f"the image_id {one.id} is not in the data set")
        # Only text can be a stem; and text is an id beyond doubt only if the data set's ids are text too.
        if could_be_stems and not isinstance(found[0].id, str) and found[0] not in stems[one.id]:
            found = [*found, *stems[one.id]]
        if len(found) > 1:
            raise ValueError(f"the image_id {one.id!r} could be {found[0].path} or {found[1].path}; add a file_name")
        matched[found[0].id].append(one)
    return matched


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _hash(path: Path) -> str:
    return file_digest(path)[:16]
