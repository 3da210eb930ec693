"""Annotation files as text, JSON, YAML or XML: within the stated limits, and with errors that name the file."""

import codecs
import csv
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from rcnn_jax.errors import InputError

MAX_BYTES = 2 << 30
MAX_XML_DEPTH = 64
OPENING_BYTES = 1 << 16


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a malformed file makes a reader raise into a message about that file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES >> 30} GiB; split it")
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
    except KeyError as error:
        raise InputError(f"{path}: {error} is missing") from error
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path}: not laid out as its format requires ({error})") from error
    except (ValueError, LookupError, csv.Error, expat.ExpatError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def opening(path: Path) -> str:
    """A file's start, enough to tell its format: a folder may hold gigabytes of other splits."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(OPENING_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore").rstrip()
    return ""


def opening_keys(path: Path) -> set[str]:
    """The keys at the start of a JSON file. One whose value is a list ends in `[`."""
    return {key + bracket for key, bracket in re.findall(r'"(\w+)"\s*:\s*(\[?)', opening(path))}


def read_lines(path: Path) -> list[str]:
    """Stripped lines, the blank ones included."""
    with reading(path):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def read_yaml(path: Path) -> Any:
    """Every value stays a string, so that classes named `no` or `007` are kept as typed."""
    with reading(path):
        return yaml.load(path.read_bytes(), yaml.BaseLoader)


def read_xml(path: Path) -> Element:
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_XML_DEPTH} elements")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_entity(*_: object) -> None:
        raise ValueError("declares an XML entity; annotations need none, and none is expanded")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    with reading(path):
        parser.Parse(path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip(), True)
        return builder.close()


def number(value: Any, what: str) -> float:
    try:
        if math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{what} is missing" if value is None else f"{what} is {value!r}, not a number such as 48.5")


def class_name(value: Any) -> str:
    if value is None or not str(value).strip():
        raise ValueError("a class has no name")
    return str(value).strip()


def flag(value: Any, what: str) -> bool:
    text = str(value or 0).strip().lower()
    return text == "true" if text in ("true", "false", "unspecified", "") else number(text, what) != 0


def stated_shape(height: Any, width: Any) -> tuple[int, int] | None:
    """Tools often write no size or a wrong one, so a bad one is not an error."""
    try:
        shape = int(number(height, "height")), int(number(width, "width"))
    except ValueError:
        return None
    return shape if min(shape) > 0 else None
