"""How a decoded image becomes what a model sees."""

from __future__ import annotations

import dataclasses
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfp_uq.errors import InputError, InputWarning
from tfp_uq.inputs.image.decoding import decode
from tfp_uq.inputs.image.gate import SourceSizes, is_left_flat, is_off_scale, range_fault, size_fault
from tfp_uq.inputs.image.raster import UNDECLARED, Raster, UnreadableImage
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.io.storage import PathLike

Size = int | Sequence[int]
Intensity = str | Sequence[float]

_RULES = {
    "window": "the DICOM window, or else the declared bit depth",
    "depth": "the declared bit depth",
    "stretch": "each image's own range",
}
_MAX_SIZE = 4096
_NEARLY_FLAT = 20


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The rule from a file to a model's input. A study stores its own.

    Attributes:
        size: `(height, width)` to stretch to, or None to keep each image's.
        intensity: What maps pixels to 0 to 255. `"window"`: the DICOM window, or else the declared bit
            depth. `"depth"`: always that depth. `(low, high)`: this range, for images over 8 bits.
            `"stretch"`: each image's own range, which destroys calibrated values such as CT's.
        frame: The page to read from files that have several. None refuses such files.
        source_sizes: `(smallest, largest)` longer side of the training files; a split fits it. An image
            far outside it is refused. None takes any size.
        mpp: The training files' microns per pixel, if known.
    """

    size: Any = None
    intensity: Any = "window"
    frame: int | None = None
    source_sizes: Any = None
    mpp: float | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            sides = np.ravel(self.size)
            is_whole = len(sides) in (1, 2) and sides.dtype.kind in "iu"
            if not is_whole or not 1 <= sides.min() <= sides.max() <= _MAX_SIZE:
                raise InputError(f"The size must be one or two whole numbers to {_MAX_SIZE}, not {self.size}.")
            object.__setattr__(self, "size", (int(sides[0]), int(sides[-1])))
        if isinstance(self.intensity, str):
            if self.intensity not in _RULES:
                raise InputError(f"The intensity rule must be {', '.join(_RULES)} or a range, not '{self.intensity}'.")
        else:
            low, high = map(float, self.intensity)
            if not -np.inf < low < high < np.inf:
                raise InputError(f"An intensity range must run from low to high, not from {low:g} to {high:g}.")
            object.__setattr__(self, "intensity", (low, high))
        if self.source_sizes is not None:
            object.__setattr__(self, "source_sizes", _checked_sizes(self.source_sizes))
        if self.mpp is not None:
            if not isinstance(self.mpp, numbers.Real) or not 0 < float(self.mpp) < np.inf:
                raise InputError(f"Microns per pixel must be a positive number, not {self.mpp!r}.")
            object.__setattr__(self, "mpp", float(self.mpp))

    def read(self, path: PathLike) -> np.ndarray:
        """One file as float32 `[height, width, 3]`, 0 to 255. One of the wrong size or scale is refused."""
        return preprocess(dataclasses.replace(decode(path, self.frame), name=str(path)), self)

    def __str__(self) -> str:
        rule = _RULES.get(self.intensity) or "the range {:g} to {:g}".format(*self.intensity)
        size = "kept at its size" if self.size is None else "stretched to {1}x{0}".format(*self.size)
        return f"{size} (antialiased bilinear); deep pixels mapped to 0-255 by {rule}"


def _checked_sizes(given: Any) -> SourceSizes:
    try:
        smallest, largest, strays = SourceSizes(*given)
        sizes = SourceSizes(int(smallest), int(largest), tuple(map(int, strays)))
    except (TypeError, ValueError):
        sizes = None
    if sizes is None or not 1 <= sizes.smallest <= sizes.largest:
        raise InputError(f"`source_sizes` must be the smallest and the largest side, or None, not {given!r}.")
    return sizes


def with_source_sizes(preprocessing: Preprocessing, sizes: Mapping[str, int]) -> Preprocessing:
    """Knowing the training files' sizes, from an audit's `sizes`. What it already knows stays."""
    if preprocessing.source_sizes is not None or not sizes:
        return preprocessing
    return dataclasses.replace(preprocessing, source_sizes=SourceSizes.fit(sizes))


def preprocess(raster: Raster, rule: Preprocessing, *, gated: bool = True) -> np.ndarray:
    """Float32 `[height, width, 3]`, 0 to 255. Only images that the rule was made for may skip the gate."""
    if gated and (fault := size_fault(raster.values.shape[:2], rule) or _scale_fault(raster, rule)):
        raise UnreadableImage(raster.name, fault)
    image = _scaled(raster, rule)
    if rule.size is not None and image.shape[:2] != rule.size:
        image = np.clip(resize(image, rule.size), 0, 255)
    return np.repeat(image, 3, axis=-1) if image.shape[-1] == 1 else np.ascontiguousarray(image)


def _scale_fault(raster: Raster, rule: Preprocessing) -> str | None:
    if raster.bits <= 8 or rule.intensity == "stretch" or (rule.intensity == "window" and raster.window):
        return None
    if isinstance(rule.intensity, tuple):
        return range_fault(raster.content(), *rule.intensity)
    low, high = float(raster.content().min()), float(raster.content().max())
    if raster.bits == UNDECLARED and raster.limits == (0, 255):
        if is_off_scale(low, high):
            return f"has pixels from {low:.4g} to {high:.4g} and declares no bit depth, so 0 to 255 was expected"
    elif is_left_flat(low, high) and raster.limits[1] >= 2**15 - 1:
        return f"has pixels from {low:g} to {high:g}, which the scale of its {raster.bits} bits would leave flat"
    return None


def _scaled(raster: Raster, rule: Preprocessing) -> np.ndarray:
    values = raster.values.astype(np.float32)
    if rule.intensity == "window" and raster.window:
        values = scale(raster.window(values).astype(np.float32), 0.0, 1.0)
    elif rule.intensity == "stretch":
        values = stretch(values, by=raster.content().astype(np.float32))
    elif raster.bits > 8 and isinstance(rule.intensity, tuple):
        values = scale(values, *rule.intensity)
    elif raster.values.dtype != np.uint8 or raster.limits != (0, 255):
        values = scale(values, *map(float, raster.limits))
    return 255 - values if raster.inverted else values


def scale(values: Any, low: Any, high: Any, xp: Any = np) -> Any:
    return xp.clip((values - low) * (255 / (high - low)), 0, 255)


def stretch(values: Any, xp: Any = np, by: Any = None) -> Any:
    by = values if by is None else by
    return scale(values - xp.min(by), 0.0, xp.maximum(xp.max(by) - xp.min(by), 1e-12), xp)


def read_image(
    path: PathLike, size: Size | None = None, *, intensity: Intensity = "window", frame: int | None = None
) -> np.ndarray:
    """One file as a model will see it: float32 `[height, width, 3]`, 0 to 255.

    The options are `Preprocessing`'s. To read as a study does, call `study.preprocessing.read(path)`.
    """
    preprocessing = Preprocessing(size, intensity, frame)
    raster = decode(path, frame)
    image = preprocess(raster, preprocessing, gated=False)
    doubt = _scale_fault(raster, preprocessing)
    if raster.bits > 8 and intensity == "window" and 0 < np.ptp(image) < _NEARLY_FLAT:
        doubt = f"uses little of its {raster.bits} bits ({raster.values.min():g} to {raster.values.max():g})"
    if doubt:
        advice = "Pass its range as `intensity=(low, high)`; training fits one by itself."
        warnings.warn(f"{path} {doubt}. {advice}", InputWarning, stacklevel=2)
    return image
