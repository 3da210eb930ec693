"""Finding files in a user's folder."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path, PureWindowsPath

from rcnn_jax.datasets.parsing import opening_keys
from rcnn_jax.datasets.words import LABEL_WORDS, folded, is_only_a_split, subject, words
from rcnn_jax.images import is_image_file
from rcnn_jax.storage.outputs import without_outputs

# How many files of a neighbouring folder are looked at to tell whether it holds pictures.
_GLANCE = 100


def walk(root: Path) -> Iterator[Path]:
    """Every file under a folder in a fixed order, but for hidden ones and our own outputs."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        names = sorted(without_outputs(Path(folder), names))
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def path_parts(written: str) -> tuple[str, ...]:
    """The parts of a path as an annotation file gives it, with either kind of slash."""
    return PureWindowsPath(written.strip()).parts


def plain(path: Path) -> Path:
    """The absolute path without `..`. Links are not followed, so a linked picture keeps its place."""
    return Path(os.path.normpath(path.absolute()))


class Tree:
    """A listing of the data set that the user gave as `path`, made once."""

    def __init__(self, path: Path) -> None:
        folder = path if path.is_dir() else path.parent
        self.given, self.root, self.files = path, folder, list(walk(folder))
        if not any(map(is_image_file, self.files)):
            self._look_beside(plain(folder))

    def _look_beside(self, folder: Path) -> None:
        """A folder of labels alone has its pictures nearby. Other neighbours may be other data sets."""
        labels = next((one for one in (folder, folder.parent) if _is_label_folder(one)), None)
        if labels:
            root, files = labels.parent, list(walk(labels.parent))
        elif not any(_is_role_folder(one) for one in folder.glob("*/") if not is_only_a_split(one.name)):
            root = folder.parent
            beside = (one for one in sorted(root.glob("*")) if one == folder or _is_role_folder(one))
            files = list(takewhile(lambda path: path.parent == root, walk(root)))
            files += [path for one in beside for path in walk(one)]
            if not any(map(is_image_file, files)):
                files += _only_pictures_in(root, {path.suffix for path in self.files})
        else:
            return
        if any(map(is_image_file, files)):
            self.given, self.root, self.files = plain(self.given), root, files

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def parts(self, path: Path) -> tuple[str, ...]:
        """The parts of a path below the root; none for a path outside it."""
        return path.relative_to(self.root).parts if path.is_relative_to(self.root) else ()

    @cached_property
    def images(self) -> dict[Path, list[Path]]:
        """The image files of each folder."""
        return by_folder(filter(is_image_file, self.files))

    @cached_property
    def image_names(self) -> set[str]:
        """The name and the stem of every image, folded."""
        return {folded(name) for images in self.images.values() for path in images for name in (path.name, path.stem)}

    @cached_property
    def json_keys(self) -> dict[Path, set[str]]:
        """The keys near the start of each JSON file, which tell its format."""
        return {path: opening_keys(path) for path in self.with_suffix(".json")}


def _only_pictures_in(root: Path, label_suffixes: set[str]) -> list[Path]:
    """The files of a folder of any name, if no other in `root` has pictures and it is no data set of its own."""
    folders = (one for one in root.glob("[!.]*/") if any(map(is_image_file, islice(walk(one), _GLANCE))))
    found = list(islice(folders, 2))
    if len(found) != 1 or any(_is_role_folder(one) and not is_only_a_split(one.name) for one in found[0].glob("*/")):
        return []
    files = list(walk(found[0]))
    return files if label_suffixes.isdisjoint(path.suffix for path in files) else []


def _is_label_folder(folder: Path) -> bool:
    return not subject([folder.name]) and bool(LABEL_WORDS.intersection(words(folder.name)))


def _is_role_folder(folder: Path) -> bool:
    return is_only_a_split(folder.name) or (bool(words(folder.name)) and not subject([folder.name]))


def by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    return dict(folders)


def unique_ids(paths: list[Path]) -> list[str]:
    """The files' stems; or, where two would be the same, their paths from the folder that all have in common."""
    counts = Counter(path.stem.casefold() for path in paths)
    if len(counts) == len(paths):
        return [path.stem for path in paths]
    full = [plain(path) for path in paths]
    common = os.path.commonpath([path.parent for path in full])
    return [path.stem if counts[path.stem.casefold()] == 1 else path.relative_to(common).as_posix() for path in full]
