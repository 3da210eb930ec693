"""Recognise a folder's format, and read it."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from rcnn_jax.datasets import coco, cvat, splits, voc, yolo
from rcnn_jax.datasets.dataset import Dataset, ImageFile, Note
from rcnn_jax.datasets.folders import Tree, unique_ids
from rcnn_jax.datasets.records import Annotations, Record, Source, make_sample
from rcnn_jax.errors import InputError

_FORMATS = {"VOC": voc.find, "COCO": coco.find, "YOLO": yolo.find, "CVAT": cvat.find}
_LABEL_FOLDERS = {"annotations", "annotation", "annots", "labels", "xml", "xmls"}


def load_dataset(
    path: str | PathLike[str],
    split: str | PathLike[str] | None = None,
    prefer: Sequence[str] = (),
    errors: list[str] | None = None,
) -> Dataset:
    """Read VOC, COCO, YOLO or CVAT annotations, from a folder or its annotation file.

    `split` is a split's name, or a text file of image ids. Without one, the first split named in `prefer`
    that exists is read, or else everything. Given a list of `errors`, an image whose label file cannot be
    read is left out, and the message added to the list rather than raised.
    """
    tree, sources = _recognise(Path(path))
    known = splits.choices(tree, sources)
    name = next((name for name in prefer if name in known), None) if split is None else fspath(split)
    ids = None
    if name and Path(name).is_file():
        ids = Path(name)
    elif name:
        named = splits.named_sources(sources, tree.root, name)
        sources, ids = named or sources, None if named else splits.id_file(tree, name)
        if not named and not ids:
            raise InputError(f"{path}: no split or file named {name!r}; its splits: {', '.join(known) or 'none'}")
    annotations = _merge(sources)
    return _assemble(annotations, splits.listed(annotations.records, ids) if ids else annotations.records, name, errors)


def _recognise(path: Path) -> tuple[Tree, list[Source]]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    folder = path if path.is_dir() else path.parent
    tree = Tree(folder)
    if not tree.images and folder.resolve().name.lower() in _LABEL_FOLDERS:
        path, tree = path.resolve(), Tree(folder.resolve().parent)
    is_name_list = path.is_file() and path.suffix.lower() in (".names", ".txt")
    found = {}
    for name, find in {"YOLO": yolo.find}.items() if is_name_list else _FORMATS.items():
        if sources := [s for s in find(tree) if is_name_list or path == s.path or path in s.path.parents]:
            found[name] = sources
    if not found:
        raise InputError(f"{path}: found no VOC (XML), COCO (JSON), YOLO (YAML or class list, and text) or CVAT labels")
    if len(found) > 1:
        options = ", ".join(f"{sources[0].path} ({name})" for name, sources in found.items())
        raise InputError(f"{path}: holds labels in several formats; give one of {options}")
    return tree, next(iter(found.values()))


def _merge(sources: Sequence[Source]) -> Annotations:
    merged = Annotations()
    records: dict[Path, tuple[Source, Record]] = {}
    for source in sources:
        part = source.read()
        for record in part.records:
            earlier, known = records.get(record.image, (source, None))
            if known and known.labels and record.labels and earlier.path != source.path:
                raise InputError(f"{earlier.path} and {source.path} both label {record.image.name}; give one of them")
            if known is None or known.labels is None:
                records[record.image] = source, record
        merged.classes += part.classes
        merged.category_ids |= part.category_ids
        merged.groups |= part.groups
        merged.notes += part.notes
    merged.records = [record for _, record in records.values()]
    return merged


def _assemble(
    annotations: Annotations, records: Sequence[Record], split: str | None, errors: list[str] | None
) -> Dataset:
    given = [record.id for record in records if record.id is not None]
    # COCO's ids serve unless they repeat, as they do across Roboflow's splits.
    ids = given if len(set(map(str, given))) == len(records) else unique_ids([record.image for record in records])
    files = tuple(ImageFile(image_id, record.image) for image_id, record in zip(ids, records, strict=True))
    notes, labelled = list(annotations.notes), []
    for file, record in zip(files, records, strict=True):
        try:
            if record.labels:
                labelled.append((file, record.labels()))
            else:
                notes.append(Note("unlabelled images skipped", file.path))
        except InputError as error:
            if errors is None:
                raise
            errors.append(str(error))
    used = sorted({found.name for _, labels in labelled for found in labels.objects})
    indices = {name: index for index, name in enumerate(dict.fromkeys(annotations.classes + used))}
    samples = []
    for file, labels in labelled:
        sample, mended = make_sample(file.id, file.path, labels, indices)
        samples.append(sample)
        notes += mended
    return Dataset(
        tuple(indices), tuple(samples), split, files, annotations.category_ids, annotations.groups, tuple(notes)
    )
