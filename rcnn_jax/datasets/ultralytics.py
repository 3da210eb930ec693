"""Ultralytics' YAML, which names the classes and each split's images."""

from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

from rcnn_jax.datasets.dataset import Note
from rcnn_jax.datasets.folders import Tree, path_parts, plain, walk
from rcnn_jax.datasets.pairing import Pairing
from rcnn_jax.datasets.parsing import class_name, opening, read_lines, read_yaml, reading
from rcnn_jax.datasets.records import Annotations, Labels, Record, Source
from rcnn_jax.datasets.words import LABEL_WORDS, PICTURE_WORDS, SPLITS, folded, split_named
from rcnn_jax.datasets.yolo_rows import read_labels, refuse_plain_keypoints
from rcnn_jax.images import is_image_file

NOT_LABELS = {"classes", "labels", "readme", "license", *SPLITS}


def read_config(path: Path) -> dict[str, Any] | None:
    """The YAML's content, if it is a data set's."""
    config = read_yaml(path) if "names" in opening(path) or "nc:" in opening(path) else None
    if not isinstance(config, dict):
        return None
    if "train" in config and str(config.get("nc")).isdigit() and len(config["nc"]) < 6:
        config.setdefault("names", list(map(str, range(int(config["nc"])))))
    return config if "names" in config else None


def read_classes(path: Path, config: dict[str, Any]) -> dict[int, str]:
    with reading(path):
        names = config["names"]
        if not isinstance(names, list | dict):
            raise ValueError("`names` must be a list, or a map from index to name")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(index), class_name(name)) for index, name in pairs))


def find_splits(tree: Tree, path: Path, config: dict[str, Any]) -> list[Source]:
    """A source for each split whose images are there. Once one is found in a copy, none is read from the original."""
    with reading(path):
        base, entries = config.get("path", ""), _entries(config)
        written = {entry: path.parent / "/".join(_joined(base, entry)) for _, entry in entries}
        places = {entry: _beside(path.parent, base, entry, place) for entry, place in written.items()}
        if not any(place and plain(place) != plain(written[entry]) for entry, place in places.items()):
            places = {entry: place if place.exists() else None for entry, place in written.items()}
    splits: dict[str, list[Path]] = {}
    notes = []
    for key, entry in entries:
        if place := places[entry]:
            splits.setdefault(key, []).append(place)
        elif split_named([key]):
            notes.append(Note(f"places of {key} images that are not there", written[entry]))
    for key, folder in _unlisted(tree, splits):
        splits.setdefault(key, []).append(folder)
        notes.append(Note(f"folders that the YAML does not list, read as {key}", folder))
    return [Source(path, partial(_read, tree, path, config, found, notes), key) for key, found in splits.items()]


def _unlisted(tree: Tree, splits: dict[str, list[Path]]) -> list[tuple[str, Path]]:
    """Labelled folders of a split that the YAML lacks, whose paths differ from a listed one's only in the split."""

    def but_for_split(folder: Path) -> tuple[str, ...]:
        return tuple(part for part in plain(folder).parts if not split_named([part]))

    known = {None, *(split_named([key]) for key in splits)}
    others = {folder: key for folder in tree.images if (key := split_named(tree.parts(folder))) and key not in known}
    places = [place for found in splits.values() for place in found if others]
    listed = {plain(one.image.parent) for place in places for one in _images(tree, place) if one.image}
    patterns = set(map(but_for_split, listed))
    return [
        (key, folder)
        for folder, key in others.items()
        if plain(folder) not in listed and but_for_split(folder) in patterns
        if _label_files(folder).keys() & {image.stem for image in tree.images[folder]}
    ]


def _entries(config: dict[str, Any]) -> list[tuple[str, str]]:
    """Each split with each of its paths. CVAT names the keys after its subsets, and their lists after the keys."""
    entries = []
    for key, value in config.items():
        for entry in value if isinstance(value, list) else [value]:
            is_path = isinstance(entry, str) and entry not in ("", "null", "~", "None")
            if is_path and key not in ("path", "names", "download") and (split_named([key]) or _is_subset(key, entry)):
                entries.append((key, entry))
    return entries


def _is_subset(key: str, entry: str) -> bool:
    return any(part.removesuffix(".txt") in (key, "images") for part in path_parts(entry))


def _joined(base: str, entry: str) -> tuple[str, ...]:
    return tuple(part.replace("\\", "/") for part in PureWindowsPath(base.strip(), entry.strip()).parts)


def _beside(folder: Path, base: str, entry: str, written: Path) -> Path | None:
    """The place inside the YAML's folder. Exports keep the paths of the machine that made them, so a tail serves."""
    if written.exists() and plain(written).is_relative_to(plain(folder)):
        return written
    parts, own = _joined(base, entry), [part for part in path_parts(entry) if part != ".."]
    # A tail keeps the word that names the split, and all of a relative path that leads somewhere.
    shortest = next((size for size in (1, 2) if split_named(own[-size:])), 1)
    if written.exists() and not PureWindowsPath(entry).anchor:
        shortest = len(own)
    tails = (parts[-size:] for size in range(len(parts), max(shortest, 1) - 1, -1))
    inside = (folder.joinpath(*tail) for tail in tails if ".." not in tail and not PureWindowsPath(tail[0]).anchor)
    return next((place for place in inside if place.exists()), None)


def _read(tree: Tree, path: Path, config: dict[str, Any], places: list[Path], notes: list[Note]) -> Annotations:
    classes = read_classes(path, config)
    records = [record for place in places for record in _images(tree, place)]
    label_files = cache(_label_files)
    files = [record.image and label_files(record.image.parent).get(record.image.stem) for record in records]
    annotations = Annotations(classes=list(dict.fromkeys(classes.values())), notes=list(notes))
    is_labelled = any(files)
    if "kpt_shape" not in config:
        refuse_plain_keypoints(list(filter(None, files)))
    for record, file in zip(records, files, strict=True):
        # An image with no file is background, unless the whole split has none.
        background = partial(Labels, record.image or path, []) if is_labelled else None
        labels = partial(read_labels, file, classes, "kpt_shape" in config) if file else background
        # The YAML names the classes, so it is two YAMLs that must agree about an image.
        annotations.records.append(record._replace(labels=labels, file=path if record.image else record.file))
    for folder in dict.fromkeys(record.image.parent for record in records if record.image):
        stems = {image.stem for image in folder.iterdir() if is_image_file(image)}
        lone = (file for stem, file in label_files(folder).items() if stem not in stems)
        annotations.notes += [Note("label files with no image", f) for f in lone if folded(f.stem) not in NOT_LABELS]
    return annotations


def _images(tree: Tree, place: Path) -> list[Record]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        return [Record(place, image.name, None, image=image) for image in walk(place) if is_image_file(image)]
    if not plain(place).is_relative_to(plain(tree.root)):
        tree = Tree(place)
    return Pairing(tree, tree.images).pair([Record(place, line, None) for line in read_lines(place) if line])


def _label_files(image_folder: Path) -> dict[str, Path]:
    """By stem: the files in the folder with `labels` in place of the last `images`, or else beside the images."""
    folders = [image_folder]
    for above in (whole := plain(image_folder), *whole.parents):
        if above.name.lower() in PICTURE_WORDS:
            twins = [twin for twin in sorted(above.parent.glob("*/")) if twin.name.lower() in LABEL_WORDS]
            twins = [twin for twin in twins if twin.name.lower() == "labels"] or twins
            folders += [twin / whole.relative_to(above) for twin in twins]
            if any(map(Path.is_dir, folders[1:])):
                break
    files = (path for folder in folders for path in sorted(folder.glob("*")) if path.suffix.lower() == ".txt")
    return {path.stem: path for path in files if not path.name.startswith(".")}
