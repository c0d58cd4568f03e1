"""The one resizing rule, written so that NumPy and a TensorFlow graph both compute it."""

from __future__ import annotations

from typing import Any

import numpy as np


def resize(image: Any, size: tuple[int, int], xp: Any = np, shape: Any = None) -> Any:
    """Stretch a float32 `[height, width, channels]` image to `size`: bilinear, antialiased, unrounded.

    `xp` is NumPy or `keras.ops`. A graph passes the image's `shape` as tensors.
    """
    height, width = (image.shape if shape is None else shape)[:2]
    rows = xp.tensordot(axis_weights(height, size[0], xp), image, 1)
    return xp.matmul(axis_weights(width, size[1], xp), rows)


def axis_weights(old: Any, new: int, xp: Any) -> Any:
    # Distances between pixel centres, times 2 * new, are whole numbers: every namespace gets the same ones.
    distance = xp.abs((2 * xp.arange(new)[:, None] + 1) * old - (2 * xp.arange(old)[None, :] + 1) * new)
    triangle = xp.array(xp.maximum(2 * xp.maximum(old, new) - distance, 0), dtype="float32")
    return triangle / xp.sum(triangle, axis=1, keepdims=True)
