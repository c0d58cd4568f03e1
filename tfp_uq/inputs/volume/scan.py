"""A decoded volume, and its place on a model's grid."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

FEWEST_SLICES = 4
MOST_VOXELS = 600_000_000
_MOST_LEAN = 0.5  # degrees


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """Values in their own units, whose axes run to the patient's right, front and head, as nearly as turning allows."""

    values: np.ndarray
    steps: np.ndarray | None = None  # a column for each axis: the millimetres from one voxel to the next, if known
    modality: str = ""
    patient: str = ""  # as a `Raster`'s
    name: str = "The volume"

    def __post_init__(self) -> None:
        if self.values.dtype.kind == "f" and not np.isfinite(self.values).all():
            raise ValueError("holds NaN or infinite voxels")

    @classmethod
    def upright(cls, values: np.ndarray, steps: np.ndarray, modality: str = "", patient: str = "") -> Scan:
        """Only swaps and reverses axes, so that every way to save one scan gives the very same values."""
        from nibabel import affines, orientations

        check_upright(steps)
        turn = orientations.io_orientation(affines.from_matvec(steps))
        turned = np.ascontiguousarray(orientations.apply_orientation(values, turn), np.float32)
        turned += 0  # -0 has other bytes than 0
        return cls(turned, steps @ orientations.inv_ornt_aff(turn, values.shape)[:3, :3], modality, patient)

    @property
    def spacing(self) -> np.ndarray:
        return np.ones(3) if self.steps is None else np.linalg.norm(self.steps, axis=0)

    @property
    def extent(self) -> np.ndarray:
        """Of the upright box that holds it."""
        return np.array(self.values.shape, float) if self.steps is None else np.abs(self.steps) @ self.values.shape

    @functools.cached_property
    def span(self) -> tuple[float, float]:
        """The least value, and the greatest but for a few stray voxels."""
        low, high = float(self.values.min()), float(self.values.max())
        content = self.values[self.values > low]
        return low, float(np.quantile(content, 0.999, method="higher", overwrite_input=True)) if high > low else low


def sides(lengths: Iterable[float]) -> str:
    return "x".join(f"{length:.0f}" if length >= 1 else f"{length:.2g}" for length in lengths)


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > 3:
        raise ValueError(f"is {sides(shape)}, which is several volumes; save the one to use as its own file")
    if len(shape) < 3 or min(shape) < FEWEST_SLICES:
        raise ValueError(f"is {sides(shape)}, and a volume needs {FEWEST_SLICES} slices or more")
    if math.prod(map(int, shape)) > MOST_VOXELS:
        raise ValueError(f"is {sides(shape)}, over the limit of {MOST_VOXELS // 10**6} million voxels")


def check_upright(steps: np.ndarray) -> None:
    if not np.isfinite(steps).all() or not np.linalg.det(steps):
        raise ValueError("has no valid voxel spacing")
    directions = steps / np.linalg.norm(steps, axis=0)
    lean = np.degrees(np.arcsin(np.abs(directions.T @ directions - np.eye(3)).max().clip(0, 1)))
    if lean > _MOST_LEAN:
        raise ValueError(f"has slices that lean by {lean:.1f} degrees, as with a tilted gantry")


def resampled(values: np.ndarray, steps: np.ndarray, size: Sequence[int], spacing: float) -> np.ndarray:
    """On an upright grid with the same centre: trilinear and antialiased, with 0 outside the scan."""
    matrix = np.linalg.solve(steps, spacing * np.eye(3))  # from the grid's indices to the scan's
    if values.shape == tuple(size) and np.allclose(matrix, np.eye(3), atol=1e-5):
        return values
    blur = np.maximum(np.linalg.norm(matrix, axis=1) - 1, 0) / 2
    smooth = scipy.ndimage.gaussian_filter(values, blur, mode="nearest", truncate=3)
    offset = (np.array(values.shape) - 1) / 2 - matrix @ (np.array(size) - 1) / 2
    return scipy.ndimage.affine_transform(smooth, matrix, offset, tuple(size), order=1, mode="grid-constant")
