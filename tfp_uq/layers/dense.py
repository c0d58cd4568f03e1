"""Bayesian dense layers."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.randomness import Tensor


@keras.saving.register_keras_serializable("tfp_uq")
class DenseReparameterization(AffineLayer):
    """`keras.layers.Dense` with Gaussian weights, drawn once for each training batch.

    Takes `activation`, `use_bias` and the two initializers as Keras does, and `BayesianLayer`'s arguments.
    """

    def __init__(self, units: int, activation: Any = None, **kwargs: Any) -> None:
        super().__init__(activation=activation, **kwargs)
        if units < 1:
            raise ValueError(f"`units` must be a positive integer. Received: units={units}")
        self.units = int(units)

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (channels, self.units)

    def _multiply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return ops.matmul(inputs, kernel)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@keras.saving.register_keras_serializable("tfp_uq")
class DenseFlipout(DenseReparameterization):
    """`DenseReparameterization` whose training noise differs between examples (Wen et al., 2018)."""

    flipout = True
