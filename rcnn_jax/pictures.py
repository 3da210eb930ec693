"""Boxes drawn on images."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rcnn_jax.boxes import rescale
from rcnn_jax.images import ImageLike, as_image, fitted_shape, load_image, resize, shrink
from rcnn_jax.storage import output_file
from rcnn_jax.stream import parallel_map

if TYPE_CHECKING:
    from rcnn_jax.datasets import Sample
    from rcnn_jax.detections import Detections

Colour = tuple[int, int, int]
WHITE, RED, GREEN, YELLOW = (255, 255, 255), (255, 92, 80), (80, 230, 110), (255, 214, 10)
# Each is as far as can be, by CIEDE2000, from white and from those before it, among colours that black text shows on.
_PALETTE = (
    "fd3 c1f e30 095 08c f9b 3f0 973 0dd bbf fa7 e26 ac9 87a 7cf 890 "
    "099 0fb e8f d90 b76 78f ffb 3b0 f3b bd2 fcf cb7 d72 b79 4b9 f77"
)
_PREVIEW_SIDE = 560


class Preview(NamedTuple):
    """A small copy of an image. It is compressed, so that thousands can be kept."""

    jpeg: bytes
    shape: tuple[int, ...]
    """The whole image's."""

    @staticmethod
    def of(image: np.ndarray) -> "Preview":
        step = max(max(image.shape[:2]) // (2 * _PREVIEW_SIDE), 1)  # so that a huge image costs no more
        return Preview(_as_jpeg(shrink(image[::step, ::step], _PREVIEW_SIDE)), image.shape)

    def drawn(self, detections: "Detections") -> bytes:
        """A JPEG of the copy with these detections on it."""
        small, colours = as_image(Image.open(io.BytesIO(self.jpeg))), list(map(class_colour, detections.labels))
        boxes = rescale(detections.boxes, self.shape, small.shape)
        return _as_jpeg(draw_boxes(small, boxes, colours, captions_of(detections)))


def class_colour(label: int) -> Colour:
    """A colour that is easily told from those of the other classes. After 32 classes they repeat."""
    colours = _PALETTE.split()
    red, green, blue = (17 * int(digit, 16) for digit in colours[label % len(colours)])
    return red, green, blue


def draw(image: ImageLike, detections: "Detections") -> np.ndarray:
    """A copy of the image with each detection's box, class and score."""
    return draw_boxes(
        as_image(image), detections.boxes, [class_colour(n) for n in detections.labels], captions_of(detections)
    )


def captions_of(detections: "Detections") -> list[str]:
    return [f"{name} {score:.2f}" for name, score in zip(detections.names, detections.scores, strict=True)]


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    colours: Sequence[Colour],
    captions: Sequence[str] = (),
    width: int | None = None,
) -> np.ndarray:
    """Earlier boxes are drawn on top. No caption covers another: one that finds no room on its box is left out."""
    picture = Image.fromarray(image)
    pen, font = ImageDraw.Draw(picture), _font(max(11, max(picture.size) // 42))
    for (x1, y1, x2, y2), colour in reversed(list(zip(boxes.tolist(), colours, strict=True))):
        corners = x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)
        pen.rectangle(corners, outline=colour, width=width or max(2, max(picture.size) // 250))
    taken = np.zeros(image.shape[:2], bool)
    for box, colour, caption in zip(boxes.tolist(), colours, captions, strict=False):
        text = " ".join(caption.split())
        length, height = math.ceil(font.getlength(text)) + 6, round(font.size * 1.3)
        if place := _take_room(taken, box, length, height):
            left, top = place
            pen.rectangle((left, top, left + length - 1, top + height - 1), fill=colour)
            pen.text((left + 3, top + height / 2), text, "black", font, anchor="lm")
    return np.asarray(picture)


def _take_room(taken: np.ndarray, box: Sequence[float], length: int, height: int) -> tuple[int, int] | None:
    """The top left of the first free place for a caption at one of the box's corners, which is then marked as taken."""
    x1, y1, x2, y2 = map(int, box)
    for x, y in product((x1, x2 - length), (y1 - height, y1, y2 - height, y2)):
        left, top = max(min(x, taken.shape[1] - length), 0), max(min(y, len(taken) - height), 0)
        room = taken[top : top + height, left : left + length]
        if not room.any():
            room[:] = True
            return left, top
    return None


def thumbnail(
    image: np.ndarray,
    side: int,
    boxes: np.ndarray,
    colours: Sequence[Colour],
    captions: Sequence[str] = (),
    width: int | None = None,
) -> np.ndarray:
    """The image scaled to a longer side of `side`, with boxes drawn at that size."""
    small = resize(image, fitted_shape(image.shape, side))
    return draw_boxes(small, rescale(boxes, image.shape, small.shape), colours, captions, width)


def segment_colours(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """uint8 `(labels, 3)`: each label's mean colour."""
    sums = np.column_stack([np.bincount(labels.ravel(), channel.ravel()) for channel in image.transpose(2, 0, 1)])
    return np.rint(sums / np.maximum(np.bincount(labels.ravel()), 1)[:, None]).astype(np.uint8)


def mean_colours(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each segment in its mean colour, with a dark border."""
    picture = segment_colours(image, labels)[labels]
    border = (np.diff(labels, axis=0, prepend=labels[:1]) != 0) | (np.diff(labels, axis=1, prepend=labels[:, :1]) != 0)
    picture[border] //= 2
    return picture


def strip(pictures: Mapping[str, np.ndarray]) -> np.ndarray:
    """Pictures side by side, each above its caption."""
    tiles = []
    for caption, image in pictures.items():
        tile = Image.fromarray(np.pad(image, [(0, 40), (0, 0), (0, 0)], constant_values=255))
        ImageDraw.Draw(tile).text((tile.width / 2, tile.height - 18), caption, "black", _font(22), anchor="mm")
        tiles.append(np.asarray(tile))
    return mosaic(tiles, len(tiles), gap=8)


def mosaic(tiles: Sequence[np.ndarray], columns: int, gap: int = 4) -> np.ndarray:
    """Pictures in a grid on white, each centred in its cell."""
    height, width = (max(tile.shape[axis] for tile in tiles) + gap for axis in (0, 1))
    sheet = np.full(
        (math.ceil(len(tiles) / columns) * height + gap, min(columns, len(tiles)) * width + gap, 3), 255, np.uint8
    )
    for index, tile in enumerate(tiles):
        top = index // columns * height + (height + gap - tile.shape[0]) // 2
        left = index % columns * width + (width + gap - tile.shape[1]) // 2
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def contact_sheet(samples: Sequence["Sample"], classes: Sequence[str], most: int = 48) -> np.ndarray:
    """Evenly spaced samples with their boxes."""

    def tile(sample: "Sample") -> np.ndarray:
        colours, names = ([class_colour(label) for label in sample.labels], [classes[label] for label in sample.labels])
        return thumbnail(load_image(sample.path), 280, sample.boxes, colours, names)

    return mosaic(list(parallel_map(tile, samples[:: math.ceil(len(samples) / most)])), columns=6)


def save_picture(path: Path, image: np.ndarray) -> None:
    """As PNG if the name says so, or else as JPEG."""
    with output_file(path) as file:
        Image.fromarray(image).save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)


def sample_photograph() -> Path:
    """A public-domain portrait of Grace Hopper, which matplotlib ships."""
    return _matplotlib_data() / "sample_data" / "grace_hopper.jpg"


def _as_jpeg(image: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(image).save(content, "JPEG", quality=85)
    return content.getvalue()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_matplotlib_data() / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def _matplotlib_data() -> Path:
    import matplotlib

    return Path(matplotlib.get_data_path())
