"""A video file's frames, each with its own time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_jax.errors import InputError, optional_module
from rcnn_jax.images.files import decoding
from rcnn_jax.video.display import Display

log = logging.getLogger(__name__)

# How many seconds before its stated end a whole file may stop, beyond its last frame.
_SLACK = 0.25
_NO_VIDEO = "not a video, or cut short before its index was written"


class Frame(NamedTuple):
    """One picture of a video."""

    number: int
    """Counted from 0, among all the video's frames."""
    time: float
    """Seconds from the start, as a player counts them."""
    duration: float
    """Seconds until the next frame that was taken, or until the end."""
    image: np.ndarray
    """uint8 (H, W, 3), as a player shows it: upright, with square pixels."""


class Video:
    """Iterates, any number of times, over every `every`th frame of a file. Only a few are in memory at once.

    A file that is cut short or damaged gives its good frames. The message is logged, and kept as `damage`.
    """

    def __init__(self, path: str | PathLike[str], every: int = 1) -> None:
        if not isinstance(every, int | np.integer) or every < 1:
            raise InputError(f"every must be a whole number of frames, at least 1; got {every!r}")
        self.path, self.every = Path(path), every
        self.damage: str | None = None
        with opened(self.path) as container:
            self.stated_count: int | None = -(-_pictures(container).frames // every) or None
            """How many frames the header promises. Many formats do not say, and it may be wrong."""

    def __repr__(self) -> str:
        return f"Video({str(self.path)!r}, every={self.every})"

    def __iter__(self) -> Iterator[Frame]:
        with opened(self.path) as container:
            stream, held = _pictures(container), None
            for number, (time, length, frame) in enumerate(_timed(self._decoded(container, stream), stream)):
                if number == 0:
                    display = Display(frame, Fraction(stream.sample_aspect_ratio or 1))
                if number % self.every == 0:
                    if held:
                        yield held._replace(duration=time - held.time)
                    held = Frame(number, time, length, display(frame))
            if not held:
                raise InputError(f"{self.path}: none of its frames can be read")
            yield held._replace(duration=time + length - held.time)

    def _decoded(self, container: Any, stream: Any) -> Iterator[Any]:
        """The frames that decode whole."""
        from av import FFmpegError

        for packet in self._packets(container, stream):
            try:
                frames = stream.decode(packet)
            except FFmpegError:
                self._note_damage()
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self._note_damage()
                else:
                    yield frame

    def _packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """The stream's whole packets, then None, which makes the decoder give up the frames that it still holds."""
        from av import FFmpegError

        reached, count = 0.0, 0
        try:
            for packet in (packet for packet in container.demux() if packet.size):
                reached = max(reached, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
                if packet.is_corrupt:
                    self._note_damage()
                elif packet.stream_index == stream.index:
                    count += 1
                    yield packet
        except FFmpegError:
            self._note_damage()
        # Most cut files just end, with no error.
        if reached + reached / max(count, 1) + _SLACK < _stated_end(container, stream):
            self._note_damage()
        yield None

    def _note_damage(self) -> None:
        if not self.damage:
            self.damage = f"{self.path}: damaged or cut short; only its good frames are read"
            log.error(self.damage)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """PyAV's container for a file. Whatever goes wrong in reading it becomes a message that names it."""
    av = optional_module("av", f"{path}: a video")
    with decoding(path):
        try:
            # A playlist under a video's name must not reach the network.
            container = av.open(path, container_options={"protocol_whitelist": "file"})
        except (av.InvalidDataError, av.EOFError):
            raise InputError(f"{path}: {_NO_VIDEO}") from None
        with container:
            yield container


def start_of(container: Any) -> float:
    """The timestamp, in seconds, that a player calls zero."""
    return (container.start_time or 0) / 1e6


def _pictures(container: Any) -> Any:
    """The main video stream. An album's cover is not one."""
    stream = container.streams.best("video")
    if stream is None or stream.disposition & stream.disposition.attached_pic:
        raise ValueError(_NO_VIDEO)
    if stream.codec_context is None:
        raise ValueError("its video is in a codec that FFmpeg cannot decode")
    return stream


def _stated_end(container: Any, stream: Any) -> float:
    """In seconds. A cut AVI file's duration is that of what is left, but its count of frames is the whole's."""
    return (
        float(stream.frames * stream.time_base) if container.format.name == "avi" else (container.duration or 0) / 1e6
    )


def _timed(frames: Iterator[Any], stream: Any) -> Iterator[tuple[float, float, Any]]:
    """Each frame after its time and length. One with no timestamp, or one that goes back, follows the frame before."""
    # AVI stores only the times of decoding. They are in order, but late by as many frames as the decoder holds back.
    is_avi = stream.container.format.name == "avi"
    start, usual = start_of(stream.container), 1 / float(stream.guessed_rate or 25)
    time, length = -usual, usual
    for frame in frames:
        stamp = frame.dts if is_avi else frame.best_effort_timestamp
        if is_avi and time < 0:
            start = float((stamp or 0) * stream.time_base)
        stated = None if stamp is None else max(round(float(stamp * stream.time_base) - start, 6), 0.0)
        time = stated if stated is not None and stated > time else round(time + length, 6)
        length = float(frame.duration * stream.time_base) or usual
        yield time, length, frame
