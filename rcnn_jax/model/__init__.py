"""The pure model, how a specification builds one, and its preparation for inference."""

from rcnn_jax.model.assembly import assemble, warping_model
from rcnn_jax.model.inference import Prepared, Reader
from rcnn_jax.model.prepare import fingerprint, prepare, prepared_for
from rcnn_jax.model.stages import Features, Heads, Model

__all__ = [
    "Features",
    "Heads",
    "Model",
    "Prepared",
    "Reader",
    "assemble",
    "fingerprint",
    "prepare",
    "prepared_for",
    "warping_model",
]
