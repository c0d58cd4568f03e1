"""Showing a frozen trunk the same image in another way."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.randomness import Tensor

VIEWS = "views"  # the name of the layer that ends a trunk by averaging them


def views_of(trunk: keras.Model) -> list[keras.Model]:
    """The trunks whose mean it is, the plain one first. Most are their own only view."""
    if (last := trunk.layers[-1]).name != VIEWS:
        return [trunk]
    return [keras.Model(trunk.input, features, name=trunk.name) for features in last.input]


@keras.saving.register_keras_serializable("tfp_uq")
class HalfTurn(keras.layers.Layer):
    """Turns images, or the patches of a transformer's tokens, upside down. Nothing is mirrored.

    Args:
        leading_tokens: How many tokens come before the patches, and stay there.
    """

    def __init__(self, leading_tokens: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leading_tokens = leading_tokens

    def call(self, maps: Tensor) -> Tensor:
        if len(maps.shape) == 4:
            return ops.flip(maps, [1, 2])
        return ops.concatenate([maps[:, : self.leading_tokens], ops.flip(maps[:, self.leading_tokens :], 1)], axis=1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "leading_tokens": self.leading_tokens}
