"""A folder of results for many images and videos."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

from rcnn_jax.datasets import Dataset, ImageFile
from rcnn_jax.datasets.labelled_folder import Item, LabelledFolder
from rcnn_jax.datasets.writers import WRITERS
from rcnn_jax.detections import Detections
from rcnn_jax.errors import InputError
from rcnn_jax.evaluation import files
from rcnn_jax.images import load_image
from rcnn_jax.pictures import draw, save_picture
from rcnn_jax.storage import check_replaceable, safe_name
from rcnn_jax.stream import parallel_map, progress
from rcnn_jax.video import VideoRun, write_video

log = logging.getLogger(__name__)

_NAMES = {"json": "detections.json", "csv": "detections.csv", "coco": "coco_results.json"}


class Export:
    """Made before the detector runs, so that a name already taken is refused before the long work."""

    def __init__(
        self,
        folder: Path,
        formats: Collection[str],
        dataset: Dataset,
        classes: Sequence[str],
        videos: Sequence[str] = (),
    ) -> None:
        if videos and (scored := next((name for name in ("coco", "voc") if name in formats), None)):
            raise InputError(f"the format {scored} is for scoring images; for a video, choose csv or {scored}-dataset")
        self.folder, self.formats, self.images = folder, formats, len(dataset.files)
        self.category_ids = files.category_ids(dataset, classes)
        self.voc_paths = files.voc_paths(folder, dataset.split, classes) if "voc" in formats else {}
        for path in [*self.voc_paths.values(), *(folder / name for form, name in _NAMES.items() if form in formats)]:
            check_replaceable(path)
        if "pictures" in formats:
            for path in chain(map(self.picture_path, dataset.files), map(self.video_path, videos)):
                check_replaceable(path)
        self.labels = LabelledFolder(folder, formats, classes) if WRITERS.keys() & formats else None
        if "coco" in formats and (unknown := [name for name in classes if name not in self.category_ids]):
            log.warning(f"The COCO results leave out classes that the data set lacks: {', '.join(unknown)}.")

    def picture_path(self, file: ImageFile) -> Path:
        return self.folder / f"{safe_name(file.id)}.rcnn.jpg"

    def video_path(self, name: str) -> Path:
        return self.folder / f"{safe_name(name)}.rcnn.mp4"

    def write(self, found: files.Found, videos: Sequence[VideoRun] = ()) -> None:
        """The data set goes first, as it may yet be refused."""
        if self.labels:
            self.labels.write((file for file, _ in chain(found, *videos)), _with_frames(found, videos))
        if "json" in self.formats:
            files.write_json(self.folder / _NAMES["json"], chain(found, *videos))
        if "csv" in self.formats:
            files.write_csv(self.folder / _NAMES["csv"], chain(found, *videos), has_frames=bool(videos))
        if "coco" in self.formats:
            files.write_coco(self.folder / _NAMES["coco"], found, self.category_ids)
        files.write_voc(self.voc_paths, found)
        if "pictures" in self.formats:
            for _ in progress(parallel_map(self._draw, found), "pictures", self.images):
                pass
            for run in videos:
                self._draw_video(run)

    def _draw(self, item: tuple[ImageFile, Detections]) -> None:
        file, detections = item
        save_picture(self.picture_path(file), draw(load_image(file.path, file.page), detections))

    def _draw_video(self, run: VideoRun) -> None:
        path = self.video_path(run.name)
        drawn = (frame._replace(image=draw(frame.image, detections)) for frame, detections in run.frames())
        write_video(path, progress(drawn, path.name, len(run.times)), sound=run.video.path)


def _with_frames(found: files.Found, videos: Sequence[VideoRun]) -> Iterator[Item]:
    yield from ((file, detections, None) for file, detections in found)
    for run in videos:
        yield from ((run.file(frame.number, frame.time), some, frame.image) for frame, some in run.frames())
