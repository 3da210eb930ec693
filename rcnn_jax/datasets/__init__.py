"""Labelled images, read from the files that labelling tools export."""

from rcnn_jax.datasets.dataset import Dataset, ImageFile, Note, Sample
from rcnn_jax.datasets.load import load_dataset

__all__ = ["Dataset", "ImageFile", "Note", "Sample", "load_dataset"]
