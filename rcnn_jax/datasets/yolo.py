"""YOLO: one text file an image, with class names in Ultralytics' YAML, in Darknet's list, or nowhere."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rcnn_jax.datasets.dataset import Note
from rcnn_jax.datasets.folders import Tree, by_folder, plain
from rcnn_jax.datasets.parsing import opening, read_lines
from rcnn_jax.datasets.records import Annotations, Source, named_after_images
from rcnn_jax.datasets.ultralytics import NOT_LABELS, find_splits, read_classes, read_config
from rcnn_jax.datasets.words import LABEL_WORDS, folded, is_only_a_split, split_named, words
from rcnn_jax.datasets.yolo_rows import read_labels, refuse_plain_keypoints
from rcnn_jax.errors import InputError

_YAML = (".yaml", ".yml")
_LIST_NAMES = ("classes.txt", "labels.txt", "names.txt", "class_names.txt", "classes_names.txt")


def find(tree: Tree) -> list[Source]:
    is_given = is_class_list(tree, tree.given)
    paths = [tree.given] if is_given else tree.with_suffix(*_YAML)
    configs = {path: config for path in paths if path.suffix.lower() in _YAML and (config := read_config(path))}
    sources = [source for path, config in configs.items() for source in find_splits(tree, path, config)]
    if tree.given in (tree.root, *configs) and sources:
        return sources
    lists = by_folder([tree.given] if is_given else [*configs, *_class_lists(tree)])
    return [source for source in sources if source.path.is_relative_to(tree.given)] or _find_folders(tree, lists)


def is_class_list(tree: Tree, path: Path) -> bool:
    """Whether the user, in giving this file, chooses the class names."""
    is_text = path.suffix.lower() == ".txt" and folded(path.stem) not in tree.image_names
    is_text = is_text and not split_named([path.stem]) and not _starts_with_row(path)
    is_list = is_text or path.suffix.lower() in (".names", ".labels")
    return path.is_file() and (is_list or (path.suffix.lower() in _YAML and bool(read_config(path))))


def _class_lists(tree: Tree) -> list[Path]:
    """Those in the data set; or, if one split's folder was given, those beside it."""

    def is_list(path: Path) -> bool:
        return path.name.lower() in _LIST_NAMES or path.suffix.lower() in (".names", ".labels")

    lists, root = list(filter(is_list, tree.files)), plain(tree.root)
    if not lists and is_only_a_split(root.name):
        beside = sorted(root.parent.glob("[!.]*"))
        return [path for path in beside if is_list(path) or (path.suffix.lower() in _YAML and read_config(path))]
    return lists


def _find_folders(tree: Tree, lists: dict[Path, list[Path]]) -> list[Source]:
    sources = []
    listed = {path for paths in lists.values() for path in paths}
    for folder, files in by_folder(tree.with_suffix(".txt")).items():
        named = {path for path in files if folded(path.stem) in tree.image_names}
        files = [path for path in files if path in named or (path not in listed and _may_be_labels(path))]
        # With a class list, a row that is wrong still counts, so that reading it says what is wrong.
        if any(map(_starts_with_row, files)) or (lists and named and _holds_labels(tree, folder)):
            sources.append(Source(folder, partial(_read, files, _nearest_lists(lists, folder)), files=files))
    return sources


def _may_be_labels(path: Path) -> bool:
    return folded(path.stem) not in NOT_LABELS and (not opening(path) or _starts_with_row(path))


def _holds_labels(tree: Tree, folder: Path) -> bool:
    return folder in tree.images or any(LABEL_WORDS.intersection(words(part)) for part in tree.parts(folder))


def _starts_with_row(path: Path) -> bool:
    return bool(re.match(r"\s*\d+(\.0*)?([ \t]+-?\d*\.?\d+(e-?\d+)?){4}", opening(path)))


def _nearest_lists(lists: dict[Path, list[Path]], folder: Path) -> list[Path]:
    """The class lists in the labels' folder or the nearest above it; failing that, all that there are."""
    for above in (folder, *folder.parents):
        if above in lists:
            return lists[above]
    return [path for paths in lists.values() for path in paths]


def _read(files: Sequence[Path], lists: Sequence[Path]) -> Annotations:
    if not any(_read_list(path)[1] for path in lists):
        refuse_plain_keypoints(files)
    if not lists:
        annotations = named_after_images(files, partial(read_labels, classes=None))
        annotations.notes.append(
            Note("label folders with no class list, whose indices serve as names", files[0].parent)
        )
        return annotations
    (classes, keypoints), *others = map(_read_list, lists)
    for other, (names, _) in zip(lists[1:], others, strict=True):
        if names != classes:
            raise InputError(f"{lists[0]} and {other} list different classes; give the right one in the folder's place")
    annotations = named_after_images(files, partial(read_labels, classes=classes, keypoints=keypoints))
    annotations.classes = list(dict.fromkeys(classes.values()))
    return annotations


def _read_list(path: Path) -> tuple[dict[int, str], bool]:
    """The names by index, and whether rows hold keypoints."""
    if path.suffix.lower() in _YAML and (config := read_config(path)):
        return read_classes(path, config), "kpt_shape" in config
    return dict(enumerate(filter(None, read_lines(path)))), False
