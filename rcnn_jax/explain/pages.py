"""Rendering: templates escape all text, and pictures are embedded, so a page is one file that works offline."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from rcnn_jax.pictures import class_colour
from rcnn_jax.storage import write_text


def write_page(path: Path, template: str, **context: Any) -> None:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"embedded": embedded, "polyline": polyline, "thousands": "{:,}".format}
    environment.globals["class_colour"] = class_colour
    write_text(path, environment.get_template(template).render(context))


def embedded(image: np.ndarray, form: str = "jpeg") -> str:
    content = io.BytesIO()
    Image.fromarray(image).save(content, form, quality=85)
    return f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"


def polyline(line: tuple[Any, Any], width: float, height: float) -> str:
    """SVG points for xs and ys in 0..1, with y upwards. Points too close to see are dropped."""
    points = np.column_stack([np.multiply(line[0], width), (1 - np.asarray(line[1])) * height]).round(1)
    return " ".join(dict.fromkeys(f"{x:g},{y:g}" for x, y in points.tolist()))
