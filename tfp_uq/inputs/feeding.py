"""Bringing images to a model: in chunks, read ahead, and in the shape that it takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inputs.image.resizing import resize

if TYPE_CHECKING:
    import keras

Item = TypeVar("Item")

_PIXELS_AT_ONCE = 256 * 50 * 50
_MOST_PADDING = 8192


def chunk_length(image_shape: Sequence[Any]) -> int:
    if None in image_shape:  # one such case may fill the memory
        return 1
    return int(np.clip(_PIXELS_AT_ONCE // max(math.prod(image_shape[: max(len(image_shape) - 1, 2)]), 1), 8, 1024))


def stacked(cases: Sequence[np.ndarray], shape: Sequence[Any]) -> np.ndarray:
    """Where `shape` leaves their length open, padded with zeros to one of a few, since each is compiled anew."""
    if shape[0] is not None:
        return np.stack(cases)
    longest = max(map(len, cases), default=1)
    step = min(1 << (longest - 1).bit_length(), _MOST_PADDING)
    batch = np.zeros((len(cases), math.ceil(longest / step) * step, *shape[1:]), np.float32)
    for own, case in zip(batch, cases, strict=True):
        own[: len(case)] = case
    return batch


def are_ragged(cases: Any) -> bool:
    """Whether this is a list of `(n, d)` arrays of floats, with one `d` and several `n`."""
    if not (isinstance(cases, list | tuple) and cases) or not all(isinstance(case, np.ndarray) for case in cases):
        return False
    kinds = {(case.ndim, case.shape[-1:], case.dtype.kind) for case in cases}
    return kinds == {(2, cases[0].shape[-1:], "f")} and len(set(map(len, cases))) > 1


def as_array(cases: Any) -> np.ndarray:
    return stacked(cases, (None, cases[0].shape[1])) if are_ragged(cases) else np.asarray(cases)


def in_chunks(images: np.ndarray) -> Iterator[np.ndarray]:
    length = chunk_length(images.shape[1:])
    return (images[start : start + length] for start in range(0, len(images), length))


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """`items`, each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def input_shape_of(model: keras.Model) -> tuple[int | None, ...] | None:
    inputs = getattr(model, "inputs", None)
    return tuple(inputs[0].shape[1:]) if inputs else None


def as_model_input(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Float32, with the size and channels that the model takes."""
    images = np.asarray(images, dtype=np.float32)
    wanted = input_shape_of(model)
    if wanted is not None and len(wanted) == 3 and images.ndim in (3, 4):
        images = images[..., None] if images.ndim == 3 else images
        if (images.shape[-1], wanted[-1]) == (1, 3):
            images = np.repeat(images, 3, axis=-1)
        elif (images.shape[-1], wanted[-1]) == (3, 1):
            images = images.mean(axis=-1, keepdims=True)
        if wanted[0] and wanted[1] and images.shape[1:3] != wanted[:2] and images.shape[-1] == wanted[-1]:
            images = np.stack([resize(image, (wanted[0], wanted[1])) for image in images])
    fits = wanted is None or (
        len(wanted) == images.ndim - 1
        and all(side in (None, got) for side, got in zip(wanted, images.shape[1:], strict=True))
    )
    if not fits:
        raise InputError(f"The model takes inputs shaped {wanted}, not {images.shape[1:]}.")
    return images
