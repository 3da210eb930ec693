"""Detections as other tools read them: JSON, CSV, COCO results and VOC result files."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from rcnn_jax.datasets import Dataset, ImageFile
from rcnn_jax.datasets.coco import from_xywh, to_xywh
from rcnn_jax.datasets.parsing import number, read_json, reading
from rcnn_jax.detections import Detections
from rcnn_jax.evaluation.result_ids import NamedClass, NamedImage, describe, match_classes, match_images
from rcnn_jax.storage import output_file, safe_name

Found = Iterable[tuple[ImageFile, Detections]]

_OPEN_FILES = 100


def category_ids(dataset: Dataset, classes: Sequence[str] = ()) -> Mapping[str, int]:
    """COCO's own ids; or else the data set's classes, or failing those `classes`, counted from 1."""
    return dataset.category_ids or {name: index for index, name in enumerate(dataset.classes or classes, start=1)}


def dump_json(stream: TextIO, found: Found) -> None:
    """A list with an entry for each image."""
    entries = (
        {"id": file.id, "path": str(file.path), **_moment(file), "detections": as_json(some)} for file, some in found
    )
    _dump_list(stream, entries)


def as_json(detections: Detections) -> list[dict[str, Any]]:
    return [{"class": name, "score": score, "box": box} for name, score, box in detections.rows()]


def write_json(path: Path, found: Found) -> None:
    with _text_output(path) as stream:
        dump_json(stream, found)


def write_coco(path: Path, found: Found, ids: Mapping[str, int]) -> None:
    """Each result also names its image and class, so that it can be scored on a data set with other ids."""
    described = (({"image_id": file.id} | describe(file), some) for file, some in found)
    with _text_output(path) as stream:
        _dump_list(stream, (image | result for image, some in described for result in coco_results(some, ids)))


def coco_results(detections: Detections, ids: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """One image's COCO results, but for its id. Classes that have no id are left out."""
    for name, score, box in detections.rows():
        if name in ids:
            yield {"category_id": ids[name], "category_name": name, "bbox": to_xywh(box), "score": score}


def write_csv(path: Path, found: Found, has_frames: bool = False) -> None:
    columns = ["image", "path", *["frame", "time"] * has_frames, "class", "score", "x1", "y1", "x2", "y2"]
    # The byte order mark is what makes Excel read UTF-8.
    with _text_output(path, "utf-8-sig") as stream:
        table = csv.DictWriter(stream, columns)
        table.writeheader()
        for file, some in found:
            records = some.records(image=csv_text(file.id), path=csv_text(file.path), **_moment(file))
            table.writerows(record | {"class": csv_text(record["class"])} for record in records)


def csv_text(value: object) -> str:
    """Spreadsheets run a cell that starts like a formula; an apostrophe keeps it text."""
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def voc_paths(folder: Path, split: str | None, classes: Sequence[str]) -> dict[str, Path]:
    """Classes that differ only in case get their index too, as many file systems would merge them."""
    alike = Counter(name.casefold() for name in classes)
    names = [name if alike[name.casefold()] == 1 else f"{name}~{index}" for index, name in enumerate(classes)]
    stem = f"comp4_det_{Path(split or 'test').stem}"
    return {
        original: folder / f"{safe_name(f'{stem}_{name}')}.txt" for original, name in zip(classes, names, strict=True)
    }


def write_voc(paths: Mapping[str, Path], found: Found) -> None:
    """Lines of `id score x1 y1 x2 y2`, counted from 1. `found` is read once for every hundred classes."""
    for start in range(0, len(paths), _OPEN_FILES):
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(_text_output(paths[name])) for name in list(paths)[start:][:_OPEN_FILES]
            }
            for file, some in found:
                for name, score, (x1, y1, x2, y2) in some.rows():
                    if name in streams:
                        streams[name].write(f"{file.id} {score} {x1 + 1:.3f} {y1 + 1:.3f} {x2:.3f} {y2:.3f}\n")


def read_coco(path: Path, dataset: Dataset) -> list[Detections]:
    """COCO results, ours or another detector's, for each sample of the data set."""
    results = read_json(path)
    with reading(path):
        if not isinstance(results, list):
            raise ValueError("not COCO results, which are a list of image_id, category_id, bbox and score")
        by_image = defaultdict(list)
        for result in results:
            by_image[NamedImage.of(result)].append(result)
        images = match_images(by_image, dataset)
        ours = all(image.hash for image in by_image)
        names = match_classes(dict.fromkeys(map(NamedClass.of, results)), category_ids(dataset), by_name=ours)
        labels = {named: dataset.classes.index(name) for named, name in names.items()}
        chosen = ([result for image in some for result in by_image[image]] for some in images)
        return [_as_detections(some, labels, dataset.classes) for some in chosen]


def _as_detections(results: list[Any], labels: Mapping[NamedClass, int], classes: tuple[str, ...]) -> Detections:
    rows = [
        (*from_xywh(result["bbox"]), number(result["score"], "a score"), labels[named])
        for result in results
        if (named := NamedClass.of(result)) in labels
    ]
    table = np.array(rows, np.float32).reshape(-1, 6)
    found = Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int32), classes)
    return found[np.argsort(-found.scores, kind="stable")]


def _moment(file: ImageFile) -> dict[str, float]:
    return {} if file.time is None else {"frame": file.page, "time": file.time}


def _dump_list(stream: TextIO, entries: Iterable[Any]) -> None:
    """Entry by entry, so that the whole list is never in memory."""
    stream.write("[")
    for index, entry in enumerate(entries):
        stream.write(("\n" if index == 0 else ",\n") + json.dumps(entry))
    stream.write("\n]\n")


@contextmanager
def _text_output(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    with output_file(path) as file:
        stream = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
        try:
            yield stream
        finally:
            stream.detach()
