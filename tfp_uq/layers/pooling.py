"""Pooling a bag of vectors into one, whatever their order and number."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.randomness import Tensor

_LOWEST = -1e30


class BagPooling(keras.layers.Layer):
    """From `[bag, member, feature]` to `[bag, feature]`, in float32. An empty bag gives zeros.

    Padding is what Keras's `mask` says or, without one, any member that is all zeros.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.input_spec = keras.InputSpec(ndim=3)

    def call(self, bags: Tensor, mask: Tensor = None) -> Tensor:
        return ops.matmul(self.shares(bags, mask)[:, None], bags)[:, 0]

    def shares(self, bags: Tensor, mask: Tensor = None) -> Tensor:
        """`[bag, member]`: how much of the result comes from each member. A bag's shares sum to 1."""
        weights = self._weights_of(bags, _present(bags, mask))
        return weights / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 0.5)  # only an empty bag has under 1

    def _weights_of(self, bags: Tensor, present: Tensor) -> Tensor:
        return ops.cast(present, bags.dtype)

    def compute_mask(self, bags: Tensor, mask: Tensor = None) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], input_shape[2])


@keras.saving.register_keras_serializable("tfp_uq")
class MeanPooling(BagPooling):
    """The mean of a bag's members: from `[bag, member, feature]` to `[bag, feature]`. Rows of zeros are padding."""


@keras.saving.register_keras_serializable("tfp_uq")
class MaxPooling(BagPooling):
    """Each feature's maximum in a bag: from `[bag, member, feature]` to `[bag, feature]`. Rows of zeros are padding."""

    def call(self, bags: Tensor, mask: Tensor = None) -> Tensor:
        highest = ops.max(ops.where(_present(bags, mask)[..., None], bags, _LOWEST), axis=1)
        return ops.where(highest > _LOWEST, highest, 0.0)

    def _weights_of(self, bags: Tensor, present: Tensor) -> Tensor:
        is_highest = ops.logical_and(bags == self.call(bags, present)[:, None], present[..., None])
        return ops.sum(ops.cast(is_highest, bags.dtype), axis=-1)


@keras.saving.register_keras_serializable("tfp_uq")
class GatedAttentionPooling(BagPooling):
    """A weighted mean of a bag's members, whose weights are learned (Ilse, Tomczak and Welling, 2018).

    From `[bag, member, feature]` to `[bag, feature]`. Rows of zeros, or masked ones, are padding. It starts as the
    plain mean. Start the next layer at zero, or its random signs can teach attention to avoid the members that
    matter. `shares(bags)` gives each member's weight.

    Args:
        units: Of the hidden layer and of its gate.
        decay: Times the sum of the squared weights, it is added to the loss.
    """

    def __init__(self, units: int = 32, decay: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if units < 1 or decay < 0:
            raise ValueError(f"`units` must be positive, and `decay` not negative. Received: {units} and {decay}")
        self.units, self.decay = units, decay

    def build(self, input_shape: tuple[int, ...]) -> None:
        length, penalty = input_shape[-1], keras.regularizers.L2(self.decay) if self.decay else None
        start = keras.initializers.VarianceScaling(0.1)
        self.kernel = self.add_weight((length, 2 * self.units), start, name="kernel", regularizer=penalty)
        self.bias = self.add_weight((2 * self.units,), "zeros", name="bias")
        self.context = self.add_weight((self.units, 1), "zeros", name="context", regularizer=penalty)
        self.mean = self.add_weight((length,), "zeros", name="mean", trainable=False)
        self.stddev = self.add_weight((length,), "ones", name="stddev", trainable=False)
        self.direction = self.add_weight((length,), "zeros", name="direction", trainable=False)

    def start(self, mean: Tensor, stddev: Tensor, direction: Tensor) -> None:
        """Score members as `(member - mean) / stddev`, and add their product with `direction` to what is learned."""
        for weight, value in ((self.mean, mean), (self.stddev, stddev), (self.direction, direction)):
            weight.assign(value)

    def _weights_of(self, bags: Tensor, present: Tensor) -> Tensor:
        # A standardized copy of a bag would double its memory, so the weights are scaled in its place.
        kernel = ops.concatenate([self.kernel, self.direction[:, None]], axis=1) / self.stddev[:, None]
        hidden = ops.matmul(bags, kernel) - ops.matmul(self.mean[None], kernel)[0]
        signal, gate = ops.split(hidden[..., :-1] + self.bias, 2, axis=-1)
        learned = ops.matmul(ops.tanh(signal) * ops.sigmoid(gate), self.context)[..., 0]
        scores = ops.where(present, learned + hidden[..., -1], _LOWEST)
        highest = ops.stop_gradient(ops.max(scores, axis=1, keepdims=True))
        return ops.where(present, ops.exp(scores - highest), 0.0)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "decay": self.decay}


def _present(bags: Tensor, mask: Tensor) -> Tensor:
    if mask is not None:
        return ops.cast(mask, "bool")
    return ops.logical_or(ops.max(bags, axis=-1) != 0, ops.min(bags, axis=-1) != 0)
