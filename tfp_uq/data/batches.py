"""Training batches as NumPy arrays, and the same as a `tf.data` pipeline."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inputs.image.augmentation import augment

Augment = Callable[[np.ndarray, str, np.random.Generator], np.ndarray]
Batch = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Batches:
    """Of `(read(rows), labels[rows])`. Order and augmentation follow from the seed and the epoch.

    With several `replicas`, every batch divides evenly among them.
    `shard` is `(worker, workers)`: a worker reads only its slice of a batch.
    """

    read: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    size: int
    shuffle: bool
    augmentation: str
    seed: int
    augment: Augment = augment
    shard: tuple[int, int] = (0, 1)
    replicas: int = 1

    def __len__(self) -> int:
        return math.ceil(len(self.labels) / self._even(self.size))

    @property
    def label_type(self) -> str:
        return "float32" if self.labels.dtype.kind == "f" else "int32"

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        order = self.order(epoch)
        return (self.batch(order, epoch, step) for step in range(len(self)))

    def order(self, epoch: int) -> np.ndarray:
        count = len(self.labels)
        rows = np.random.default_rng([self.seed, epoch]).permutation(count) if self.shuffle else np.arange(count)
        return np.resize(rows, self._even(count))

    def batch(self, order: np.ndarray, epoch: int, step: int) -> Batch:
        size, (worker, workers) = self._even(self.size), self.shard
        rows = order[step * size : (step + 1) * size].reshape(workers, -1)[worker]
        cases = self.augment(
            self.read(rows), self.augmentation, np.random.default_rng([self.seed, epoch, step + 1, worker])
        )
        return np.asarray(cases, np.float32), self.labels[rows].astype(self.label_type)

    def _even(self, count: int) -> int:
        return math.ceil(count / self.replicas) * self.replicas


def make_batches(
    read: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    batch_size: int,
    *,
    shape: tuple[int | None, ...] | None = None,
    **settings: Any,
) -> Any:
    """`Batches` as a `tf.data.Dataset`, each pass of which is the next epoch. `shape` is a case's, if it can vary."""
    try:
        import tensorflow as tf
    except ImportError:
        raise InputError("`batches` needs TensorFlow. Without it, give `fit` the `images()` and `labels`.") from None

    batches, epochs = Batches(read, labels, batch_size, **settings), itertools.count()
    order, steps = functools.lru_cache(maxsize=2)(batches.order), len(batches)
    case_shape = shape or read(np.arange(1)).shape[1:]

    def batch(epoch: int, step: int) -> Batch:
        return batches.batch(order(int(epoch)), epoch, step)

    @tf.autograph.experimental.do_not_convert
    def fetch(epoch: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        cases, targets = tf.numpy_function(batch, [epoch, step], (tf.float32, tf.as_dtype(batches.label_type)))
        return tf.ensure_shape(cases, (None, *case_shape)), tf.ensure_shape(targets, (None, *labels.shape[1:]))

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
