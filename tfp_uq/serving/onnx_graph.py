"""The ONNX graph: the gate, the fixed draws, familiarity and the rule, traced and converted."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import onnx
import tensorflow as tf
import tf2onnx
from keras import ops

from tfp_uq import __version__
from tfp_uq.errors import InputError, listing
from tfp_uq.inference.sampler import Sampler
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.runtime.contract import PIXELS, PRODUCER, RAW_LOGITS, RAW_UNFAMILIARITY
from tfp_uq.serving.answering import Served, decide, observe
from tfp_uq.serving.screening import screened
from tfp_uq.serving.signatures import in_words

_OPSET = 17
_LARGEST_FILE = 1.9e9  # a protocol buffer ends at 2 GB


class _ConvertibleOps:
    """`keras.ops`, whose own argmax and argmin read sign bits to put -0 before 0, which ONNX cannot."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ops, name)

    def argmax(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.argmax(values, axis, tf.int32)

    def argmin(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.argmin(values, axis, tf.int32)


def to_onnx(served: Served) -> onnx.ModelProto:
    predictor, policy, rule = served.predictor, for_lone_images(served.policy), served.preprocessing
    # Outside a loop each draw is a constant, which ONNX Runtime lays out once for its fastest kernels.
    sampler = Sampler(predictor.model, predictor.draws, predictor.seed, unrolled=True)
    if (size := sampler.bytes + 4 * predictor.model.count_params()) > _LARGEST_FILE:
        raise InputError(
            f"With its {sampler.draws} draws this model takes {size / 1e9:.1f} GB, and an ONNX file holds under 2. "
            "Export one member with --one-member, or a SavedModel."
        )
    kept = [ops.convert_to_numpy(values) for values in sampler.stacked_draws()]

    def answer(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        # A faulty image is not blackened: `predict` has its own gate, and a slide's darkest tiles pass none.
        seen = observe(predictor, sampler, kept or None, pixels, screened(pixels, rule)[1])
        raw = {RAW_LOGITS: ops.transpose(seen.logits, (1, 0, 2))}
        if predictor.familiarity is not None:
            raw[RAW_UNFAMILIARITY] = seen.unfamiliarity
        return in_words(decide(policy, seen, xp=_ConvertibleOps()), policy.class_names) | raw

    signature = [tf.TensorSpec((None, *rule.size, 3), tf.float32, PIXELS)]
    with _quiet_converter():
        model, _ = tf2onnx.convert.from_function(tf.function(answer, autograph=False), signature, opset=_OPSET)
    if strangers := sorted(set(_unconverted(model.graph))):
        raise InputError(
            f"This model cannot be written as ONNX, since the converter does not take its TensorFlow op "
            f"{listing(strangers)}. Replace the layer that uses it, or export a SavedModel."
        )
    model.producer_name, model.producer_version = PRODUCER, __version__
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _unconverted(graph: Any) -> Iterator[str]:
    """The converter leaves an op that it does not know in the graph, under TensorFlow's name."""
    for node in graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            yield node.op_type
        for attribute in node.attribute:
            yield from _unconverted(attribute.g)


@contextlib.contextmanager
def _quiet_converter() -> Iterator[None]:
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
