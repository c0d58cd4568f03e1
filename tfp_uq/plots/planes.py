"""Three planes through a volume, as radiologists view them: the patient's right is on the left."""

from __future__ import annotations

import numpy as np

PLANES = ("Axial", "Coronal", "Sagittal")
LEGEND = " A volume is shown by its axial plane, with a coronal one below it and a sagittal one beside that."


def has_depth(picture: np.ndarray) -> bool:
    return picture.ndim == 4


def crossing(volume: np.ndarray, heat: np.ndarray | None = None) -> list[int]:
    """Where the planes meet: where there is most to see and, of that, where a map is brightest."""
    weights = volume[..., 0] - volume.min() + 1e-3
    if heat is not None and heat.any():
        weights = weights * heat**8
    return [int(weights.sum(axis=others).argmax()) for others in ((1, 2), (0, 2), (0, 1))]


def cut(values: np.ndarray, point: list[int]) -> list[np.ndarray]:
    """In the order of `PLANES`."""
    return [values.take(point[axis], axis).swapaxes(0, 1)[::-1, ::-1] for axis in (2, 1, 0)]


def as_one(values: np.ndarray, point: list[int]) -> np.ndarray:
    axial, coronal, sagittal = cut(values, point)
    (top, left), (bottom, right) = axial.shape[:2], sagittal.shape[:2]
    picture = np.full((top + bottom + 1, left + right + 1, *axial.shape[2:]), np.nan, np.float32)
    picture[:top, :left], picture[-bottom:, :left], picture[-bottom:, -right:] = axial, coronal, sagittal
    return picture


def flat(picture: np.ndarray) -> np.ndarray:
    """An image as it is, or a volume's planes on white."""
    return np.nan_to_num(as_one(picture, crossing(picture)), nan=255) if has_depth(picture) else picture
