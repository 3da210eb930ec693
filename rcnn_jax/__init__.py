"""R-CNN as functions over arrays.

Names are imported on first use, so that neither `import rcnn_jax` nor Selective Search loads JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcnn_jax.datasets import Dataset as Dataset
    from rcnn_jax.datasets import load_dataset as load_dataset
    from rcnn_jax.detections import Detections as Detections
    from rcnn_jax.detector import Detector as Detector
    from rcnn_jax.errors import InputError as InputError
    from rcnn_jax.evaluation.comparison import compare as compare
    from rcnn_jax.evaluation.report import evaluate as evaluate
    from rcnn_jax.images import load_image as load_image
    from rcnn_jax.model.features import region_features as region_features
    from rcnn_jax.networks import Network as Network
    from rcnn_jax.networks import load_network as load_network
    from rcnn_jax.pictures import draw as draw
    from rcnn_jax.proposals import Strategy as Strategy
    from rcnn_jax.proposals import propose as propose
    from rcnn_jax.proposals import segment as segment
    from rcnn_jax.recipe import PAPER as PAPER
    from rcnn_jax.recipe import QUICK as QUICK
    from rcnn_jax.recipe import Recipe as Recipe
    from rcnn_jax.storage import Cache as Cache
    from rcnn_jax.training import train as train
    from rcnn_jax.video import Video as Video
    from rcnn_jax.video import detect_video as detect_video
    from rcnn_jax.video import write_video as write_video

_MODULES = {
    "datasets": ("Dataset", "load_dataset"),
    "detections": ("Detections",),
    "detector": ("Detector",),
    "errors": ("InputError",),
    "evaluation.comparison": ("compare",),
    "evaluation.report": ("evaluate",),
    "images": ("load_image",),
    "networks": ("Network", "load_network"),
    "pictures": ("draw",),
    "proposals": ("Strategy", "propose", "segment"),
    "recipe": ("PAPER", "QUICK", "Recipe"),
    "model.features": ("region_features",),
    "storage": ("Cache",),
    "training": ("train",),
    "video": ("Video", "detect_video", "write_video"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
