"""From a box to the input of the region layers: by warping it, or by pooling it from a shared map."""

from rcnn_jax.regions.align import Align
from rcnn_jax.regions.pooling import Pool
from rcnn_jax.regions.roi import Roi
from rcnn_jax.regions.warping import Warp, warp_regions

__all__ = ["Align", "Pool", "Roi", "Warp", "warp_regions"]
