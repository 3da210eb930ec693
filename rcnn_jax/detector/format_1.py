"""Models of format 1 saved presets by name, and left absent settings to the defaults. Both stand here as they were."""

from itertools import product
from typing import Any

from rcnn_jax.recipe import OWN_WEIGHTS

_DEFAULTS: dict[str, Any] = {
    "network": "resnet18",
    "weights": "imagenet",
    "precision": "float32",
    "storage": "float16",
    "seed": 0,
    "proposals": {"preset": "best", "top": None, "side": 500, "min_side": None, "k_scale": 1},
    "regions": {
        "method": "shared",
        "image_side": 640,
        "crop": "stretch",
        "context": 16,
        "input_side": None,
        "margin": 1.3,
        "grid": 3,
    },
    "head": {"width": 512, "dropout": 0},
    "sampling": {
        "foreground_iou": 0.5,
        "foreground_share": 0.25,
        "near_share": 0.5,
        "per_image": 64,
        "jitter": 4,
        "mirror": True,
    },
    "finetune": {
        "steps": 0,
        "batch": 256,
        "micro_batch": 256,
        "rate": 0.03,
        "schedule": "cycle",
        "decay_every": 20_000,
        "momentum": 0.9,
        "l2": 1.5e-3,
        "l1": 0,
        "bias_rate": 1,
        "layer_rates": [],
        "freeze": None,
        "checkpoint_every": 500,
    },
    "svm": {
        "enabled": True,
        "layer": "fc7",
        "c": 0.001,
        "positive_weight": 2,
        "negative_iou": 0.3,
        "max_negatives": 32_768,
    },
    "regression": {"enabled": True, "layer": "pool5", "ridge": 300, "min_iou": 0.6, "max_pairs": 4096},
    "detection": {"per_class": 100, "nms_iou": 0.3, "voting_iou": 0.5, "threshold": None},
}
# The settings that format 1 lacked, at the values that do what it did.
_LATER: dict[str, dict[str, Any]] = {
    "proposals": {"max_side": None, "function": None, "strategy_code": []},
    "rpn": {
        "enabled": False,
        "form": "anchors",
        "sizes": [128],
        "ratios": [1],
        "width": 128,
        "top": 300,
        "nms_iou": 0.7,
        "refiner": 0,
        "weight": 1,
    },
    "neck": {"layers": [], "channels": 0, "width": None, "blocks": 0, "zoom": 1, "dropout": 0, "cell_weight": 0},
    "regions": {"round_pixels": True, "samples": None, "pieces": 1},
    "head": {"channel_dropout": 0, "shortcut": False, "gain": 1},
    "sampling": {"scales": [1], "stretch": 1, "function": None},
    "loss": {"soft_labels": None, "box_weight": 0, "function": None},
    "finetune": {"optimiser": "momentum", "decay": 0},
    "svm": {"softmax_share": 0},
    "regression": {"method": "ridge", "shared": False},
    "detection": {"vote_temperature": 0.5, "nms": None},
    "tiles": {"enabled": False, "side": 500, "slack": 2.6, "overlap": 0.33, "least_detail": 0},
}
# Where None meant "as usual", the value that detection then used is above.
_OPEN = ("side", "k_scale", "image_side", "steps", "c", "ridge", "per_class")

# Colour spaces, values of k, terms, the least side, and the overlap of duplicates.
_PRESETS = {
    "single": (["HSV"], [100], ["CTSF"], 20, 1),
    "fast": (["HSV", "Lab"], [50, 100], ["CTSF", "TSF"], 20, 1),
    "quality": (["HSV", "Lab", "rgI", "H", "I"], [50, 100, 150, 300], ["CTSF", "TSF", "F", "S"], 20, 1),
    "best": (["HSV", "Lab", "rgI"], [100, 200], ["CTSF", "TSF", "F", "S"], 12, 0.9),
}


def network_of(saved: dict[str, Any]) -> str:
    return saved.get("network", _DEFAULTS["network"])


def migrated(saved: dict[str, Any], base_side: int, base_was_a_file: bool) -> dict[str, Any]:
    """The specification, as JSON, that gives what this recipe of format 1 gave."""
    recipe = _DEFAULTS | saved
    for name, usual in _DEFAULTS.items():
        if isinstance(usual, dict):
            recipe[name] = usual | {key: v for key, v in recipe[name].items() if v is not None or key not in _OPEN}
    for name, values in _LATER.items():
        recipe[name] = recipe.get(name, {}) | values
    proposals, regions, detection = recipe["proposals"], recipe["regions"], recipe["detection"]
    if proposals["preset"] not in _PRESETS:
        raise ValueError(f"proposals.preset must be one of {', '.join(_PRESETS)}; got {proposals['preset']!r}")
    spaces, ks, terms, min_side, duplicate_iou = _PRESETS[proposals["preset"]]
    proposals["preset"] = [f"{space} {k} {some}" for space, k, some in product(spaces, ks, terms)]
    proposals |= {"min_side": proposals["min_side"] or min_side, "duplicate_iou": duplicate_iou}
    regions |= {"input_side": regions["input_side"] or base_side}
    recipe["sampling"].pop("respect_handedness", None)
    if detection["threshold"] is None:
        detection["threshold"] = 0 if recipe["svm"]["enabled"] else 0.5
    recipe["trunk"] = "frozen" if regions["method"] == "shared" else "tuned"
    recipe["trunk_rate"] = 0.001 if recipe["head"]["width"] else 1
    if recipe["weights"] is None and base_was_a_file:
        recipe["weights"] = OWN_WEIGHTS
    return recipe
