"""How an export takes its cases. A graph cannot raise for one case of a batch, so it gives each a `Fault`."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from tfp_uq.inputs.input import Input

Tensor = Any


class Fault(enum.IntEnum):
    NONE = 0
    NOT_FINITE = 1
    OFF_SCALE = 2
    TOO_SMALL = 3
    TOO_LARGE = 4
    NO_ANSWER = 5
    EMPTY = 6


CAUSES = {
    Fault.NOT_FINITE: "holds NaN or infinite values",
    Fault.OFF_SCALE: "has pixels on another scale than the training images",
    Fault.TOO_SMALL: "is far smaller than the training images",
    Fault.TOO_LARGE: "is far larger than the training images",
    Fault.NO_ANSWER: "makes the model's output NaN or infinite",
    Fault.EMPTY: "is empty",
}


def fault_if(condition: Tensor, fault: Fault) -> Tensor:
    return ops.cast(condition, "int32") * int(fault)


def first_fault(*faults: Tensor) -> Tensor:
    return functools.reduce(lambda first, second: ops.where(first > 0, first, second), faults)


class Request(NamedTuple):
    """One way to ask. `read` gives a prepared batch and its faults, and `sample` is a request to try it with."""

    spec: tf.TensorSpec
    read: Callable[[Tensor], tuple[Tensor, Tensor]]
    sample: Any


class Serving:
    """By default there is one request, for prepared cases, which ONNX takes too. `name` is its input's."""

    name = "values"

    def __init__(self, rule: Input) -> None:
        self.rule, self.spec = rule, tf.TensorSpec((None, *rule.shape), tf.float32, self.name)

    def screened(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        is_finite = ops.isfinite(batch)
        faults = fault_if(ops.logical_not(ops.all(is_finite, tuple(range(1, len(batch.shape))))), Fault.NOT_FINITE)
        return ops.where(is_finite, batch, 0.0), faults

    def joined(self, batch: Tensor, codes: Sequence[Tensor]) -> Tensor:
        """What the model takes, from prepared cases and the codes of each of the rule's covariates."""
        return batch

    def samples(self) -> np.ndarray:
        """Made-up cases, prepared. Each request's own `sample` stands for them."""
        return self.varied(4)

    def varied(self, count: int) -> np.ndarray:
        """Made-up cases that lie far apart. Any mixture of two of them has no fault."""
        return np.random.default_rng(0).normal(size=(count, *self.rule.shape)).astype(np.float32)

    def requests(self) -> list[Request]:
        """The first is the default signature's."""
        return [Request(self.spec, self.screened, self.samples())]

    def describe(self, signatures: bool) -> str:
        """For the model card of a SavedModel with its `signatures`, or of an ONNX file."""
        return f"`{self.name}` takes float32, shaped {['batch', *self.rule.shape]}."
