"""A video's sound, carried over to another."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rcnn_jax.video.reading import opened, start_of

log = logging.getLogger(__name__)

_RATE = 48_000
# At some bit rates, the default coder never returns from a tone that follows silence.
_OPTIONS = {"aac_coder": "fast"}


class Sound:
    """Encodes a file's main sound track, if it has one, as stereo AAC, which every browser plays."""

    def __init__(self, source: Path, output: Any) -> None:
        self._output, self._frames = output, _resampled(source)
        self._next = next(self._frames, None)
        self._stream = output.add_stream("aac", _RATE, _OPTIONS, layout="stereo") if self._next else None

    def write_until(self, time: float) -> None:
        """Keep pace with the pictures, so that neither waits in memory for the other."""
        while self._stream and self._next and self._next.time < time:
            self._output.mux(self._stream.encode(self._next))
            self._next = next(self._frames, None)

    def finish(self) -> None:
        if self._stream:
            self._output.mux(self._stream.encode(None))


def _resampled(source: Path) -> Iterator[Any]:
    """The sound from time zero, with silence wherever it starts late or has a gap."""
    from av import FFmpegError

    with opened(source) as container:
        graph = None
        try:
            for frame in _decoded(container):
                graph = graph or _resampler(frame, start_of(container))
                yield from _filtered(graph, frame)
            yield from _filtered(graph, None) if graph else ()
        except (FFmpegError, ValueError):
            log.warning(f"{source}: some of its sound cannot be read, and is left out.")


def _decoded(container: Any) -> Iterator[Any]:
    from av import InvalidDataError

    stream = container.streams.best("audio")
    if stream and stream.codec_context is None:
        raise ValueError("no decoder")
    for packet in container.demux(stream) if stream else ():
        try:
            yield from packet.decode()
        except InvalidDataError:  # a damaged packet leaves a gap
            continue


def _resampler(first: Any, start: float) -> Any:
    from av.filter import Graph

    graph = Graph()
    graph.link_nodes(
        graph.add_abuffer(first, time_base=first.time_base),
        graph.add("asetpts", f"PTS-({start:f})/TB"),
        graph.add("aresample", f"{_RATE}:async=1:first_pts=0"),
        graph.add("aformat", "sample_fmts=fltp:channel_layouts=stereo"),
        graph.add("abuffersink"),
    ).configure()
    return graph


def _filtered(graph: Any, frame: Any) -> Iterator[Any]:
    graph.push(frame)
    while True:
        try:
            yield graph.pull()
        except (BlockingIOError, EOFError):  # it wants more, or has had all
            return
