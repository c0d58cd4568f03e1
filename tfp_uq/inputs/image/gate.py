"""The one check on pixels that are bound for a model: finite, on its scale, and of about its size.

Functions named `is_...`, and `size_misses`, also take tensors, so that an export holds the very same limits.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfp_uq.errors import InputError, InputWarning

_STRAY_SHARE = 0.01
_WARN_FACTOR, _REFUSE_FACTOR = 2, 4
# Files up to this side are patches, so a far larger image shows more tissue. Larger files may be shrunken
# copies of photographs, whose originals are welcome up to the side that a camera gives.
_LARGEST_PATCH, _LARGEST_PHOTOGRAPH = 100, 8192
_FEWEST_FEATURES = 64
_OVERSHOOT = 64  # bicubic resizing and added noise leave 0 to 255 by a little
_STANDARD_DEVIATIONS = 16  # that standardised pixels stay within


class SourceSizes(NamedTuple):
    """The longer sides of the training files, in pixels. `strays` are the few outside the usual range."""

    smallest: int
    largest: int
    strays: tuple[int, ...] = ()

    @classmethod
    def fit(cls, sizes: Mapping[str, int]) -> SourceSizes:
        """From an audit's counts, such as `{"50x50": 900, "50x7": 2}`."""
        sides = np.array([max(map(int, size.split("x"))) for size in sizes])
        shares = [_STRAY_SHARE, 1 - _STRAY_SHARE]
        smallest, largest = np.quantile(sides, shares, weights=list(sizes.values()), method="inverted_cdf")
        strays = np.unique(sides[(sides * _WARN_FACTOR < smallest) | (sides > largest * _WARN_FACTOR)])
        return cls(int(smallest), int(largest), tuple(strays.tolist()))

    def __str__(self) -> str:
        span = f"{self.smallest:,}" if self.smallest == self.largest else f"{self.smallest:,} to {self.largest:,}"
        return f"{span} pixels on the longer side"


class Trained(Protocol):
    """What the gate needs of a `Preprocessing`."""

    @property
    def size(self) -> Any: ...
    @property
    def source_sizes(self) -> Any: ...


def check_finite(images: np.ndarray) -> None:
    """For any model, whatever scale it takes."""
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise InputError("An image holds NaN or infinite pixels. Mend or remove it.")


def check_pixels(images: np.ndarray, preprocessing: Trained | None) -> None:
    """Refuse a batch `[case, height, width, ...]` that a model of pixels from 0 to 255 would misread."""
    check_finite(images)
    if not images.size:
        return
    # Rescaling gives floats, and one such image can hide in a batch. Whole numbers may just be of a black image.
    each = images.reshape(len(images) if images.dtype.kind == "f" else 1, -1)
    lows, highs = each.min(axis=1).astype(float), each.max(axis=1).astype(float)
    for at in np.flatnonzero(is_off_scale(lows, highs)):
        raise InputError(
            f"This model takes pixels from 0 to 255, but some images' run from {lows[at]:.4g} to {highs[at]:.4g}. "
            "Pass them without rescaling or standardising them."
        )
    if preprocessing is not None and images.ndim >= 3 and (fault := size_fault(images.shape[1:3], preprocessing)):
        raise InputError(f"An image {fault}.")


def are_features(cases: np.ndarray) -> bool:
    """Whether `[case, row, column]` are bags of long vectors. Unlike those, an image's columns resemble the next."""
    if cases.dtype.kind != "f" or cases.shape[2] < _FEWEST_FEATURES or cases.shape[1] == cases.shape[2]:
        return False
    some = cases[:8].astype(float)
    return bool(np.square(np.diff(some)).mean() > 1.5 * some.var(axis=2).mean())  # twice, if they are independent


def is_off_scale(low: Any, high: Any) -> Any:
    """Whether pixels with these extremes cannot be meant as 0 to 255."""
    is_outside = (low < -_OVERSHOOT) | (high > 255 + _OVERSHOOT)
    is_unit = (high > 0) & (high <= 1.5)
    is_centred = (low < 0) & (high < _STANDARD_DEVIATIONS)
    return is_outside | is_unit | is_centred


def is_left_flat(low: Any, high: Any) -> Any:
    """Whether 16-bit pixels with these extremes are 8-bit values, which the scale of their depth would blacken."""
    return (low >= 0) & (low < high) & (high <= 255)


def is_off_range(values: Any, low: float, high: float, xp: Any = np) -> Any:
    """Whether an image's values lie far from the intensity range `low` to `high`."""
    least, most, width = xp.min(values), xp.max(values), high - low
    misses = (least < most) & ((most < low - width / 2) | (least > high + width / 2))
    return misses | (xp.mean(values > high + 10 * width) > 0.1)


def range_fault(values: np.ndarray, low: float, high: float) -> str | None:
    """Why an image cannot be in the units of the intensity range `low` to `high`, if it cannot."""
    least, most = float(values.min()), float(values.max())
    is_unit = values.dtype.kind == "f" and -1 <= least < most <= 1 and high - low > 2 * _STANDARD_DEVIATIONS
    if is_unit or is_off_range(values, low, high):
        return f"has pixels from {least:.4g} to {most:.4g}, far from the intensity range of {low:g} to {high:g}"
    return None


def accepted_sides(preprocessing: Trained) -> tuple[int, int]:
    """The least and the greatest longer side that is taken, where `source_sizes` is known."""
    smallest, largest, _ = preprocessing.source_sizes
    least = min(smallest, max(preprocessing.size or (smallest,))) / _REFUSE_FACTOR
    return math.ceil(least), max(
        largest * _REFUSE_FACTOR, _LARGEST_PHOTOGRAPH
    ) if largest > _LARGEST_PATCH else largest * _WARN_FACTOR


def size_misses(height: Any, width: Any, preprocessing: Trained, xp: Any = np) -> tuple[Any, Any]:
    """Whether an image is far smaller, and whether it is far larger, than the known `source_sizes`."""
    least, greatest = accepted_sides(preprocessing)
    side, is_new = xp.maximum(height, width), _is_new_size(height, width, preprocessing, xp)
    return is_new & (side < least), is_new & (side > greatest)


def _is_new_size(height: Any, width: Any, preprocessing: Trained, xp: Any = np) -> Any:
    """Neither the model's own size, nor that of a stray training file."""
    own, strays = preprocessing.size or (0, 0), np.array([0, *preprocessing.source_sizes.strays], np.int32)
    return ((height != own[0]) | (width != own[1])) & xp.all(xp.not_equal(xp.maximum(height, width), strays))


def size_fault(shape: tuple[int, ...], preprocessing: Trained) -> str | None:
    """Why an image of this `(height, width)` is refused, if it is. Warns of one that is merely doubtful."""
    trained, (height, width) = preprocessing.source_sizes, shape
    if trained is None or trained.smallest <= max(shape) <= trained.largest:
        return None
    is_smaller, is_larger = size_misses(height, width, preprocessing)
    if is_smaller or is_larger:
        return (
            f"is {width}x{height}, far {'smaller' if is_smaller else 'larger'} than the training images "
            f"({trained}); if it shows the same field of view, give --any-size (in Python, `source_sizes=None`)"
        )
    if max(shape) > trained.largest * _WARN_FACTOR and _is_new_size(height, width, preprocessing):
        warnings.warn(
            f"Some images are over {_WARN_FACTOR} times larger than the training images ({trained}), and are shrunk "
            "as a camera's originals would be. Cut a slide or a montage into tiles first.",
            InputWarning,
            stacklevel=1,  # one place, so it is shown once
        )
    return None
