"""TensorFlow's seeded noise, computed on JAX, so that a study has the same draws on both.

The generator is Philox 4x32 with ten rounds (Salmon et al., 2011), and normals are Box and Muller's.
"""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEP = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
_SEEDING_KEY = np.array([0x3EC8F720, 0x02461E29], np.uint32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def noise(kind: str, shape: tuple[int, ...], seed: jax.Array) -> jax.Array:
    """As `tf.random.stateless_uniform` or `stateless_normal`, for a seed of two numbers that are not negative."""
    count, zero = math.prod(shape), jnp.uint32(0)
    start = _block(jnp.stack([seed[0], zero, seed[1], zero]), _SEEDING_KEY)
    counters = jnp.broadcast_arrays(jnp.arange(math.ceil(count / 4), dtype="uint32"), zero, start[2], start[3])
    values = (_block(jnp.stack(counters), start[:2]).T & (2**23 - 1)).astype("float32") / 2**23
    if kind == "normal":
        first, second = values.reshape(-1, 2).T
        radius, angle = jnp.sqrt(-2 * jnp.log(jnp.maximum(first, 1e-7))), 2 * math.pi * second
        values = jnp.stack([radius * jnp.sin(angle), radius * jnp.cos(angle)], axis=-1)
    return values.ravel()[:count].reshape(shape)


def _block(counter: jax.Array, key: jax.Array) -> jax.Array:
    def one_round(number: jax.Array, words: jax.Array) -> jax.Array:
        own = key + number.astype("uint32") * _KEY_STEP
        (high_0, low_0), (high_1, low_1) = map(_product, words[::2], _MULTIPLIERS)
        return jnp.stack([high_1 ^ words[1] ^ own[0], low_1, high_0 ^ words[3] ^ own[1], low_0])

    return jax.lax.fori_loop(0, 10, one_round, counter)


def _product(words: jax.Array, factor: int) -> tuple[jax.Array, jax.Array]:
    """Its high and low 32 bits, by halves, since JAX has no 64-bit integers by default."""
    (top, bottom), (factor_top, factor_bottom) = (words >> 16, words & 0xFFFF), divmod(factor, 2**16)
    first = top * factor_bottom + (bottom * factor_bottom >> 16)
    second = bottom * factor_top + (first & 0xFFFF)
    return top * factor_top + (first >> 16) + (second >> 16), words * np.uint32(factor)
