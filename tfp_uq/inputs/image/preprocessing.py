"""How a decoded image becomes what a model sees."""

from __future__ import annotations

import collections
import dataclasses
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfp_uq.errors import InputError, InputWarning, Unreadable
from tfp_uq.formulas import Array
from tfp_uq.inputs.image import copies
from tfp_uq.inputs.image.augmentation import augment, changes
from tfp_uq.inputs.image.decoding import SUFFIXES, decode, looks_like_image
from tfp_uq.inputs.image.gate import (
    SourceSizes,
    are_features,
    check_pixels,
    is_left_flat,
    is_off_scale,
    range_fault,
    size_fault,
)
from tfp_uq.inputs.image.raster import UNDECLARED, Raster
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.inputs.image.statistics import pixel_statistics
from tfp_uq.inputs.input import Input, Inspection, digest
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
_SIDES = (8, 224)  # bounds on the size chosen when none is given
_LOOKED_AT = 256


class _Look(NamedTuple):
    """`span` has the least and greatest value of an image over 8 bits, and then those that its depth can hold."""

    sketch: bytes
    span: tuple[float, ...] | None
    is_windowed: bool


@dataclasses.dataclass(frozen=True)
class Preprocessing(Input):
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
    kind: ClassVar[str] = "image"
    noun: ClassVar[str] = "image"
    suffixes: ClassVar[tuple[str, ...]] = SUFFIXES
    has_pictures: ClassVar[bool] = True
    serving_class: ClassVar[str] = "tfp_uq.inputs.image.serving:ImageServing"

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
        return self.prepare(self.decode(str(path), str(path)))

    @classmethod
    def is_file(cls, path: Path) -> bool:
        return looks_like_image(path)

    @classmethod
    def is_array(cls, cases: np.ndarray) -> bool:
        return (cases.ndim == 3 and not are_features(cases)) or (cases.ndim == 4 and cases.shape[-1] <= 4)

    @classmethod
    def from_options(cls, **options: Any) -> Preprocessing:
        if "spacing" in options:
            raise InputError("`spacing` is for volumes, and these are images.")
        return cls(**options)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, 3)

    @property
    def options(self) -> dict[str, Any]:
        return {"size": self.size, "intensity": self.intensity, "frame": self.frame, "mpp": self.mpp}

    def changed(self, any_size: bool = False, **options: Any) -> Preprocessing:
        return dataclasses.replace(self, **options, source_sizes=None if any_size else self.source_sizes)

    def decode(self, source: str | np.ndarray, name: str) -> Raster:
        if isinstance(source, str):
            return dataclasses.replace(decode(source, self.frame), name=name)
        try:
            return dataclasses.replace(Raster.from_array(source), name=f"Image {name}")
        except ValueError as error:
            raise Unreadable(f"Image {name}", str(error)) from None

    def prepare(self, decoded: Raster, *, gated: bool = True) -> np.ndarray:
        return preprocess(decoded, self, gated=gated)

    def inspect(self, decoded: Raster) -> Inspection:
        values = decoded.values
        span = (float(values.min()), float(values.max()), *decoded.limits) if decoded.bits > 8 else None
        look = _Look(copies.sketch(values).tobytes(), span, bool(decoded.window))
        return self.identify(decoded)._replace(patient=decoded.patient, own=look)

    def identify(self, decoded: Raster) -> Inspection:
        values, is_colour = decoded.values, decoded.values.shape[-1] == 3
        if is_colour and values[0, 0, 0] == values[0, 0, 1] and (values == values[..., :1]).all():
            values = values[..., :1]  # one picture, whether it was saved as grey or as colour
        return Inspection(digest(values), values.shape[:2], f"{decoded.bits}-bit {'colour' if is_colour else 'grey'}")

    def picture(self, decoded: Raster) -> np.ndarray:
        return decoded.values

    def shown(self, decoded: Raster) -> list[np.ndarray]:
        return [_scaled(decoded, self)]

    def settled(self, found: Sequence[Inspection]) -> Preprocessing:
        usual = collections.Counter(each.size for each in found).most_common(1)[0][0]
        size = _SIDES[1] if max(usual) > _SIDES[1] else np.maximum(usual, _SIDES[0])
        return dataclasses.replace(self, size=self.size or size)

    def fitted(self, training: Sequence[Inspection]) -> Preprocessing:
        """With one intensity range for all, where these images leave their declared depth mostly unused."""
        deep = [each.own for each in training if each.own.span]
        if all(look.is_windowed for look in deep):
            return self
        lows, highs, floors, ceilings = np.transpose([look.span for look in deep])
        # A stray hot pixel in one scan should not set the range for all.
        low, high = np.quantile(lows, 0.01, method="lower"), np.quantile(highs, 0.99, method="higher")
        fits = floors.min() <= low and high <= ceilings.max() and high - low > (ceilings.max() - floors.min()) / 2
        return self if fits or low == high else dataclasses.replace(self, intensity=(low, high))

    def knowing(self, sizes: Mapping[str, int]) -> Preprocessing:
        if self.source_sizes is not None or not sizes:
            return self
        return dataclasses.replace(self, source_sizes=SourceSizes.fit(sizes))

    def near_copies(self, found: Sequence[Inspection], decoded: Callable[[int], Any]) -> np.ndarray:
        sketches = np.frombuffer(b"".join(each.own.sketch for each in found), np.uint8)
        return copies.near_copies(sketches.reshape(-1, copies.SIDE, copies.SIDE), lambda at: decoded(at).values)

    def as_they_are(self, cases: np.ndarray, *, gated: bool) -> bool:
        if cases.dtype == np.uint8:
            return self.intensity != "stretch" and cases.shape[1:] in (self.size, (*self.size, 1), self.shape)
        return gated and _is_preprocessed(cases, self)

    def check(self, batch: np.ndarray) -> None:
        check_pixels(batch, self)

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        return pixel_statistics(batch, xp)

    def augmented(self, batch: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
        return augment(batch, name, rng)

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return changes(batch)

    def default_model(self, examples: int) -> tuple[str, str]:
        # benchmarks/README.md has the measurements.
        if min(self.size) >= 96:
            return "dinov2-small", "its frozen features were the best that we measured on large images"
        if min(self.size) < 35:
            return "compact-cnn", "images this small would have to be more than doubled for a pretrained trunk"
        if examples < 8000:
            return "dinov2-small", "its frozen features were the best that we measured with few training images"
        return (
            "compact-cnn",
            "on many small images it beat the Bayesian CNN when we measured, and its draws are nearly free",
        )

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


def _is_preprocessed(array: np.ndarray, rule: Preprocessing) -> bool:
    """Whether these are images that `rule` has already read. An error where they could as well be raw."""
    if rule.intensity in ("window", "depth") or array.dtype.kind != "f" or array.shape[1:] != (*rule.size, 3):
        return False
    sample = array[:: -(-len(array) // _LOOKED_AT) or 1]
    if not sample.size or not 0 <= sample.min() <= sample.max() <= 255 or is_off_scale(sample.min(), sample.max()):
        return False
    if rule.intensity == "stretch":
        if (np.ptp(sample, axis=(1, 2, 3)) > 254.9).all():
            return False  # stretching them again changes nothing
    else:
        low, high = rule.intensity
        if np.mean((sample < low) | (sample > high)) > 0.5:
            return True
    raise InputError(
        "These pixels could be raw values, or already scaled to 0 to 255 by this study's intensity rule. Pass the "
        "files, or raw values as whole numbers, or pass scaled pixels to `uq.predict(study.model, ...)`."
    )


def preprocess(raster: Raster, rule: Preprocessing, *, gated: bool = True) -> np.ndarray:
    """Float32 `[height, width, 3]`, 0 to 255. Only images that the rule was made for may skip the gate."""
    if gated and (fault := size_fault(raster.values.shape[:2], rule) or _scale_fault(raster, rule)):
        raise Unreadable(raster.name, fault)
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
