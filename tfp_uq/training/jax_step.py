"""A training step on JAX, on one device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import keras
import numpy as np

from tfp_uq.data.batches import Batch
from tfp_uq.layers.randomness import Tensor
from tfp_uq.training.devices import Devices

if TYPE_CHECKING:
    from tfp_uq.training.loop import Objective, Steps


def make_steps(model: keras.Model, optimizer: Any, objective: Objective, devices: Devices) -> Steps:
    groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables

    def paired(state: Any) -> Iterator[tuple[keras.Variable, Tensor]]:
        return zip(keras.tree.flatten(groups), keras.tree.flatten(state), strict=True)

    def scaled_loss(trained: list[Tensor], others: list[Tensor], moments: list[Tensor], batch: Batch) -> Any:
        with keras.StatelessScope(paired([trained, others, moments]), collect_losses=True) as scope:
            loss, totals = objective(*batch)
            return optimizer.scale_loss(loss), ([scope.get_current_value(each) for each in groups[1]], totals)

    @jax.jit
    def step(state: Any, batch: Batch) -> tuple[Any, Tensor]:
        gradients, (others, totals) = jax.grad(scaled_loss, has_aux=True)(*state, batch)
        trained, moments = optimizer.stateless_apply(state[2], gradients, state[0])
        return [trained, others, moments], totals

    def steps(batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        state = [[variable.value for variable in group] for group in groups]
        running = []
        for batch in batches:
            state, totals = step(state, batch)
            running.append(totals)
            if len(running) > 1:  # a step behind, so that the device works while the next batch is sent
                yield np.asarray(running.pop(0))
        yield from map(np.asarray, running)
        for variable, value in paired(state):
            variable.assign(value)

    return steps
