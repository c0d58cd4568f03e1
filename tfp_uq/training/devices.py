"""Where training runs: one device, all visible GPUs, or the machines that `TF_CONFIG` names."""

from __future__ import annotations

import functools
import json
import os

import numpy as np
import tensorflow as tf

from tfp_uq.errors import InputError


class Devices:
    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.replicas = self.strategy.num_replicas_in_sync
        self.workers = self.replicas // len(self.strategy.extended.worker_devices) if self.replicas > 1 else 1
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
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if sum(map(len, cluster.values())) > 1:
            return Devices(tf.distribute.MultiWorkerMirroredStrategy())
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from None
    return Devices(tf.distribute.MirroredStrategy() if len(tf.config.list_logical_devices("GPU")) > 1 else None)
