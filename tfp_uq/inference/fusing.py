"""Running a transformer's blocks through XLA, which is a quarter faster there, and slower for convolutions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tfp_uq.inference.compiling import ON_TENSORFLOW, swapped
from tfp_uq.layers.randomness import Tensor
from tfp_uq.layers.transformer import TransformerBlock
from tfp_uq.structure.steps import Step


def fused(steps: Sequence[Step]) -> Sequence[Step]:
    """Blocks of one shape share one compiled function, so it is ready in a moment. JAX compiles everything anyway."""
    if not ON_TENSORFLOW:
        return steps
    functions: dict[tuple[Any, ...], Callable[..., Tensor]] = {}

    def through_xla(step: Step) -> Step:
        if not isinstance(block := step.operation, TransformerBlock):
            return step
        function = functions.setdefault((block.heads, *(tuple(each.shape) for each in block.weights)), _of_any(block))
        return dataclasses.replace(
            step, operation=lambda tokens, **_: function([each.value for each in block.weights], tokens)
        )

    return list(map(through_xla, steps))


def _of_any(block: TransformerBlock) -> Callable[..., Tensor]:
    import tensorflow as tf

    @tf.function(jit_compile=True, autograph=False)
    def function(values: list[Tensor], tokens: Tensor) -> Tensor:
        with swapped(zip(block.weights, values, strict=True)):
            return block(tokens)

    return lambda values, tokens: function(list(map(tf.convert_to_tensor, values)), tokens)
