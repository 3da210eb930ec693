"""Samples of any depth and colour model, brought to 8-bit RGB with transparency over white."""

import numpy as np
from PIL import Image


def picture_to_rgb(picture: Image.Image) -> Image.Image:
    """A Pillow image of any mode as a viewer shows it."""
    if picture.mode == "F" or picture.mode.startswith("I"):
        return samples_to_rgb(np.asarray(picture))
    if picture.mode == "La":  # which Pillow converts to nothing else
        picture = picture.convert("LA")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def samples_to_rgb(samples: np.ndarray) -> Image.Image:
    """An array of grey or RGB samples, each perhaps followed by alpha, as a viewer shows it."""
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (1, 3):
        return over_white(to_bytes(samples))
    return over_white(to_bytes(samples[..., :-1]), opacity_of(samples[..., -1:], samples))


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Deep values scaled so that the largest is 255, and zero, or the least if that is negative, is 0. NaN is 0."""
    if values.dtype == np.uint8:
        return values
    values = values.astype(np.result_type(values, np.float32))
    finite = np.isfinite(values)
    low = float(values.min(where=finite, initial=0))
    high = float(values.max(where=finite, initial=low))
    size = max(high, -low) or 1  # divided by first, so that neither huge nor tiny floats overflow
    values /= size
    values -= low / size
    values *= 255 / ((high / size - low / size) or 1)
    return np.rint(np.nan_to_num(values, copy=False).clip(0, 255)).astype(np.uint8)


def opacity_of(alpha: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Alpha in 0..1. Opaque is the top of the depth that the samples use: 4,095 for 12 bits stored in 16."""
    if alpha.dtype.kind == "f":
        alpha = np.nan_to_num(alpha, posinf=1)
        return (alpha / max(1, alpha.max())).clip(min=0)
    bits = max(8, int(samples.max()).bit_length())
    opaque = min(2 ** (bits + bits % 2) - 1, np.iinfo(alpha.dtype).max)
    return (alpha / np.float32(opaque)).clip(min=0)


def over_white(colours: np.ndarray, opacity: np.ndarray | None = None) -> Image.Image:
    """uint8 colours of one or three channels, laid over white where they are not opaque."""
    if opacity is not None:
        colours = np.rint(colours * opacity + 255 * (1 - opacity)).astype(np.uint8)
    return Image.fromarray(colours[..., 0] if colours.shape[2] == 1 else colours).convert("RGB")
