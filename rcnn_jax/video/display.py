"""From a decoded frame to the picture that a player shows."""

from fractions import Fraction
from typing import Any

import numpy as np

from rcnn_jax.images.header import make_header

_UNSPECIFIED = 2
_HIGH_DYNAMIC_RANGE = (16, 18)  # the transfer curves PQ and HLG


class Display:
    """Gives a stream's frames their colours, square pixels and their turn, none of which a decoder does."""

    def __init__(self, first: Any, pixel_aspect: Fraction) -> None:
        from av.video.reformatter import VideoReformatter

        self._pixel_aspect, self._reformatter = pixel_aspect, VideoReformatter()
        self._tone_mapper = _tone_mapper(first) if first.color_trc in _HIGH_DYNAMIC_RANGE else None
        # `frame.rotation` alone would miss a mirrored picture.
        matrix = first.side_data.get("DISPLAYMATRIX")
        self._matrix = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3) if matrix else np.eye(3)

    def __call__(self, frame: Any) -> np.ndarray:
        width = max(round(frame.width * self._pixel_aspect), 1)
        make_header(frame.height, width, None)  # refuses more pixels than an image may have
        if self._tone_mapper:
            self._tone_mapper.vpush(frame)
            frame = self._tone_mapper.vpull()
        # Players take high-definition video that names no colour matrix to have BT.709's.
        assumed = "ITU709" if frame.colorspace == _UNSPECIFIED and min(frame.height, frame.width) >= 720 else None
        rgb = self._reformatter.reformat(
            frame, width, format="rgb24", src_colorspace=assumed, src_color_range=frame.color_range
        )
        return np.ascontiguousarray(_turned(rgb.to_ndarray(), self._matrix))


def _turned(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A display matrix moves the pixel (x, y) to (a x + c y, b x + d y). It is taken to the nearest quarter turn."""
    (a, b), (c, d) = matrix[:2, :2].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _tone_mapper(first: Any) -> Any:
    """A filter that brings HDR, as phones now record, to an ordinary screen's range. Without it, all looks pale."""
    from av.filter import Graph

    graph = Graph()
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=Fraction(1))
    # The `perceptual` intent would keep the highlights, but darken all else.
    mapping = graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric")
    graph.link_nodes(source, mapping, graph.add("format", "rgb24"), graph.add("buffersink")).configure()
    return graph
