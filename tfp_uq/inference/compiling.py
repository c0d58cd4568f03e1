"""What running a model needs of TensorFlow or JAX, and `keras.ops` does not give."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from tfp_uq.layers.randomness import Tensor

ON_TENSORFLOW, ON_JAX = (keras.backend.backend() == name for name in ("tensorflow", "jax"))
if ON_TENSORFLOW:
    import tensorflow as tf

    OutOfMemory = tf.errors.ResourceExhaustedError
elif ON_JAX:
    import jax

    OutOfMemory = jax.errors.JaxRuntimeError  # it has no narrower class

_SWAPPED: contextvars.ContextVar[tuple[tuple[keras.Variable, Tensor], ...]] = contextvars.ContextVar("swapped")


@contextlib.contextmanager
def swapped(pairs: Iterable[tuple[keras.Variable, Tensor]]) -> Iterator[None]:
    """Within it, each variable has the value beside it. Unlike Keras's own scope, it keeps an outer one's."""
    token = _SWAPPED.set((*_SWAPPED.get(()), *pairs))
    try:
        with keras.StatelessScope(_SWAPPED.get()):
            yield
    finally:
        _SWAPPED.reset(token)


def turn_off_tf32() -> None:
    """A recent GPU otherwise rounds float32 to 10 bits before it multiplies, and so answers unlike a CPU.

    It stays off, since TensorFlow has one switch for the process, and remembers the kernels that it chose.
    """
    if ON_TENSORFLOW:
        tf.config.experimental.enable_tensor_float_32_execution(False)


def compiled(
    function: Callable[..., Any], shapes: Sequence[Any], weights: Sequence[keras.Variable]
) -> Callable[..., Any]:
    """A function of float32 tensors, in full precision, which follows later changes of `weights`."""
    if ON_TENSORFLOW:
        turn_off_tf32()
        return tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))
    if not ON_JAX:
        return function

    @jax.jit
    def pure(values: list[Tensor], *given: Tensor) -> Any:
        with swapped(zip(weights, values, strict=True)), jax.default_matmul_precision("highest"):
            return function(*given)

    return lambda *given: pure([weight.value for weight in weights], *given)


def filled(cases: np.ndarray, most: int) -> np.ndarray:
    """JAX compiles again for each length, so there a short batch is filled up with repeats, to one of a few."""
    if not ON_JAX:
        return cases
    length = min(8 ** int(np.ceil(np.log2(len(cases)) / 3)), most)
    return cases if length == len(cases) else cases[np.arange(length) % len(cases)]


def for_each(function: Callable[[Tensor], Any], count: int, at_once: int, parts: int | None = None) -> Any:
    """The float32 results for the indices up to `count`, stacked. `parts` says that each is a list of so many."""
    if ON_TENSORFLOW:
        signature = tf.float32 if parts is None else [tf.float32] * parts
        return tf.map_fn(function, tf.range(count), fn_output_signature=signature, parallel_iterations=at_once)
    return keras.ops.map(function, keras.ops.arange(count))


def gradients(function: Callable[[list[Tensor]], Tensor], at: list[Tensor]) -> list[Tensor]:
    """Of the sum of what `function` returns."""
    if ON_JAX:
        return jax.grad(lambda values: function(values).sum())(at)
    at = [tf.identity(value) for value in at]
    with tf.GradientTape() as tape:
        tape.watch(at)
        result = function(at)
    return tape.gradient(result, at, unconnected_gradients="zero")


def has_gpu() -> bool:
    if ON_TENSORFLOW:
        return bool(tf.config.list_logical_devices("GPU"))
    return ON_JAX and jax.default_backend() != "cpu"
