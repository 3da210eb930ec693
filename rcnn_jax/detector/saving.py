"""A model on disk: `config.json`, and one safetensors file named after its own hash.

Replacing `config.json` is what switches from an old model to a new, so no reader ever sees a mix.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from rcnn_jax.datasets.parsing import read_json, reading
from rcnn_jax.detector import format_1
from rcnn_jax.errors import InputError
from rcnn_jax.model import assemble
from rcnn_jax.networks import Architecture, Network, load_network
from rcnn_jax.networks.network import find_architecture, is_ours
from rcnn_jax.networks.origin import Origin
from rcnn_jax.settings import checked
from rcnn_jax.specification import Specification, from_json
from rcnn_jax.storage import Arrays, check_replaceable, encode_arrays, file_digest, load_arrays, output_file, write_json

FORMAT = "rcnn-jax detector"
FORMAT_VERSION = 2
BUILT_IN = {name: Path(__file__).parent / name for name in ("voc", "voc-faster")}

_Names = Annotated[tuple[str, ...], Meta(min_length=1, description="a list of names")]


class Parts(NamedTuple):
    classes: tuple[str, ...]
    recipe: Specification
    base: Architecture
    weights: Arrays
    origin: Origin
    trained_on: np.ndarray


def check_folder(folder: Path) -> Path | None:
    """Refuse a folder that holds anything but a model as we saved it. Returns that model's weights file."""
    path = folder / "config.json"
    config = _read_config(folder) if path.exists() else None
    check_replaceable(path)
    if config is None:
        return None
    weights = _weights_path(folder, config["trained_sha256"])
    check_replaceable(weights)
    return weights


def save(destination: str | PathLike[str], parts: Parts) -> None:
    folder = Path(destination)
    old_weights, published = check_folder(folder), parts.origin.still("published", parts.weights)
    arrays = {name: _narrowest(array) for name, array in parts.weights.items() if name not in published}
    content = encode_arrays(arrays | {"trained_on": parts.trained_on})
    trained_hash = hashlib.sha256(content).hexdigest()
    config = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "classes": parts.classes,
        "recipe": parts.recipe.as_json(),
        "own_architecture": not is_ours(parts.base),
        "base_sha256": parts.origin.sha256,
        "base_included": not published,
        "trained_sha256": trained_hash,
    }
    with output_file(_weights_path(folder, trained_hash)) as file:
        file.write(content)
    write_json(folder / "config.json", config)
    if old_weights and old_weights != _weights_path(folder, trained_hash):
        old_weights.unlink(missing_ok=True)


def load(
    model: str | PathLike[str],
    weights: str | PathLike[str] | None,
    architecture: Architecture | None,
    code: Mapping[str, Any],
) -> Parts:
    if model in BUILT_IN and Path(model, "config.json").exists():
        raise InputError(f"{model} is both a built-in model and a folder here; write ./{model} for the folder")
    folder = BUILT_IN.get(model, Path(model)) if isinstance(model, str) else Path(model)
    config = _read_config(folder)
    with _reading(folder / "config.json"):
        classes, base_hash = checked("classes", config["classes"], _Names), config["base_sha256"]
        recipe, base = _read_recipe(config, architecture, code)
        path = _weights_path(folder, config["trained_sha256"])
        is_included = checked("base_included", config["base_included"], bool)
    if file_digest(path) != config["trained_sha256"]:
        raise InputError(f"{path}: damaged: it does not match the hash in config.json; copy the model again")
    stored = load_arrays(path)
    trained_on = stored.pop("trained_on")
    # Format 1 put "network." before the layers' names.
    prefix = "network." if config["format_version"] == 1 else ""
    arrays = {name.removeprefix(prefix): array.astype(np.float32) for name, array in stored.items()}
    origin = Origin("own", base_hash)
    if not is_included:
        published = _published(base, weights or "imagenet", base_hash)
        arrays, origin = published.weights | arrays, Origin("published", base_hash, published.origin.checksums)
    with _reading(folder / "config.json"):
        return Parts(classes, recipe, base, _fitting(arrays, base, recipe, len(classes)), origin, trained_on)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in a setting's message too."""
    try:
        with reading(path):
            yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    if not path.is_file():
        raise InputError(f"{folder}: not a model's folder (it has no config.json), nor one of: {', '.join(BUILT_IN)}")
    config = read_json(path)
    if not isinstance(config, dict) or config.get("format") != FORMAT:
        raise InputError(f"{path}: not an rcnn model's; choose another folder")
    if config.get("format_version") not in (1, FORMAT_VERSION):
        raise InputError(f"{path}: is of format {config.get('format_version')}, not {FORMAT_VERSION}; upgrade rcnn-jax")
    return config


def _read_recipe(
    config: dict[str, Any], architecture: Architecture | None, code: Mapping[str, Any]
) -> tuple[Specification, Architecture]:
    document = config["recipe"]
    if config["format_version"] == 1:
        architecture = architecture or find_architecture(format_1.network_of(document))
        document = format_1.migrated(document, architecture.side, config["base_sha256"] is not None)
    elif config["own_architecture"] and architecture is None:
        architecture = _architecture_in(code, document["network"])
    recipe = from_json(Specification, document).bound(code)
    for needed in recipe.detection_code:
        needed.require()
    return recipe, architecture or find_architecture(recipe.network)


def _architecture_in(code: Mapping[str, Any], name: str) -> Architecture:
    for value in code.values():
        found = value.architecture if isinstance(value, Network) else value
        if isinstance(found, Architecture) and found.name == name and not is_ours(found):
            return found
    raise ValueError(
        f"the model is on an architecture of your own, {name}; name its module with --code, "
        "or give it to Detector.load as `architecture`"
    )


def _fitting(arrays: Arrays, base: Architecture, recipe: Specification, classes: int) -> Arrays:
    """The weights that the model uses, if they have the shapes that it needs."""
    if len(arrays["logits.bias"]) != classes + 1:
        raise ValueError(f"lists {classes} classes, but the weights have {len(arrays['logits.bias']) - 1}")
    shapes = assemble(base, recipe, classes).weight_shapes(classes)
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            found = arrays[name].shape if name in arrays else "absent"
            raise ValueError(f"the recipe needs {name} of shape {shape}, but it is {found}; undo the edit, or retrain")
    return {name: arrays[name] for name in shapes}


def _weights_path(folder: Path, sha256: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ValueError("trained_sha256 is not a hash")
    return folder / f"trained-{sha256[:12]}.safetensors"


def _published(architecture: Architecture, weights: str | PathLike[str], expected_hash: str) -> Network:
    base = load_network(architecture, weights)
    if base.origin.sha256 != expected_hash:
        raise InputError(
            f"{fspath(weights)}: not the base weights that the model was trained on (SHA-256 {expected_hash})"
        )
    return base


def _narrowest(array: np.ndarray) -> np.ndarray:
    """float16 where that loses nothing, as when training has rounded to it."""
    with np.errstate(over="ignore"):
        half = np.asarray(array, np.float16)
    return half if np.array_equal(half, array) else np.asarray(array, np.float32)
