"""A vision transformer's layers, as DINOv2 has them (Oquab et al. 2024), laid out for speed."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.layers.randomness import Tensor

EPSILON = 1e-6


@keras.saving.register_keras_serializable("tfp_uq")
class PatchTokens(keras.layers.Layer):
    """A class token and a token for each patch of a square image, of any size that is a multiple of `patch`.

    Args:
        grid: The patches along a side for which positions were learned.
    """

    def __init__(self, width: int, patch: int, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.patch, self.grid = width, patch, grid
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: 3})

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.kernel = self.add_weight((self.patch, self.patch, 3, self.width), "zeros", name="kernel")
        self.class_token = self.add_weight((self.width,), "zeros", name="class_token")
        self.positions = self.add_weight((self.grid, self.grid, self.width), "zeros", name="positions")

    def call(self, images: Tensor) -> Tensor:
        side = images.shape[1] // self.patch
        weights = ops.cast(_bicubic(self.grid, side), self.compute_dtype)
        rows = ops.matmul(weights, ops.reshape(self.positions, (self.grid, -1)))
        positions = ops.matmul(weights, ops.reshape(rows, (side, self.grid, self.width)))
        patches = ops.reshape(images, (-1, side, self.patch, side, self.patch * 3))
        patches = ops.reshape(ops.transpose(patches, (0, 1, 3, 2, 4)), (-1, self.patch**2 * 3))
        tokens = ops.matmul(patches, ops.reshape(self.kernel, (-1, self.width)))
        tokens = ops.reshape(tokens, (-1, side**2, self.width)) + ops.reshape(positions, (side**2, self.width))
        return ops.concatenate([ops.zeros_like(tokens[:, :1]) + self.class_token, tokens], axis=1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], 1 + (input_shape[1] // self.patch) ** 2, self.width)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "patch": self.patch, "grid": self.grid}


@keras.saving.register_keras_serializable("tfp_uq")
class TransformerBlock(keras.layers.Layer):
    """Self-attention and a two-layer network, each scaled and added to its input.

    All tokens of a batch are the rows of one matrix, since a processor multiplies that far faster than a stack.
    """

    def __init__(self, width: int, heads: int, hidden: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.hidden = width, heads, hidden
        self.norm1, self.norm2 = (
            keras.layers.LayerNormalization(epsilon=EPSILON, dtype=self.dtype_policy) for _ in "12"
        )
        self.project, self.merge, self.widen, self.narrow = (
            keras.layers.Dense(units, kernel_initializer="zeros", dtype=self.dtype_policy)
            for units in (3 * width, width, hidden, width)
        )

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.scale1, self.scale2 = (self.add_weight((self.width,), "ones", name=f"scale{at}") for at in "12")
        for layer in (self.norm1, self.norm2, self.project, self.merge, self.widen):
            layer.build((None, self.width))
        self.narrow.build((None, self.hidden))

    def call(self, tokens: Tensor) -> Tensor:
        count, each = tokens.shape[1], self.width // self.heads
        rows = ops.reshape(tokens, (-1, self.width))
        projected = ops.reshape(self.project(self.norm1(rows)), (-1, count, 3, self.heads, each))
        query, key, value = ops.unstack(ops.transpose(projected, (2, 0, 3, 1, 4)))
        attention = ops.softmax(ops.matmul(query / math.sqrt(each), ops.swapaxes(key, 2, 3)))
        attended = ops.reshape(ops.swapaxes(ops.matmul(attention, value), 1, 2), (-1, self.width))
        rows = rows + self.scale1 * self.merge(attended)
        wide = self.widen(self.norm2(rows))
        rows = rows + self.scale2 * self.narrow(wide * (0.5 + 0.5 * ops.erf(wide * math.sqrt(0.5))))
        return ops.reshape(rows, (-1, count, self.width))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "heads": self.heads, "hidden": self.hidden}


def _bicubic(old: int, new: int) -> np.ndarray:
    """`[new, old]`: Keys's cubic with a = -0.75 and repeated edges, by which the network was trained."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None].astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    cubic = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4))
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), cubic)
    return weights
