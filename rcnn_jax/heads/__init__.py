"""SVMs and box regressors: fitted on arrays, applied to arrays."""

from rcnn_jax.heads.linear import Linear, feature_scale
from rcnn_jax.heads.ridge import fit_ridge
from rcnn_jax.heads.svm import fit_svms, hinge_loss, svm_objective

__all__ = ["Linear", "feature_scale", "fit_ridge", "fit_svms", "hinge_loss", "svm_objective"]
