"""The layer that makes an ensemble's members its draws."""

from __future__ import annotations

import keras
from keras import ops

from tfp_uq.layers.randomness import RandomSource, Tensor


@keras.saving.register_keras_serializable("tfp_uq")
class MemberChoice(RandomSource):
    """Averages a list of members' logits. Each draw takes one member's instead, in turn."""

    def build(self, input_shape: list[tuple[int, ...]]) -> None:
        self.members = len(input_shape)
        equal = keras.initializers.Constant(1 / self.members)
        self.centre = self.add_weight(name="shares", shape=(self.members,), initializer=equal, trainable=False)

    def call(self, inputs: list[Tensor]) -> Tensor:
        return ops.sum(ops.stack(inputs, axis=-1) * self.centre, axis=-1)

    def draw(self, index: Tensor, seed: Tensor) -> Tensor:
        return ops.cast(ops.arange(self.members) == index % self.members, "float32")

    def compute_output_shape(self, input_shape: list[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[0]
