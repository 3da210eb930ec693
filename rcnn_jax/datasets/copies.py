"""The images of a data set that we write: their names, and files that every tool shows alike."""

import io
import re
from collections.abc import Iterable
from itertools import count

import numpy as np
from PIL import Image

from rcnn_jax.datasets.dataset import ImageFile
from rcnn_jax.datasets.words import folded
from rcnn_jax.images import load_image, read_header
from rcnn_jax.images.files import decoding
from rcnn_jax.storage import safe_name

# Illegal on some system; or, as with # and %, misread by tools that put names into addresses.
_AWKWARD = re.compile(r'[\x00-\x1f<>:"/\\|?*%#\ud800-\udfff]|^[. ]|[. ]$')


def copy_names(files: Iterable[ImageFile]) -> dict[ImageFile, str]:
    """An image keeps its name if it can. All stems differ, even in a file system that ignores case."""
    names, taken = {}, {"classes"}  # YOLO's class list lies among its labels
    for file in files:
        stem, suffix = _stem(file), _suffix(file)
        for name in (f"{stem}_{number}" if number > 1 else stem for number in count(1)):
            if taken.isdisjoint(spellings := {folded(name), folded(name + suffix)}):
                break
        names[file] = name + suffix
        taken |= spellings
    return names


def copy_of(file: ImageFile, frame: np.ndarray | None) -> tuple[bytes, tuple[int, int]]:
    """A copy's content and shape. Tools disagree about EXIF turns, transparency and depth, so those are applied."""
    if frame is None and _is_plain(file):
        return file.path.read_bytes(), read_header(file.path)[:2]
    picture, content = Image.fromarray(load_image(file.path, file.page) if frame is None else frame), io.BytesIO()
    picture.save(content, "PNG" if _suffix(file).lower() == ".png" else "JPEG", quality=95)
    return content.getvalue(), (picture.height, picture.width)


def _stem(file: ImageFile) -> str:
    """`a/1.jpg` gives `a_1_jpg` if another image is also `1`; a video's frames sort in their order."""
    stem = file.id if isinstance(file.id, str) else file.path.stem
    if file.time is not None:
        stem = f"{stem.rpartition('#')[0]}_{file.page:06}"
    elif stem != file.path.stem:
        stem = stem.replace(".", "_")
    return safe_name(_AWKWARD.sub("_", stem))


def _suffix(file: ImageFile) -> str:
    """Photographs become JPEG, and all else PNG, which loses nothing."""
    suffix = file.path.suffix
    if suffix.lower() in (".jpg", ".jpeg", ".png"):
        return suffix
    return ".jpg" if file.time is not None or suffix.lower() in (".heic", ".heif", ".jfif", ".mpo") else ".png"


def _is_plain(file: ImageFile) -> bool:
    """Whether the file is an upright, opaque, 8-bit JPEG or PNG, as its name says."""
    if file.page or _suffix(file) != file.path.suffix or read_header(file.path).orientation != 1:
        return False
    with decoding(file.path), file.path.open("rb") as stream:
        if not stream.peek(4).startswith(b"\x89PNG" if file.path.suffix.lower() == ".png" else b"\xff\xd8"):
            return False
        picture = Image.open(stream)
        if picture.format != "PNG":
            return picture.mode in ("RGB", "L")
        return picture.tile[0].args in ("RGB", "L") and not {"transparency", "loop"} & picture.info.keys()
