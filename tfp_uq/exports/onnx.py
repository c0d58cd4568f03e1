"""The ONNX graph: traced, converted, and written once it has been run and compared with `predict`."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from keras import ops

from tfp_uq import __version__
from tfp_uq.errors import InputError, listing
from tfp_uq.exports.answering import Served, decide, observe
from tfp_uq.exports.checking import TOLERANCE, difference_from_predict
from tfp_uq.exports.contract import PRODUCER, RAW_LOGITS, RAW_UNFAMILIARITY, to_metadata
from tfp_uq.exports.destination import ONNX_FILE
from tfp_uq.exports.runtime import ExportedStudy
from tfp_uq.exports.savedmodel import in_words
from tfp_uq.inference.sampler import Sampler
from tfp_uq.io.manifest import Outputs
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.record import Record
from tfp_uq.study.reference import reference_of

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
        seen = observe(predictor, sampler, kept or None, pixels, rule.serving.screened(pixels)[1])
        raw = {RAW_LOGITS: ops.transpose(seen.logits, (1, 0, 2))}
        if predictor.familiarity is not None:
            raw[RAW_UNFAMILIARITY] = seen.unfamiliarity
        return in_words(decide(policy, seen, xp=_ConvertibleOps()), policy.class_names) | raw

    signature = [tf.TensorSpec((None, *rule.shape), tf.float32, rule.serving.name)]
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


def write_onnx(served: Served, study: StudyContents | None, out: Path, card: str) -> float:
    """Returns the largest difference in probability from `predict`."""
    model = to_onnx(served)
    model.doc_string = card
    onnx.helper.set_model_props(model, _metadata(served, study))
    with Outputs(out, "export").writing(ONNX_FILE) as partial:
        partial.write_bytes(model.SerializeToString())
        difference = _check(partial, served)
    return difference


def _metadata(served: Served, study: StudyContents | None) -> dict[str, str]:
    predictor, policy = served.predictor, served.policy
    if study is None:
        return to_metadata(Record(served.preprocessing, policy, predictor.draws, predictor.seed), False, None)
    reference = None
    with contextlib.suppress(InputError):  # a study without its stored predictions can still predict
        reference = reference_of(study)[0]
    record = dataclasses.replace(study.record, preprocessing=served.preprocessing, policy=policy)
    return to_metadata(record, study.one_member, reference)


def _check(path: Path, served: Served) -> float:
    """Both ways of using the file: its own decisions, and its raw outputs as `predict` reads them."""
    images, policy = served.preprocessing.serving.samples(), for_lone_images(served.policy)
    raw = served.predictor.predict_read(images)
    try:
        exported = ExportedStudy(path)
        # With an image of NaN among them, which must be referred and leave the others as they were.
        answer = _answer(exported.session, np.concatenate([images, np.full_like(images[:1], np.nan)]))
        again = exported.predictor.predict_read(images)
    except Exception as error:
        cause = str(error).replace(str(path), "the file").splitlines()[0][:400]
        raise InputError(f"The export was discarded, since ONNX Runtime cannot run it: {cause}") from error
    difference = difference_from_predict({name: rows[:-1] for name, rows in answer.items()}, "ONNX file", policy, raw)
    redone = np.abs(policy.apply(again).probabilities - policy.apply(raw).probabilities).max()
    same_scores = all(np.allclose(again.scores[name], raw.scores[name], 1e-2, 1e-3) for name in raw.scores)
    if not (
        redone <= TOLERANCE and same_scores and answer["refer"][-1] and not any(np.ravel(answer["prediction"][-1]))
    ):
        raise InputError("The export was discarded: the ONNX file does not answer as `predict` does.")
    return max(difference, float(redone))


def _answer(session: Any, images: np.ndarray) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {session.get_inputs()[0].name: images}), strict=True))
