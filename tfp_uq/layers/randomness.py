"""Where a model's randomness comes from, in training and in prediction."""

from __future__ import annotations

from typing import Any, TypeVar

import keras
from keras import ops

from tfp_uq.layers.keras_private import layers_within

Tensor = Any
LayerType = TypeVar("LayerType")


class RandomSource(keras.layers.Layer):
    """Owns a variable, `centre`, that prediction swaps for a fixed random draw.

    With `training=False` a model computes with `centre` itself, so it is noiseless.
    """

    centre: keras.Variable

    def draw(self, index: Tensor, seed: Tensor) -> Tensor:
        """The value of `centre` in draw `index`. Draws `2k` and `2k + 1` share `seed` and mirror each other."""
        raise NotImplementedError


class FixedSeed(keras.random.SeedGenerator):
    """A seed that is a pair of integer tensors, which `keras.random` takes only from a generator."""

    def __init__(self, first: Tensor, second: Tensor) -> None:
        pair = ops.stack([ops.cast(first, "int32"), ops.cast(second, "int32")])
        self._pair = pair if keras.backend.backend() == "tensorflow" else ops.cast(pair, "uint32")

    def next(self, ordered: bool = True) -> Tensor:
        return self._pair


def fixed_noise(kind: str, shape: tuple[int, ...], seed: FixedSeed) -> Tensor:
    """`"normal"` or `"uniform"`, and the same on TensorFlow and JAX, since a rule is certified for its draws."""
    if keras.backend.backend() != "jax":
        return getattr(keras.random, kind)(shape, dtype="float32", seed=seed)
    from tfp_uq.layers.philox import noise

    return noise(kind, tuple(shape), seed.next())


def mirror_sign(index: Tensor) -> Tensor:
    return ops.cast(1 - 2 * (index % 2), "float32")


def training_seed(generator: keras.random.SeedGenerator) -> Any:
    """A fresh seed that also differs between the replicas of a `tf.distribute` strategy."""
    if keras.backend.backend() != "tensorflow":
        return generator
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return generator
    start, count = ops.unstack(ops.cast(generator.next(), "int32"))
    return FixedSeed(start + 1_000_003 * context.replica_id_in_sync_group, count)


def find_layers(root: Any, kind: type[LayerType]) -> list[LayerType]:
    """Every layer of a kind within `root`, at any depth, each once, in an order that saving keeps."""
    return [layer for layer in layers_within(root) if isinstance(layer, kind)]
