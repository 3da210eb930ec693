"""A folder of results for many images."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from rcnn_jax.datasets import Dataset, ImageFile
from rcnn_jax.detections import Detections
from rcnn_jax.evaluation import files
from rcnn_jax.images import load_image
from rcnn_jax.pictures import draw, save_picture
from rcnn_jax.storage import check_replaceable, safe_name
from rcnn_jax.stream import parallel_map, progress

log = logging.getLogger(__name__)

_NAMES = {"json": "detections.json", "csv": "detections.csv", "coco": "coco_results.json"}


class Export:
    """Made before the detector runs, so that a name already taken is refused before the long work."""

    def __init__(self, folder: Path, formats: Collection[str], dataset: Dataset, classes: Sequence[str]) -> None:
        self.folder, self.formats, self.images = folder, formats, len(dataset.files)
        self.category_ids = files.category_ids(dataset, classes)
        self.voc_paths = files.voc_paths(folder, dataset.split, classes) if "voc" in formats else {}
        for path in [*self.voc_paths.values(), *(folder / name for form, name in _NAMES.items() if form in formats)]:
            check_replaceable(path)
        for file in dataset.files if "pictures" in formats else ():
            check_replaceable(self.picture_path(file))
        if "coco" in formats and (unknown := [name for name in classes if name not in self.category_ids]):
            log.warning(f"The COCO results leave out classes that the data set lacks: {', '.join(unknown)}.")

    def picture_path(self, file: ImageFile) -> Path:
        return self.folder / f"{safe_name(file.id)}.rcnn.jpg"

    def write(self, found: files.Found) -> None:
        if "json" in self.formats:
            files.write_json(self.folder / _NAMES["json"], found)
        if "csv" in self.formats:
            files.write_csv(self.folder / _NAMES["csv"], found)
        if "coco" in self.formats:
            files.write_coco(self.folder / _NAMES["coco"], found, self.category_ids)
        files.write_voc(self.voc_paths, found)
        if "pictures" in self.formats:
            for _ in progress(parallel_map(self._draw, found), "pictures", self.images):
                pass

    def _draw(self, item: tuple[ImageFile, Detections]) -> None:
        file, detections = item
        save_picture(self.picture_path(file), draw(load_image(file.path, file.page), detections))
