"""Bayesian convolutions."""

from __future__ import annotations

from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.randomness import Tensor

Sides = int | tuple[int, ...]


class _Convolution(AffineLayer):
    rank: ClassVar[int]

    def __init__(
        self,
        filters: int,
        kernel_size: Sides,
        strides: Sides = 1,
        padding: str = "valid",
        *,
        dilation_rate: Sides = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = int(filters)
        self.kernel_size = _sides("kernel_size", kernel_size, self.rank)
        self.strides = _sides("strides", strides, self.rank)
        self.dilation_rate = _sides("dilation_rate", dilation_rate, self.rank)
        self.padding = padding.lower()
        if filters < 1:
            raise ValueError(f"`filters` must be a positive integer. Received: filters={filters}")
        if self.padding not in ("valid", "same"):
            raise ValueError(f"`padding` must be 'valid' or 'same'. Received: padding={padding!r}")
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                "`strides` and `dilation_rate` cannot both exceed 1. "
                f"Received: strides={strides}, dilation_rate={dilation_rate}"
            )

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (*self.kernel_size, channels, self.filters)

    def _multiply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if max(self.kernel_size) == 1 and max(self.strides) > 1:
            # The same sum. The gradient of a narrow, strided 1x1 convolution crashes TensorFlow's oneDNN kernel.
            strided = inputs[:, *(slice(None, None, stride) for stride in self.strides)]
            return ops.conv(strided, kernel, data_format="channels_last")
        return ops.conv(inputs, kernel, self.strides, self.padding, "channels_last", self.dilation_rate)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        kernel = keras.KerasTensor(self._kernel_shape(input_shape[-1]))
        return self._multiply(keras.KerasTensor(input_shape), kernel).shape

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "padding", "dilation_rate")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@keras.saving.register_keras_serializable("tfp_uq")
class Convolution2DReparameterization(_Convolution):
    """`keras.layers.Conv2D` (channels last) with Gaussian weights, drawn once for each training batch.

    Takes `activation`, `use_bias` and the two initializers as Keras does, and `BayesianLayer`'s arguments.
    """

    rank = 2


@keras.saving.register_keras_serializable("tfp_uq")
class Convolution2DFlipout(Convolution2DReparameterization):
    """`Convolution2DReparameterization` whose training noise differs between examples (Wen et al., 2018)."""

    flipout = True


@keras.saving.register_keras_serializable("tfp_uq")
class Convolution3DReparameterization(_Convolution):
    """`Convolution2DReparameterization` for volumes: `keras.layers.Conv3D` with Gaussian weights."""

    rank = 3


@keras.saving.register_keras_serializable("tfp_uq")
class Convolution3DFlipout(Convolution3DReparameterization):
    """`Convolution3DReparameterization` whose training noise differs between examples."""

    flipout = True


def _sides(name: str, value: Sides, rank: int) -> tuple[int, ...]:
    values = np.ravel(value)
    if len(values) not in (1, rank) or values.dtype.kind not in "iu" or values.min() < 1:
        raise ValueError(f"`{name}` must be a positive integer, or {rank} of them. Received: {name}={value}")
    return tuple(np.broadcast_to(values, rank).tolist())
