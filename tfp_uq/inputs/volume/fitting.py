"""What the scans of a data set decide: one grid for them all, and the scale of their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inputs.volume.scan import sides

BLOCK = 16  # a grid's sides are multiples of it, so that a network can halve them
_MOST_VOXELS = 512**3
_STRAY_EXTENT = 4  # times the median
_AIR, _DENSEST = -1024.0, 3071.0  # Hounsfield units; lower values are a scanner's padding
_UNCALIBRATED = 3  # how many times the scans' ranges differ, if they have no common unit


class Look(NamedTuple):
    name: str
    extent: np.ndarray
    finest: float  # its least spacing
    low: float
    high: float
    modality: str


def fit_grid(looks: Sequence[Look], side: int, spacing: float) -> tuple[tuple[int, ...], float]:
    """A grid that holds every scan, and its spacing, which is chosen if it is 0."""
    extents = np.array([look.extent for look in looks])
    field, usual = extents.max(axis=0), np.median(extents, axis=0)
    if (field > _STRAY_EXTENT * usual).any():
        stray = looks[int((extents / usual).max(axis=1).argmax())]
        raise InputError(
            f"{stray.name} spans {sides(stray.extent)} mm, and most volumes {sides(usual)}. On one grid with it they "
            "would be tiny. Crop it, mend its spacing or remove it."
        )
    native, coarse = float(np.median([look.finest for look in looks])), np.cbrt(field.prod()) / side
    if not spacing and coarse > 1.001 * native:
        size = in_blocks(np.maximum(field / coarse - BLOCK / 4, 1))
        return size, float((field / size).max())
    size = in_blocks(field / (spacing or native))
    if np.prod(size, dtype=float) > _MOST_VOXELS:
        raise InputError(f"That gives a grid of {sides(size)} voxels, over the limit of 512x512x512 in all.")
    return size, spacing or native


def in_blocks(voxels: np.ndarray) -> tuple[int, ...]:
    return tuple(BLOCK * max(int(blocks), 1) for blocks in np.ceil(voxels / BLOCK - 1e-4))


def fit_intensity(looks: Sequence[Look]) -> str | tuple[float, float]:
    """One range for all, unless their units are arbitrary, as MR's are. NIfTI does not say, so its values must."""
    lows, highs = np.transpose([(look.low, look.high) for look in looks])
    stated = {look.modality for look in looks}
    low, high = np.quantile(lows, 0.01, method="lower"), np.quantile(highs, 0.99, method="higher")
    if "CT" in stated or ("MR" not in stated and np.median(lows) < _AIR / 2):
        low, high = max(low, _AIR), min(high, _DENSEST)
    elif "MR" in stated or (low >= 0 and np.quantile(highs, 0.9) > _UNCALIBRATED * np.quantile(highs, 0.1)):
        return "stretch"
    elif low >= 0 and 128 <= high <= 255:
        low, high = 0, 255
    return float(low), float(high if high > low else low + 1)


def fit_levels(looks: Sequence[Look]) -> tuple[float, ...]:
    """The least and greatest of the scans' lowest values, and then of their ranges."""
    lows, ranges = np.transpose([_levels(look.low, look.high) for look in looks])
    return float(lows.min()), float(lows.max()), float(ranges.min()), float(ranges.max())


def level_fault(low: float, high: float, levels: Sequence[float]) -> str | None:
    """Why a scan cannot be in the units of those with these `levels`, as when CT has lost its offset."""
    (floor, width), (least, most, narrowest, widest) = _levels(low, high), levels
    margin = (narrowest + widest) / 8
    if least - margin <= floor <= most + margin and narrowest / 4 <= width <= widest * 8:
        return None
    return (
        f"has values from {low:.4g} to {high:.4g}, on another scale than the training volumes' "
        f"{least:.4g} to {least + widest:.4g}"
    )


def _levels(low: float, high: float) -> tuple[float, float]:
    low = max(low, _AIR) if high > _AIR else low
    return low, high - low
