"""A training step on TensorFlow, on one device or several."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfp_uq.data.batches import Batch
from tfp_uq.inference.compiling import turn_off_tf32
from tfp_uq.training.devices import Devices

if TYPE_CHECKING:
    from tfp_uq.training.loop import Objective, Steps


def make_steps(model: keras.Model, optimizer: Any, objective: Objective, devices: Devices) -> Steps:
    turn_off_tf32()  # now, and not at the first validation, so that a resumed run equals an unbroken one
    strategy, local = devices.strategy, devices.replicas // devices.workers

    def on_replica(cases: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss, totals = objective(cases, labels)
            scaled = optimizer.scale_loss(loss / devices.replicas)  # gradients are summed over replicas
        optimizer.apply(tape.gradient(scaled, model.trainable_variables), model.trainable_variables)
        return totals

    def on_all(*batch: tf.Tensor) -> tf.Tensor:
        pieces = list(zip(*(tf.split(part, local) for part in batch), strict=True))
        own = strategy.experimental_distribute_values_from_function(
            lambda context: pieces[context.replica_id_in_sync_group % local]
        )
        return strategy.reduce("sum", strategy.run(on_replica, own), axis=None)

    step = tf.function(on_all, autograph=False)  # without XLA, which is slower on a CPU, even for a head

    @functools.cache
    def traced(label_shape: tuple[int, ...], dtype: np.dtype) -> Any:
        cases = tf.TensorSpec((None, *model.input_shape[1:]))  # open where the model's is, as for a bag's length
        return step.get_concrete_function(cases, tf.TensorSpec((None, *label_shape), dtype))

    def steps(batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        for cases, labels in batches:
            yield traced(labels.shape[1:], labels.dtype)(tf.constant(cases), tf.constant(labels)).numpy()

    return steps
