"""A folder of DICOM slices as one volume. Only their positions order them."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom

from tfp_uq.errors import Unreadable
from tfp_uq.inputs.image.decoding import decode, is_dicom_file
from tfp_uq.inputs.image.dicom import opened
from tfp_uq.inputs.volume.scan import FEWEST_SLICES, Scan, check_shape, check_upright

_MODALITIES = ("CT", "MR")
_TO_RAS = np.diag([-1.0, -1.0, 1.0])  # DICOM's axes run to the left and the back
_PLACE = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_ROUNDING = 0.25  # of a step, by which a stated position may be off


class Slice(NamedTuple):
    path: Path
    series: str = ""
    modality: str = ""
    place: np.ndarray | None = None  # the values of `_PLACE`
    shape: tuple[int, int] = (0, 0)
    aside: str = ""  # why it is no part of a volume, though the other files may be one
    fault: str = ""  # why its folder cannot be a volume


class Stack(NamedTuple):
    slices: list[Slice]  # in order
    steps: np.ndarray


def read_slices(paths: Sequence[Path]) -> list[Slice]:
    """The headers of one folder's files. A scout need not say that it is one, but its series is short."""
    slices = list(map(_header, paths))
    counts = collections.Counter(each.series for each in slices if not (each.aside or each.fault))
    has_long = max(counts.values(), default=0) >= FEWEST_SLICES
    short = "is of another series, too short for a volume"
    return [
        each._replace(aside=short)
        if has_long and not (each.aside or each.fault) and counts[each.series] < FEWEST_SLICES
        else each
        for each in slices
    ]


def _header(path: Path) -> Slice:
    try:
        with path.open("rb") as file:
            header: Any = pydicom.dcmread(opened(file), stop_before_pixels=True, force=True)
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if "Rows" not in header and kind and "Image Storage" not in kind.name:
            return Slice(path, aside="is not a DICOM image")
        known = Slice(path, str(header.get("SeriesInstanceUID")), str(header.get("Modality")))
        known = known._replace(shape=(int(header.Rows), int(header.Columns)))
        if known.modality not in _MODALITIES:
            return known._replace(aside="is not a CT or MR slice")
        if {"LOCALIZER", "SCOUT"} & set(np.ravel(header.get("ImageType"))):
            return known._replace(aside="is a scout")
        if int(header.get("NumberOfFrames") or 1) > 1:
            return known._replace(fault=f"has a file of several frames, {path.name}; convert it to NIfTI")
        place = np.array([value for tag in _PLACE for value in header.get(tag) or ()], float)
        return known._replace(place=place if len(place) == 11 and np.isfinite(place).all() else None)
    except Exception:  # pydicom raises every kind of error on a damaged file
        return Slice(path, fault=f"has a damaged file, {path.name}")


def stacked(slices: list[Slice]) -> Stack:
    """Raises a ValueError with the cause, unless they are one regular stack."""
    for each in slices:
        if each.fault:
            raise ValueError(each.fault)
    if not (kept := [each for each in slices if not each.aside]):
        raise ValueError("has no CT or MR series" + (f": {slices[0].path.name} {slices[0].aside}" if slices else ""))
    if (count := len({each.series for each in kept})) > 1:
        raise ValueError(f"holds {count} series; give each its own folder")
    if len(kept) < FEWEST_SLICES:
        raise ValueError(f"has only {len(kept)} of the {FEWEST_SLICES} slices that a volume needs")
    if unplaced := [each for each in kept if each.place is None]:
        raise ValueError(f"has a slice without a position, orientation or pixel spacing, {unplaced[0].path.name}")
    positions, across, down, pixel = np.split(np.array([each.place for each in kept]), [3, 6, 9], axis=1)
    if np.ptp(np.hstack([across, down]), axis=0).max() > 1e-3:
        raise ValueError("has slices in several orientations, as when a scout lies among them")
    if np.ptp(pixel, axis=0).max() > 1e-3 * pixel.max() or len({each.shape for each in kept}) > 1:
        raise ValueError("has slices that differ in size or pixel spacing")
    check_shape((len(kept), *kept[0].shape))

    heights = positions @ np.cross(across[0], down[0])
    order = np.argsort(heights)
    _check_gaps(np.diff(heights[order]))
    first, last = order[[0, -1]]
    even, step = np.linspace(positions[first], positions[last], len(kept), retstep=True)
    if np.linalg.norm(positions[order] - even, axis=1).max() > _ROUNDING * max(np.linalg.norm(step), pixel.max()):
        raise ValueError("has slices that do not lie evenly along one line")
    steps = _TO_RAS @ np.column_stack([step, down[first] * pixel[first, 0], across[first] * pixel[first, 1]])
    check_upright(steps)
    return Stack([kept[at] for at in order], steps)


def _check_gaps(gaps: np.ndarray) -> None:
    if gaps.min() < 1e-3:
        raise ValueError("has several slices at one position, as copies, phases or echoes do")
    usual = np.quantile(gaps, 0.5, method="lower")
    if abs((odd := gaps[np.abs(gaps - usual).argmax()]) - usual) > _ROUNDING * usual:
        raise ValueError(
            f"has a missing slice or uneven spacing: two slices lie {odd:.3g} mm apart, and most {usual:.3g} mm"
        )


def judge(paths: Sequence[Path]) -> tuple[str, dict[Path, str]]:
    """Why these files are no volume, if they are not, and the reason for each that would be left out of it."""
    slices = read_slices(paths)
    strays = {each.path: each.aside for each in slices if each.aside}
    try:
        stacked(slices)
    except ValueError as fault:
        return str(fault), strays
    return "", strays


def read_series(folder: Path) -> Scan:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and is_dicom_file(path))
    slices, steps = stacked(read_slices(files))
    values, patients = np.empty((len(slices), *slices[0].shape), np.float32), set()
    for plane, each in zip(values, slices, strict=True):
        try:
            raster = decode(each.path)
        except Unreadable as error:
            raise ValueError(f"has a slice, {each.path.name}, that {error.reason}") from None
        if raster.values.shape[-1] > 1:
            raise ValueError("has slices in colour")
        plane[:] = raster.values[..., 0]
        patients.add(raster.patient)
    if len(patients) > 1:
        raise ValueError("has slices of several patients")
    return Scan.upright(values, steps, slices[0].modality, patients.pop())
