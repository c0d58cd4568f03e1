"""Focal-stack fusion."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfp_uq.errors import InputError


def fuse_focal_stack(planes: Sequence[np.ndarray] | np.ndarray, *, radius: float = 3.0) -> np.ndarray:
    """One sharp image from aligned focal planes, each `[height, width]` or `[height, width, channels]`.

    Each pixel comes from the plane with the most Laplacian energy around it, a standard focus measure.
    `radius` is the standard deviation, in pixels, of that neighbourhood.
    """
    from scipy import ndimage

    shapes = {np.shape(plane) for plane in planes}
    if len(shapes) != 1 or len(next(iter(shapes))) not in (2, 3):
        raise InputError(f"A focal stack needs images of one shape. Received shapes: {sorted(shapes)}")
    stack = np.asarray(planes, dtype=np.float32)
    grey = stack.mean(axis=-1) if stack.ndim == 4 else stack
    energy = [ndimage.gaussian_filter(ndimage.laplace(plane) ** 2, radius) for plane in grey]
    rows, columns = np.indices(grey.shape[1:])
    return stack[np.argmax(energy, axis=0), rows, columns]
