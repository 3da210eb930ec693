"""Frames to a file that a browser plays: H.264 in MP4, with its index at the start."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from rcnn_jax.errors import InputError, optional_module
from rcnn_jax.images import as_image
from rcnn_jax.storage import output_file
from rcnn_jax.video.reading import Frame
from rcnn_jax.video.sound import Sound

_TICKS = 90_000
"""In a second. The usual frame rates all divide it, or nearly."""
_BT709, _LIMITED_RANGE = 1, 1


def write_video(path: str | PathLike[str], frames: Iterable[Frame], sound: str | PathLike[str] | None = None) -> None:
    """Write frames to an MP4 file, each at its own time, with the sound of the video `sound`.

    The size is the first frame's, and an odd side gains a pixel. Frames of another size are fitted inside it.
    """
    av, frames = optional_module("av", f"{path}: a video"), iter(frames)
    with output_file(Path(path)) as file:
        if (first := next(frames, None)) is None:
            raise InputError(f"{path}: there are no frames to write")
        with av.open(Path(file.name), "w", "mp4", container_options={"movflags": "+faststart"}) as output:
            pictures = _Pictures(output, as_image(first.image).shape)
            track = Sound(Path(sound), output) if sound else None
            for frame in chain([first], frames):
                pictures.write(frame)
                if track:
                    track.write_until(frame.time + frame.duration)
            pictures.finish()
            if track:
                track.finish()


class _Pictures:
    """The video stream. Left to its defaults, PyAV would scale it to 640x480 and round its times to 1/24 s."""

    def __init__(self, output: Any, shape: tuple[int, ...]) -> None:
        self._output, self._shape = output, shape
        # Without B-frames, packets are in the order of display, and each can carry its frame's duration.
        self._stream = output.add_stream("libx264", 30, {"preset": "veryfast", "crf": "20", "bf": "0"})
        codec = self._stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in shape[:2])
        codec.pix_fmt, codec.time_base, codec.color_range = "yuv420p", Fraction(1, _TICKS), _LIMITED_RANGE
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._durations: dict[int, int] = {}
        self._last_tick = -1

    def write(self, frame: Frame) -> None:
        from av import VideoFrame

        picture = VideoFrame.from_ndarray(_fitted(as_image(frame.image), self._shape), "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range=_LIMITED_RANGE
        )
        picture.pts = self._last_tick = max(round(frame.time * _TICKS), self._last_tick + 1)
        picture.time_base = Fraction(1, _TICKS)
        self._durations[picture.pts] = max(round(frame.duration * _TICKS), 1)
        self._encode(picture)

    def finish(self) -> None:
        self._encode(None)

    def _encode(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts)
            self._output.mux(packet)


def _fitted(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The image at this shape, then padded to even sides: H.264 keeps one colour for each 2x2 pixels."""
    height, width = shape[:2]
    if image.shape != shape:
        image = np.asarray(ImageOps.pad(Image.fromarray(image), (width, height)))
    return np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
