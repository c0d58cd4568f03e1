"""Resizing inside a model, by the rule that files are read with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.inputs.image.resizing import axis_weights
from tfp_uq.layers.randomness import Tensor


@keras.saving.register_keras_serializable("tfp_uq")
class Resize(keras.layers.Layer):
    """Keras's antialiased `Resizing` as two products of matrices. XLA, which `fit` uses on a GPU, lacks that one."""

    def __init__(self, size: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = tuple(size)

    def call(self, images: Tensor) -> Tensor:
        rows, columns = (
            ops.cast(axis_weights(old, new, np), self.compute_dtype)
            for old, new in zip(images.shape[1:3], self.size, strict=True)
        )
        planes = ops.matmul(ops.matmul(rows, ops.transpose(images, (0, 3, 1, 2))), ops.transpose(columns))
        return ops.transpose(planes, (0, 2, 3, 1))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.size, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": list(self.size)}
