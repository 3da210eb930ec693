"""From an image's labels, as written, to boxes in the upright image's pixels."""

from pathlib import Path
from typing import Literal

import numpy as np

from rcnn_jax.boxes import clip, mirror, sizes
from rcnn_jax.datasets.dataset import Note, Sample
from rcnn_jax.datasets.records import Labels
from rcnn_jax.errors import InputError
from rcnn_jax.images import Header, read_header

ImageSize = Literal["stated", "real"]
Shape = tuple[int, int]

# Tools disagree about the first and last pixel, so a difference of one means nothing.
_SLACK = 1


def make_sample(
    image_id: str | int, image: Path, labels: Labels, indices: dict[str, int], image_size: ImageSize | None
) -> tuple[Sample, list[Note]]:
    """Bring the boxes into the upright image's pixels, clip them, and drop those with no area."""
    try:
        header = read_header(image)
    except InputError:
        # Scoring another detector's results needs no images. Whatever does need this one will name it.
        header = Header(*(labels.stated_shape or (1 << 20, 1 << 20)), orientation=1)
    shape = header.height, header.width
    boxes, kinds = _in_pixels(labels, image, header, image_size)
    clipped = clip(boxes, shape).astype(np.float32)
    has_area = (sizes(clipped) > 0).all(axis=1)
    kinds += ["boxes clipped to the image"] * (has_area & (abs(clipped - boxes) > _SLACK).any(axis=1)).sum()
    kinds += ["boxes dropped for having no area"] * (~has_area).sum()
    kinds += ["shapes skipped for giving no box"] * labels.skipped
    kinds += ["background images"] * (not labels.objects)
    index = np.array([indices[found.name] for found in labels.objects], np.int32)
    difficult, crowd = np.array([found[2:] for found in labels.objects], bool).reshape(-1, 2).T
    single, crowd = has_area & ~crowd, has_area & crowd
    sample = Sample(
        image_id, image, shape, clipped[single], index[single], difficult[single], clipped[crowd], index[crowd]
    )
    return sample, [Note(kind, labels.file) for kind in kinds]


def _in_pixels(labels: Labels, image: Path, header: Header, choice: ImageSize | None) -> tuple[np.ndarray, list[str]]:
    """The boxes in the upright image, and what had to be done to them."""
    boxes = np.array([found.box for found in labels.objects], np.float64).reshape(-1, 4)
    upright, kinds = (header.height, header.width), []
    stated = labels.stated_shape or upright
    is_turned = header.orientation > 4 and _lie_crosswise(stated, upright)
    real = (header.width, header.height) if is_turned else upright
    if labels.fractions:
        boxes *= real[::-1] * 2
    elif len(boxes) and boxes.max() <= 2 < min(real) and (boxes % 1).any():
        raise InputError(f"{labels.file}: the boxes of {image.name} are fractions of the image; they must be pixels")
    elif len(boxes) and labels.stated_shape and max(abs(stated[0] - real[0]), abs(stated[1] - real[1])) > _SLACK:
        if (choice or _size_that_holds(boxes, stated, real, f"{labels.file}: {image.name}")) == "stated":
            boxes = boxes * (real[::-1] * 2) / (stated[::-1] * 2)
            kinds.append("images whose boxes were scaled from the stated size")
        else:
            kinds.append("images whose stated size was ignored")
    if is_turned:
        return _turn_upright(boxes, header), [*kinds, "images whose boxes were turned upright"]
    return boxes, kinds


def _lie_crosswise(first: Shape, second: Shape) -> bool:
    """Whether one is a portrait and the other a landscape."""
    return (first[0] - first[1]) * (second[0] - second[1]) < 0


def _size_that_holds(boxes: np.ndarray, stated: Shape, real: Shape, where: str) -> ImageSize:
    """Which of two sizes the boxes were drawn at, if only one can hold them."""
    in_stated, in_real = ((boxes[:, 2:] <= np.add(shape[::-1], _SLACK)).all() for shape in (stated, real))
    if in_real and not in_stated:
        return "real"
    if in_stated and not in_real and not _lie_crosswise(stated, real):
        return "stated"
    doubt = (
        "both sizes hold its boxes" if in_real else "may have been turned" if in_stated else "neither holds its boxes"
    )
    raise InputError(
        f"{where} is {real[1]}x{real[0]} but is stated to be {stated[1]}x{stated[0]}, and {doubt}; "
        "say which they were drawn at with --image-size stated or --image-size real (image_size= in Python)"
    )


def _turn_upright(boxes: np.ndarray, header: Header) -> np.ndarray:
    """EXIF orientations 5 to 8 transpose the stored image, then flip none, x, both or y."""
    if header.orientation in (7, 8):
        boxes = mirror(boxes, header.height)
    boxes = boxes[:, [1, 0, 3, 2]]
    return mirror(boxes, header.width) if header.orientation in (6, 7) else boxes
