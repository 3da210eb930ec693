"""Installed libraries, whose code stands in a digest as a name and a version."""

import re
import sys
import sysconfig
from functools import cache
from importlib import metadata, util
from pathlib import Path

_ALWAYS_FOLLOWED = {"__main__", "rcnn_jax", "rcnn_kernels"}


def library_of(module: str | None) -> str | None:
    """The name and version of a module's library, or None for our code or a user's. Nothing is imported."""
    return _library(module.partition(".")[0]) if module else None


@cache
def _library(package: str) -> str | None:
    try:
        spec = None if package in _ALWAYS_FOLLOWED else util.find_spec(package)
    except ValueError:  # a module made in memory
        return None
    if spec is None:
        return None
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    if {"site-packages", "dist-packages"} & set(place.parts):
        return f"{package} {_version(package)}"
    beside_the_script = spec.has_location and not place.is_relative_to(sysconfig.get_config_var("installed_base"))
    return f"{package} of Python" if package in sys.stdlib_module_names and not beside_the_script else None


def _version(package: str) -> str:
    # `metadata.packages_distributions` would take longer than a detection.
    listed = re.compile(rf"^{re.escape(package)}[/.]", re.MULTILINE)
    owners = list(metadata.distributions(name=package)) or [
        one
        for one in metadata.distributions()
        if package in (files := one.read_text("RECORD") or "") and listed.search(files)
    ]
    return owners[0].version if owners else ""
