"""CSV tables with one box a row, in pixels counted from 0."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn

from rcnn_jax.datasets.folders import Tree
from rcnn_jax.datasets.outlines import centred_box
from rcnn_jax.datasets.parsing import flag, number, opening, reading, stated_shape
from rcnn_jax.datasets.records import Annotations, Labels, Object, Record, Source
from rcnn_jax.errors import InputError
from rcnn_jax.images import is_image_file

# The headings of each column, the best first, without case, spaces or punctuation.
_HEADINGS = {
    "file": "path filepath imagepath imgpath filename imagename imagefilename imgname imagefile file image img "
    "imageid imgid frame name",
    "class": "class classname labelname label categoryname category classes labels classid categoryid name object type",
    "x1": "xmin x1 left minx bboxx bboxleft x x0",
    "y1": "ymin y1 top miny bboxy bboxtop y y0",
    "x2": "xmax x2 right maxx",
    "y2": "ymax y2 bottom maxy",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "width": "imagewidth imgwidth imgw width w",
    "height": "imageheight imgheight imgh height h",
    "split": "split subset set",
    "difficult": "difficult",
}
# The tables that tools write without a header: RetinaNet's, TensorFlow's, makesense.ai's, SKU-110K's, and a plain one.
_HEADERLESS = (
    "file x1 y1 x2 y2 class",
    "file width height class x1 y1 x2 y2",
    "class x1 y1 w h file width height",
    "file x1 y1 x2 y2 class width height",
    "file class x1 y1 x2 y2",
)
_BOXES = (("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h"))

Row = dict[str, str]


class Layout(NamedTuple):
    delimiter: str
    start: int
    """How many rows come before the first box."""
    columns: dict[str, int]


def find(tree: Tree) -> list[Source]:
    sources = []
    for path in tree.with_suffix(".csv", ".tsv"):
        try:
            sources += [
                Source(path, partial(_read, path, name, rows), name or None) for name, rows in _by_split(path).items()
            ]
        except InputError as error:  # it stops only whoever asks for this table
            sources.append(Source(path, partial(_fail, error)))
    return sources


def _fail(error: InputError) -> NoReturn:
    raise error


def _by_split(path: Path) -> dict[str, list[tuple[int, Row]]]:
    splits: dict[str, list[tuple[int, Row]]] = defaultdict(list)
    with reading(path):
        if not (layout := _layout(opening(path))):
            return {}
        for line, row in _rows(path, layout):
            splits[row.get("split", "")].append((line, row))
    return splits or {"": []}  # a header alone still counts, so that it is named as empty


def _split_cells(text: str, delimiter: str) -> Iterator[list[str]]:
    for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip("\0").strip() for cell in cells]


def _layout(text: str) -> Layout | None:
    """From the first row that is a header or a box. A title may come before it."""
    for delimiter in ",;\t|":
        rows = list(islice(_split_cells(text, delimiter), 200))
        for index, cells in enumerate(rows):
            if columns := _columns_by_heading(cells):
                return Layout(delimiter, index + 1, columns)
            if orders := _orders_by_content(cells):
                start = next(n for n, row in enumerate(rows) if any(is_image_file(Path(cell)) for cell in row))
                # A header that we do not know may mean any order.
                has_header = any(sum(map(bool, row)) > 3 for row in rows[:start])
                return None if has_header else Layout(delimiter, start, _only_order(orders, rows[index:]))
    return None


def _columns_by_heading(cells: list[str]) -> dict[str, int] | None:
    names = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in cells]
    free = {name: index for index, name in enumerate(names)}
    if {"x0", "x1"} <= free.keys():  # here x1 is the far side
        free = {{"x1": "x2", "y1": "y2"}.get(heading, heading): index for heading, index in free.items()}
    columns: dict[str, int] = {}
    for column, headings in _HEADINGS.items():
        heading = next((heading for heading in headings.split() if heading in free), None)
        # Beside two corners, `width` is the image's.
        if heading and not (column in ("w", "h") and "x2" in columns):
            columns[column] = free.pop(heading)
    if not {"file", "class"} <= columns.keys() or not any(set(box) <= columns.keys() for box in _BOXES):
        return None
    if repeated := [cells[index] for index in columns.values() if names.count(names[index]) > 1]:
        raise ValueError(f"two columns have the heading {repeated[0]!r}; rename one")
    return columns


def _orders_by_content(cells: list[str]) -> list[dict[str, int]]:
    filled, orders = [index for index, cell in enumerate(cells) if cell], []
    for names in map(str.split, _HEADERLESS):
        if len(filled) == len(names):
            row = {name: cells[index] for name, index in zip(names, filled, strict=True)}
            numbers = (cell for name, cell in row.items() if name not in ("file", "class"))
            if is_image_file(Path(row["file"])) and all(re.fullmatch(r"[-+\d.,eE]+", cell) for cell in numbers):
                orders.append(dict(zip(names, filled, strict=True)))
    return orders


def _only_order(orders: list[dict[str, int]], rows: list[list[str]]) -> dict[str, int]:
    """Where classes are numbers, a row fits several orders, and only boxes that make no sense tell them apart."""

    def fits(order: dict[str, int]) -> bool:
        try:
            for cells in rows:
                if len(cells) > max(order.values()) and is_image_file(Path(cells[order["file"]])):
                    _objects({name: cells[index] for name, index in order.items()})
        except ValueError:
            return False
        return True

    first, *others = list(filter(fits, orders)) or orders[:1]
    if others:
        raise ValueError(f"its columns may be {','.join(first)} or {','.join(others[0])}; say which in a header")
    return first


def _rows(path: Path, layout: Layout) -> list[tuple[int, Row]]:
    """Each row with its number, but for empty ones and repeats of the header."""
    table = list(_split_cells(path.read_text("utf-8-sig"), layout.delimiter))
    header = table[layout.start - 1] if layout.start else []
    width = max(len(header), max(layout.columns.values()) + 1)
    for line, cells in enumerate(table[layout.start :], start=layout.start + 1):
        if any(map(str.isdecimal, cells[width:])):
            raise ValueError(f"row {line} has more cells than there are columns; if its commas are decimal, use points")
    return [
        (line, {name: cells[index] if index < len(cells) else "" for name, index in layout.columns.items()})
        for line, cells in enumerate(table, start=1)
        if line > layout.start and any(cells) and cells != header and not cells[0].startswith("# ")
    ]


def _read(path: Path, subset: str, rows: list[tuple[int, Row]]) -> Annotations:
    objects: dict[str, list[Object]] = defaultdict(list)
    shapes: dict[str, tuple[int, int] | None] = {}
    with reading(path):
        for line, row in rows:
            try:
                objects[row["file"]] += _objects(row)
                if row.get("height") and row.get("width"):
                    shape = stated_shape(_number(row, "height"), _number(row, "width"))
                    if shape and shapes.setdefault(row["file"], shape) != shape:
                        raise ValueError(f"{row['file']} has another size in an earlier row; are these the box's?")
            except ValueError as error:
                raise ValueError(f"row {line}: {error}") from error
    labels = {name: partial(Labels, path, found, shapes.get(name)) for name, found in objects.items()}
    return Annotations([Record(path, name, read, subset=subset) for name, read in labels.items()])


def _objects(row: Row) -> list[Object]:
    """A row with a file and no box marks a background image."""
    columns = next(box for box in _BOXES if set(box) <= row.keys())
    if not row["file"]:
        raise ValueError("the image's name is missing")
    if not any(row[name] for name in columns) and (not row["class"] or row["class"].lower() == "background"):
        return []
    if not row["class"]:
        raise ValueError("the class is missing")
    return [Object(row["class"], _box(row, columns), flag(row.get("difficult"), "difficult"))]


def _box(row: Row, columns: Sequence[str]) -> Sequence[float]:
    x, y, third, fourth = (_number(row, name) for name in columns)
    if "cx" in columns:
        return centred_box(x, y, third, fourth)
    if "w" in columns:
        return x, y, x + third, y + fourth
    if third < x or fourth < y:
        raise ValueError("the box ends before it starts; if these are a width and a height, say so in a header")
    return x, y, third, fourth


def _number(row: Row, name: str) -> float:
    """A spreadsheet may write a decimal comma."""
    text = row[name]
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise ValueError(f"{name} is {text!r}, which may be a decimal or thousands; write a point, or no separator")
    return number(text.replace(",", ".") if re.fullmatch(r"-?\d*,\d+", text) else text or None, name)
