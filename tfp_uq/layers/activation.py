"""The stochastic adaptive activation."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.base import BayesianLayer
from tfp_uq.layers.priors import ScaleMixturePrior
from tfp_uq.layers.randomness import Tensor

_AROUND_PLAIN_RELU = ScaleMixturePrior(0.5, loc=1.0)


@keras.saving.register_keras_serializable("tfp_uq")
class StochasticAdaptiveReLU(BayesianLayer):
    """`max(0, alpha * x)`, with a Gaussian posterior over `alpha` (Thiagarajan et al., 2021).

    Alpha's mean starts at 1, where its default prior, a mixture of two Gaussians, is centred.

    Args:
        shared: One alpha for the whole layer, instead of one for each neuron (the last axis).
    """

    def __init__(self, *, shared: bool = False, prior: Any = _AROUND_PLAIN_RELU, **kwargs: Any) -> None:
        super().__init__(prior=prior, **kwargs)
        self.shared = shared

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.alpha = self._add_posterior("alpha", (1 if self.shared else input_shape[-1],), "ones", 1.0)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        alpha = self._mean(self.alpha)
        if training:
            alpha = alpha + self._perturb()["alpha"]
        return ops.relu(alpha * ops.cast(inputs, self.compute_dtype))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shared": self.shared}
