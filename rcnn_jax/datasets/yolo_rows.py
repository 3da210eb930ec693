"""A YOLO label file: one object a row, in fractions of the image."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rcnn_jax.datasets.outlines import centred_box, enclosing_box
from rcnn_jax.datasets.parsing import number, read_lines
from rcnn_jax.datasets.records import Labels, Object
from rcnn_jax.errors import InputError

_SAMPLED_FILES = 50
_SLACK = 0.02


def read_labels(path: Path, classes: dict[int, str] | None, keypoints: bool = False) -> Labels:
    """Without `classes`, each index is its own name. With `keypoints`, each row is known to start with a box."""
    objects = []
    for line_number, line in enumerate(read_lines(path), start=1):
        try:
            if line:
                objects.append(parse_row(line.split()[: 5 if keypoints else None], classes))
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    return Labels(path, objects, fractions=True)


def refuse_plain_keypoints(files: Sequence[Path]) -> None:
    """Keypoints of `x y` or `x y score` look like a polygon, and only many rows together can tell them apart.

    They all have one length, and their points lie in the box that each row starts with. Read as a polygon, that
    box's size would be a corner, and now and then a stray one.
    """
    strays, lengths = [], set()
    for path in files[:_SAMPLED_FILES]:
        try:
            rows = [[float(field) for field in line.split()[1:]] for line in read_lines(path) if line]
        except ValueError:  # reading it will say what is wrong
            continue
        for row in rows:
            lengths.add(len(row))
            if len(lengths) > 1 or len(row) < 6 or not _is_box(row[:4]) or not _holds_keypoints(row):
                return
            with suppress(ValueError):  # reading it will say so
                strays += [path] * (not _holds(row, row[2:]) and not _is_pose(row))
    if strays:
        raise InputError(
            f"{strays[0]}: its rows seem to be a box and keypoints, not polygons; give `kpt_shape` in a YAML"
        )


def _holds_keypoints(row: Sequence[float]) -> bool:
    """Whether the rest of a row could be pairs, or triples and perhaps a score, of points in its box."""
    rest = row[4:]
    in_triples = [value for start in range(0, len(rest) - 2, 3) for value in rest[start : start + 2]]
    are_triples = len(rest) >= 6 and len(rest) % 3 < 2 and _holds(row, in_triples)
    return are_triples or (len(rest) % 2 == 0 and _holds(row, rest))


def _holds(row: Sequence[float], points: Sequence[float]) -> bool:
    """Whether the box that a row starts with holds these `x y` pairs. An absent point is written 0 0."""
    x1, y1, x2, y2 = centred_box(*row[:4])
    pairs = zip(points[::2], points[1::2], strict=False)
    return all((x1 - _SLACK <= x <= x2 + _SLACK and y1 - _SLACK <= y <= y2 + _SLACK) or x == y == 0 for x, y in pairs)


def parse_row(fields: list[str], classes: dict[int, str] | None) -> Object:
    index, *values = (number(field, "a field") for field in fields)
    if classes is not None and index not in classes:
        raise ValueError(f"the class index {fields[0]} is not among the {len(classes)} names")
    if len(values) < 4 or index < 0 or index % 1:
        raise ValueError(f"{len(fields)} fields; a row is `class x y width height`, or a class and a polygon's points")
    coordinates = _coordinates(values, [field.lstrip("-").isdigit() for field in fields[1:]])
    if max(coordinates) > 2:
        raise ValueError("coordinates must be fractions of the image, not pixels")
    box = centred_box(*coordinates) if len(coordinates) == 4 else enclosing_box(coordinates)
    return Object(str(int(index)) if classes is None else classes[int(index)], box)


def _coordinates(values: list[float], is_whole: list[bool]) -> list[float]:
    """A box's four values or a polygon's points, without the keypoints, score or track id that may come with them."""
    count, starts_with_box = len(values), _is_box(values[:4])
    if count == 5:
        if is_whole[0] and _is_box(values[1:]):  # the track id comes first
            return values[1:]
        if not starts_with_box and _is_box(values[1:]):
            raise ValueError("6 fields, of which the second may be a score; a score must come last")
        return values[:4]
    has_score_and_track = count == 6 and starts_with_box and is_whole[-1] and values[-1] > 0
    if has_score_and_track or _is_pose(values):
        return values[:4]
    if count % 2:
        return values[:-1]
    return values[:-2] if count > 4 and is_whole[-1] and values[-1] >= 2 else values


def _is_pose(values: list[float]) -> bool:
    """Whether a box is followed by keypoints, each x, y and a visibility of 0, 1 or 2."""
    visibilities, is_whole_points = set(values[6::3]), len(values) % 3 == 1
    if visibilities and visibilities <= {0, 1, 2}:
        return 2 in visibilities or (is_whole_points and _is_box(values[:4]))
    points = [value for place, value in enumerate(values[4:]) if place % 3 < 2]
    if is_whole_points and len(values) % 2 and _is_box(values[:4]) and _holds(values, points):
        raise ValueError("may be keypoints, or a polygon and a score; give `kpt_shape` in a YAML, or drop the score")
    return False


def _is_box(values: Sequence[float]) -> bool:
    """Whether a centre and a size make a box that lies in the image, give or take a little."""
    return min(values[2:]) > 0 and all(-0.05 <= side <= 1.05 for side in centred_box(*values))
