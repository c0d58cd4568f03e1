"""Where training runs: one device, or on TensorFlow all visible GPUs, or the machines that `TF_CONFIG` names."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from typing import Any

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inference.compiling import ON_JAX, ON_TENSORFLOW
from tfp_uq.io.startup import before_keras, require_tensorflow

if ON_TENSORFLOW:
    import tensorflow as tf


class Devices:
    def __init__(self, strategy: Any = None) -> None:
        self.replicas, self.workers, self.worker, self.is_chief = 1, 1, 0, True
        self.scope = contextlib.nullcontext
        if strategy is not None or not ON_JAX:
            require_tensorflow("Training" if strategy is None else "A `tf.distribute` strategy")
        if ON_TENSORFLOW:
            self.strategy = strategy or tf.distribute.get_strategy()
            self.replicas, self.scope = self.strategy.num_replicas_in_sync, self.strategy.scope
        if self.replicas > 1:
            own = self.strategy.experimental_local_results(
                self.strategy.experimental_distribute_values_from_function(lambda at: at.replica_id_in_sync_group)
            )
            self.workers, self.worker = self.replicas // len(own), own[0] // len(own)
            self.is_chief = self.workers == 1 or self.strategy.extended.should_checkpoint

    def from_chief(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The chief's arrays, on every worker, which need share no disk. All must call it, with like shapes."""
        if self.workers == 1:
            return arrays
        flat = np.concatenate([np.ravel(array).astype(np.float64) for array in arrays])
        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(flat * (context.replica_id_in_sync_group == 0))
        )
        shared = np.split(self.strategy.reduce("sum", values, axis=None).numpy(), np.cumsum([a.size for a in arrays]))
        return [part.reshape(like.shape).astype(like.dtype) for part, like in zip(shared, arrays, strict=False)]

    def wait_for_all(self) -> None:
        self.from_chief([np.zeros(1)])


@functools.cache
def visible_devices() -> Devices:
    """Call it before any other TensorFlow work: a cluster cannot be joined later."""
    before_keras()
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if sum(map(len, cluster.values())) > 1:
            require_tensorflow("Training on the machines that TF_CONFIG names")
            return Devices(tf.distribute.MultiWorkerMirroredStrategy())
    except InputError:
        raise
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from None
    has_several = ON_TENSORFLOW and len(tf.config.list_logical_devices("GPU")) > 1
    return Devices(tf.distribute.MirroredStrategy() if has_several else None)
