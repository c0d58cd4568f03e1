"""The `tf.data` pipeline."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfp_uq.data.augmentation import augment


def make_batches(
    read: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    batch_size: int,
    *,
    shuffle: bool,
    augmentation: str,
    seed: int,
    first_epoch: int = 0,
    shard: tuple[int, int] = (0, 1),
    replicas: int = 1,
) -> tf.data.Dataset:
    """Batches of `(read(rows), labels[rows])`. Order and augmentation follow from the seed and the epoch.

    With several `replicas`, every batch divides evenly among them. `shard` is `(worker, workers)`: each
    worker reads only its own slice of each batch.
    """
    epochs = itertools.count(first_epoch)
    batch_size = math.ceil(batch_size / replicas) * replicas
    steps = math.ceil(len(labels) / batch_size)

    def generate() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        epoch = next(epochs)
        order = np.random.default_rng([seed, epoch]).permutation(len(labels)) if shuffle else np.arange(len(labels))
        order = np.resize(order, math.ceil(len(order) / replicas) * replicas)
        rng = np.random.default_rng([seed, epoch, shard[0] + 1])
        for start in range(0, len(order), batch_size):
            rows = np.array_split(order[start : start + batch_size], shard[1])[shard[0]]
            yield augment(read(rows), augmentation, rng), labels[rows].astype(np.int32)

    signature = (tf.TensorSpec((None, *read(np.arange(1)).shape[1:])), tf.TensorSpec((None,), tf.int32))
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return dataset.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(2)
