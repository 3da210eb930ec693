"""Text files that list a split's images."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from rcnn_jax.datasets.folders import Tree, by_folder, path_parts, plain
from rcnn_jax.datasets.pairing import Pairing
from rcnn_jax.datasets.parsing import opening, read_lines
from rcnn_jax.datasets.records import Record
from rcnn_jax.datasets.words import SPLITS, folded, is_only_a_split, split_named, subject, words
from rcnn_jax.errors import InputError

# Oxford's pets have three numbers after each id.
_MAX_EXTRA_COLUMNS = 3


def find_lists(tree: Tree, split: str) -> list[Path]:
    """A split's list in each devkit's `ImageSets/Main`, or else those nearest the top of the folder."""
    wanted = folded(split.removesuffix(".txt"))
    wanted = SPLITS.get(wanted, wanted)
    ranks = {}
    for path in tree.with_suffix(".txt"):
        if folded(path.stem) not in tree.image_names and (fit := _fit(tree, path, wanted)) is not None:
            ranks[path] = fit, 0 if path.parent.name == "Main" else len(path.parts)
    best = min(ranks.values(), default=None)
    return [path for path, rank in ranks.items() if rank == best]


def _fit(tree: Tree, path: Path, split: str) -> int | None:
    """Best is `val.txt`, then `val2017_list.txt`, then VoTT's `Main/cat_val.txt` or `autosplit_val.txt`."""
    if SPLITS.get(folded(path.stem), folded(path.stem)) == split:
        return 0
    if is_only_a_split(path.stem) and split_named([path.stem]) == split and path.parent.name != "Main":
        return 1
    if words(" ".join(subject([path.stem])))[-1:] != (split,):
        return None
    if path.parent.name == "Main":
        return 2
    # Elsewhere such a name may be a log's, or a part of a split that has its own folder.
    lists_images = tree.image_names.intersection(map(folded, path_parts(opening(path).partition("\n")[0])[-1:]))
    return 2 if lists_images and not any(split_named(tree.parts(folder)) == split for folder in tree.images) else None


def listed(tree: Tree, records: Sequence[Record], lists: Sequence[Path]) -> list[Record]:
    """The records that the files list, in their order: by id, stem, file name or path."""
    finder = _Finder(tree, records)
    chosen = (record for path in lists for record in finder.read(path))
    return list({id(record): record for record in chosen}.values())


class _Finder:
    def __init__(self, tree: Tree, records: Sequence[Record]) -> None:
        self.tree, self.by_image = tree, {record.image: record for record in records if record.image}
        self.by_name: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            path = record.image or Path(record.written)
            for name in {path.stem, path.name, *([] if record.id is None else [str(record.id)])}:
                self.by_name[name].append(record)
        self.pairing = cache(lambda: Pairing(tree, by_folder(self.by_image)))

    def read(self, path: Path) -> list[Record]:
        """Names may hold spaces, so columns after them are dropped only until every line names an image.

        Those columns are an index, or whether the image shows some class. Either way, the image is in the split.
        """
        lines = [line for line in read_lines(path) if line and not line.startswith("#")]
        failures = []
        for extra in range(_MAX_EXTRA_COLUMNS + 1):
            names = [line.rsplit(maxsplit=extra)[0] for line in lines]
            found = self._find(path, names)
            if all(found):
                return [record for record in found if record]
            failures.append([name for name, record in zip(names, found, strict=True) if not record])
            if not all(len(line.split()) > extra + 1 for line in lines):
                break
        raise InputError(f"{path}: {min(failures, key=len)[0]!r} is no image of this data set")

    def _find(self, path: Path, names: list[str]) -> list[Record | None]:
        """A name that one image has is enough. Paths, and names that repeat, go by the pairing rule."""
        found = {name: self.by_name[name][0] for name in names if len(self.by_name.get(name, ())) == 1}
        root = plain(self.tree.root)
        file = self.tree.root / plain(path).relative_to(root) if plain(path).is_relative_to(root) else path
        if rest := [Record(file, name, None) for name in names if name not in found]:
            found |= {line.written: self.by_image[line.image] for line in self.pairing().pair(rest) if line.image}
        return [found.get(name) for name in names]
