"""The `tf.data` pipeline."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfp_uq.inputs.image.augmentation import augment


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

    Each pass is the next epoch. With several `replicas`, every batch divides evenly among them.
    `shard` is `(worker, workers)`: a worker reads only its slice of a batch.
    """
    epochs = itertools.count(first_epoch)
    steps, batch_size = steps_per_epoch(len(labels), batch_size, replicas), _rounded_up(batch_size, replicas)
    image_shape = read(np.arange(1)).shape[1:]

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        rows = np.random.default_rng([seed, epoch]).permutation(len(labels)) if shuffle else np.arange(len(labels))
        return np.resize(rows, _rounded_up(len(rows), replicas))

    def batch(epoch: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.array_split(order(int(epoch))[step * batch_size : (step + 1) * batch_size], shard[1])[shard[0]]
        rng = np.random.default_rng([seed, epoch, step + 1, shard[0]])
        return augment(read(rows), augmentation, rng), labels[rows].astype(np.int32)

    @tf.autograph.experimental.do_not_convert
    def fetch(epoch: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, targets = tf.numpy_function(batch, [epoch, step], (tf.float32, tf.int32))
        return tf.ensure_shape(images, (None, *image_shape)), tf.ensure_shape(targets, (None, *labels.shape[1:]))

    @tf.autograph.experimental.do_not_convert
    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(epoch).repeat(), tf.data.Dataset.range(steps))

    # Not `from_generator`, which retunes the C allocator of the whole process and slows every later step.
    dataset = tf.data.Dataset.range(1).flat_map(one_pass).apply(tf.data.experimental.assert_cardinality(steps))
    # There is nothing to tune, and the end of a pass can wait out the tuning thread's sleep, of up to a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.map(fetch).prefetch(2).with_options(options)


def steps_per_epoch(examples: int, batch_size: int, replicas: int) -> int:
    return math.ceil(examples / _rounded_up(batch_size, replicas))


def _rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
