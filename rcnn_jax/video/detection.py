"""A detector over a video's frames. Each frame's result goes to the cache, so a rerun does only what is left."""

import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from rcnn_jax.datasets import ImageFile
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError
from rcnn_jax.storage import Arrays, Cache, digest, file_digest
from rcnn_jax.stream import parallel_map, progress
from rcnn_jax.video.reading import Frame, Video

if TYPE_CHECKING:
    from rcnn_jax.detector.model import Detector, Threshold

log = logging.getLogger(__name__)

_STAGE = "frames"
# A detector spreads one frame over the cores; a second frame fills the gaps.
_FRAMES_AT_ONCE = 2


def detect_video(
    detector: "Detector",
    video: Video | str | PathLike[str],
    threshold: "Threshold" = "default",
    cache: Cache | None = None,
) -> Iterator[tuple[Frame, Detections]]:
    """Yield each frame with the objects in it. Give `Video(path, every=N)` to take every Nth."""
    video = video if isinstance(video, Video) else Video(video)
    return VideoRun(detector, video, detector.least_score(threshold), cache or Cache()).frames()


def run_videos(
    detector: "Detector", videos: Mapping[str, Path], every: int, least_score: float | None, cache: Cache
) -> tuple[list["VideoRun"], list[str]]:
    """A completed run for each named video that has frames, and the messages about those that were not read whole."""
    runs, failures = [], []
    for name, path in videos.items():
        try:
            run = VideoRun(detector, Video(path, every), least_score, cache, name)
            run.complete()
        except InputError as error:
            log.error(error)
            failures.append(str(error))
        else:
            runs.append(run)
            failures += filter(None, [run.video.damage])
    return runs, failures


class VideoRun:
    """Once it has been completed, iterates any number of times over each frame's id and detections."""

    def __init__(
        self, detector: "Detector", video: Video, least_score: float | None, cache: Cache, name: str = ""
    ) -> None:
        self.detector, self.video, self.least_score, self.cache = detector, video, least_score, cache
        self.name, self.times = name or video.path.stem, dict[int, float]()
        self._key = digest(file_digest(video.path), detector.fingerprint, type(detector).__call__, Video, VideoRun)

    def __iter__(self) -> Iterator[tuple[ImageFile, Detections]]:
        for number, time in self.times.items():
            arrays = self.cache.load(_STAGE, (self._key, number))
            if arrays is None:  # damaged or deleted since
                arrays = self._fetch(next(frame for frame in self.video if frame.number == number))
            yield self.file(number, time), self._shown(arrays)

    def file(self, number: int, time: float) -> ImageFile:
        return ImageFile(f"{self.name}#{number}", self.video.path, number, time)

    def last_file(self) -> ImageFile:
        return self.file(*max(self.times.items()))

    def frames(self) -> Iterator[tuple[Frame, Detections]]:
        """Decode the video, and detect in those frames whose results the cache lacks."""
        return parallel_map(lambda frame: (frame, self._shown(self._fetch(frame))), self.video, _FRAMES_AT_ONCE)

    def complete(self) -> None:
        """Do the long work."""
        reused = self.cache.reused()[_STAGE]
        frames = progress(self.frames(), self.video.path.name, self.video.stated_count)
        self.times = {frame.number: frame.time for frame, _ in frames}
        if reused := self.cache.reused()[_STAGE] - reused:
            log.info(f"Reused from the cache: detections of {reused:,} frames.")

    def _fetch(self, frame: Frame) -> Arrays:
        def compute() -> Arrays:
            found = self.detector(frame.image, None)
            return {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}

        return self.cache.fetch(_STAGE, (self._key, frame.number), compute)

    def _shown(self, arrays: Arrays) -> Detections:
        found = Detections(arrays["boxes"], arrays["scores"], arrays["labels"], self.detector.classes)
        return found.above(self.least_score)
