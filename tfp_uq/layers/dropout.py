"""Dropout that stays on in prediction."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.randomness import RandomSource, Tensor, fixed_noise, mirror_sign, training_seed


@keras.saving.register_keras_serializable("tfp_uq")
class MonteCarloDropout(RandomSource):
    """Dropout of whole channels (the last axis) that `predict` also draws (Gal and Ghahramani, 2016).

    In prediction each draw has one mask for all images, so an answer does not depend on its batch.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 < rate < 1:
            raise ValueError(f"`rate` must lie between 0 and 1. Received: rate={rate}")
        self.rate = rate
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.centre = self.add_weight(
            name="mask", shape=input_shape[-1:], initializer="ones", trainable=False, autocast=False
        )

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        mask = self.centre
        if training:
            shape = (ops.shape(inputs)[0], *[1] * (len(inputs.shape) - 2), inputs.shape[-1])
            seed = training_seed(self.seed_generator)
            mask = self._mask(keras.random.uniform(shape, dtype="float32", seed=seed))
        return inputs * ops.cast(mask, inputs.dtype)

    def draw(self, index: Tensor, seed: Tensor) -> Tensor:
        uniform = fixed_noise("uniform", self.centre.shape, seed)
        return self._mask(0.5 + mirror_sign(index) * (uniform - 0.5))

    def _mask(self, uniform: Tensor) -> Tensor:
        return ops.cast(uniform >= self.rate, "float32") / (1 - self.rate)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}
