"""A last layer whose weights are jointly Gaussian."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.layers.curvature import Curvature, Gaussian
from tfp_uq.layers.randomness import RandomSource, Tensor, fixed_noise, mirror_sign


@keras.saving.register_keras_serializable("tfp_uq")
class DenseLaplace(RandomSource):
    """The dense layer that `models.to_laplace` makes. It computes with its mean, `predict` draws, and `fit` leaves it.

    Args:
        structure: `"full"` or `"kronecker"`.
        rank: How many row directions the curvature has.
    """

    def __init__(
        self,
        units: int,
        *,
        structure: str,
        rank: int,
        prior_precision: float,
        use_bias: bool = True,
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.units = units
        self.structure = structure
        self.rank = rank
        self.prior_precision = prior_precision
        self.use_bias = use_bias
        self.activation = keras.activations.get(activation)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        def stored(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)

        features = (input_shape[-1] or 0) + self.use_bias
        size, columns = (features * self.units, 1) if self.structure == "full" else (features, self.units)
        self.centre = stored("mean", features, self.units)
        self.rows, self.columns = stored("rows", size, self.rank), stored("columns", columns, columns)
        self.values, self.rest = stored("values", self.rank, columns), stored("rest", columns)

    def call(self, inputs: Tensor) -> Tensor:
        weights = ops.convert_to_tensor(self.centre)
        outputs = ops.matmul(inputs, weights[:-1]) + weights[-1] if self.use_bias else ops.matmul(inputs, weights)
        return self.activation(outputs)

    def draw(self, index: Tensor, seed: Tensor) -> Tensor:
        noise = fixed_noise("normal", self.centre.shape, seed)
        gaussian = self._gaussian(ops.convert_to_tensor)
        return gaussian.mean + mirror_sign(index) * gaussian.deviation(noise, ops)

    def gaussian(self) -> Gaussian:
        """The posterior in NumPy: its `mean`, `[feature, unit]` with the bias last, and `precision_times`."""
        return self._gaussian(lambda weight: np.asarray(weight.numpy(), float))

    def _gaussian(self, read: Any) -> Gaussian:
        curvature = Curvature(*map(read, (self.rows, self.columns, self.values, self.rest)))
        return Gaussian(read(self.centre), curvature, self.prior_precision)

    @classmethod
    def of(cls, gaussian: Gaussian, *, use_bias: bool, **kwargs: Any) -> DenseLaplace:
        (features, units), (size, rank) = gaussian.mean.shape, gaussian.curvature.rows.shape
        structure = "full" if size == features * units else "kronecker"
        layer = cls(
            units, structure=structure, rank=rank, prior_precision=gaussian.prior_precision, use_bias=use_bias, **kwargs
        )
        layer.build((None, features - use_bias))
        layer.set_weights([part.astype("float32") for part in (gaussian.mean, *gaussian.curvature)])
        return layer

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("units", "structure", "rank", "prior_precision", "use_bias")}
        return {**super().get_config(), **settings, "activation": keras.activations.serialize(self.activation)}
