"""From what a user's model returns to logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.layers.keras_private import logits_behind
from tfp_uq.layers.randomness import Tensor

_LEAST_PROBABILITY = 1e-30
_LEAST_SHORT_OF_ONE = 2.0**-25  # float32 rounds anything nearer to 1


@keras.saving.register_keras_serializable("tfp_uq")
class ToLogits(keras.layers.Layer):
    """`as_logits` as a layer. With `two_classes`, a single logit becomes two."""

    def __init__(
        self, from_probabilities: bool = False, two_classes: bool = False, each: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs, "autocast": False})
        self.from_probabilities = from_probabilities
        self.two_classes = two_classes
        self.each = each

    def call(self, inputs: Tensor) -> Tensor:
        logits = as_logits(inputs, self.from_probabilities, self.each)
        return two_or_more_classes(logits) if self.two_classes else logits

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], max(math.prod(input_shape[1:]), 2 if self.two_classes else 1))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "from_probabilities": self.from_probabilities,
            "two_classes": self.two_classes,
            "each": self.each,
        }


@keras.saving.register_keras_serializable("tfp_uq")
class ToUnits(ToLogits):
    """Brings a network's outputs into the unit of a `task`'s labels. A single output stands for all of them."""

    def __init__(self, task: str, factors: Sequence[float], offsets: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.task, self.factors, self.offsets = task, tuple(factors), tuple(offsets)

    def call(self, inputs: Tensor) -> Tensor:
        return as_logits(inputs, False) * np.array(self.factors, "float32") + np.array(self.offsets, "float32")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], len(self.factors))

    def get_config(self) -> dict[str, Any]:
        own = {"task": self.task, "factors": list(self.factors), "offsets": list(self.offsets)}
        return {**super().get_config(), **own}


def as_logits(outputs: Tensor, from_probabilities: bool, each: bool = False) -> Tensor:
    """Float32 `[case, unit]`. Probabilities are those of a softmax, or of a sigmoid for `each` or only unit."""
    if from_probabilities and (exact := logits_behind(outputs)) is not None:
        outputs, from_probabilities = exact, False
    units = math.prod(outputs.shape[1:])
    outputs = ops.reshape(ops.cast(outputs, "float32"), (-1, units))
    if not from_probabilities:
        return outputs
    logits = ops.log(ops.maximum(outputs, _LEAST_PROBABILITY))
    return logits - ops.log(ops.maximum(1 - outputs, _LEAST_SHORT_OF_ONE)) if each or units == 1 else logits


def two_or_more_classes(logits: Tensor) -> Tensor:
    """A single logit is the second of two classes."""
    return ops.concatenate([0 * logits, logits], axis=-1) if logits.shape[-1] == 1 else logits
