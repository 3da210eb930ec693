"""The eight colour spaces of Selective Search (Uijlings et al., table 1).

Each maps `uint8 (H, W, 3)` RGB to `float32 (3, H, W)` planes that span 0..255. Planes, rather than
interleaved pixels, let every later loop run in vector registers.
"""

from collections.abc import Callable

import numpy as np
from numpy import float32

from rcnn_kernels.jit import kernel

ColourSpace = Callable[[np.ndarray], np.ndarray]

_LEVELS = np.arange(256) / 255
_LINEAR_LIGHT = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).astype(float32)
_SRGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RELATIVE_TO_WHITE = (_SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(axis=1, keepdims=True)).astype(float32)


def rgb(image: np.ndarray) -> np.ndarray:
    """RGB: red, green and blue, unchanged."""
    return image.transpose(2, 0, 1).astype(float32, order="C")


def intensity(image: np.ndarray) -> np.ndarray:
    """I: BT.601 grey, in all three planes."""
    return np.stack([_grey(*rgb(image))] * 3)


def normalised_rgb(image: np.ndarray) -> np.ndarray:
    """rgb: each channel's share of the pixel's sum. Black counts as grey."""
    return _normalise(rgb(image))


def rg_intensity(image: np.ndarray) -> np.ndarray:
    """rgI: normalised red and green, and intensity."""
    planes = rgb(image)
    grey = _grey(*planes)
    _normalise(planes)[2] = grey
    return planes


def opponent(image: np.ndarray) -> np.ndarray:
    """C: the red-green and yellow-blue opponent channels with intensity divided out, and intensity."""
    red, green, blue = normalised_rgb(image)
    return np.stack([(red - green + 255) / 2, (red + green - 2 * blue + 510) / 3, rgb(image).mean(axis=0)])


def hsv(image: np.ndarray) -> np.ndarray:
    """HSV: hue, saturation and value, each scaled to 0..255."""
    planes = rgb(image)
    _to_hsv(*planes.reshape(3, -1))
    return planes


def hue(image: np.ndarray) -> np.ndarray:
    """H: HSV's hue, in all three planes."""
    return np.stack([hsv(image)[0]] * 3)


def lab(image: np.ndarray) -> np.ndarray:
    """CIE L*a*b* under D65, as 2.55 L, a + 128 and b + 128."""
    planes = rgb(image)
    _linearise(planes.reshape(-1))
    _to_lab(*planes.reshape(3, -1))
    return planes


SPACES: dict[str, ColourSpace] = {
    "RGB": rgb,
    "I": intensity,
    "Lab": lab,
    "rgI": rg_intensity,
    "HSV": hsv,
    "rgb": normalised_rgb,
    "C": opponent,
    "H": hue,
}


def _grey(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _normalise(planes: np.ndarray) -> np.ndarray:
    planes += 1e-6
    planes *= 255 / planes.sum(axis=0)
    return planes


@kernel
def _to_hsv(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    for i in range(len(first)):
        red, green, blue = first[i], second[i], third[i]
        value = max(red, green, blue)
        chroma = value - min(red, green, blue)
        if value == red:
            sector, lean = float32(6 if green < blue else 0), green - blue
        elif value == green:
            sector, lean = float32(2), blue - red
        else:
            sector, lean = float32(4), red - green
        first[i] = (sector + lean / max(chroma, float32(1))) * float32(255 / 6)
        second[i] = float32(255) * chroma / max(value, float32(1))
        third[i] = value


@kernel
def _linearise(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = _LINEAR_LIGHT[np.uint8(values[i])]


@kernel
def _to_lab(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    mix = _RELATIVE_TO_WHITE
    for i in range(len(first)):
        red, green, blue = first[i], second[i], third[i]
        x = _lab_curve(mix[0, 0] * red + mix[0, 1] * green + mix[0, 2] * blue)
        y = _lab_curve(mix[1, 0] * red + mix[1, 1] * green + mix[1, 2] * blue)
        z = _lab_curve(mix[2, 0] * red + mix[2, 1] * green + mix[2, 2] * blue)
        first[i] = (float32(116) * y - float32(16)) * float32(2.55)
        second[i] = float32(500) * (x - y) + float32(128)
        third[i] = float32(200) * (y - z) + float32(128)


@kernel
def _lab_curve(light: float32) -> float32:
    # Two steps of Halley's method give the cube root in vector registers, which cbrt() would not.
    root = np.sqrt(np.sqrt(max(light, float32(0.008856))))
    for _ in range(2):
        cube = root * root * root
        root *= (cube + light + light) / (cube + cube + light)
    return root if light > float32(0.008856) else float32(7.787) * light + float32(16 / 116)
