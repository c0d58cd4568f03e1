"""The ONNX graph: traced, converted, and written once it has been run and compared with `predict`."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from keras import ops

from tfp_uq import __version__
from tfp_uq.errors import InputError
from tfp_uq.exports.answering import Served, decide, observe, raw_outputs
from tfp_uq.exports.checking import Check
from tfp_uq.exports.columns import input_names, named_inputs, take_text
from tfp_uq.exports.contract import PRODUCER, to_metadata
from tfp_uq.exports.converting import converted
from tfp_uq.exports.destination import ONNX_FILE
from tfp_uq.exports.runtime import ExportedStudy
from tfp_uq.exports.savedmodel import in_words
from tfp_uq.exports.splicing import spliced
from tfp_uq.inference.sampler import Sampler
from tfp_uq.io.manifest import Outputs
from tfp_uq.io.tables import as_text
from tfp_uq.layers.randomness import find_layers
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.structure.onnx_network import OnnxNetwork
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.record import Record
from tfp_uq.study.reference import reference_of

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
    networks = find_layers(predictor.model, OnnxNetwork)
    if (size := sampler.bytes + 4 * predictor.model.count_params()) > _LARGEST_FILE:
        raise InputError(
            f"With its {sampler.draws} draws this model takes {size / 1e9:.1f} GB, and an ONNX file holds under 2. "
            + ("Use the study itself." if networks else "Export one member with --one-member, or a SavedModel.")
        )
    kept = [ops.convert_to_numpy(values) for values in sampler.stacked_draws()]
    codes = [tf.TensorSpec((None,), tf.float32, name) for name in input_names(rule)]

    def answer(pixels: tf.Tensor, *codes: tf.Tensor) -> dict[str, tf.Tensor]:
        # A faulty image is not blackened: `predict` has its own gate, and a slide's darkest tiles pass none.
        seen = observe(
            predictor, sampler, kept or None, rule.serving.joined(pixels, codes), rule.serving.screened(pixels)[1]
        )
        return in_words(decide(policy, seen, xp=_ConvertibleOps()), policy.class_names) | raw_outputs(served, seen)

    model = spliced(converted(answer, rule.serving.spec, *codes), networks)
    take_text(model, rule)
    model.producer_name, model.producer_version = PRODUCER, __version__
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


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
    """Both ways of using the file: its raw outputs, which `predict` reads, and its own decisions."""
    check = Check(served)
    try:
        session = ExportedStudy(path).session
        names = [output.name for output in session.get_outputs()]
        # With a case of NaN among them, which must be referred and leave the others as they were.
        rule, cases = served.preprocessing, np.concatenate([check.cases, check.cases[:1]])
        request = named_inputs(rule, rule.serving.name, cases)
        request[rule.serving.name][-1] = np.nan
        outputs = dict(zip(names, session.run(names, request), strict=True))
    except Exception as error:
        cause = str(error).replace(str(path), "the file").splitlines()[0][:400]
        raise InputError(f"The export was discarded, since ONNX Runtime cannot run it: {cause}") from error
    answer = {name: rows[:-1] for name, rows in outputs.items()}
    check.logits("ONNX file", answer)
    check.decisions("ONNX file", answer, for_lone_images(served.policy), check.raw)
    if not outputs["refer"][-1] or any(map(as_text, np.ravel(outputs["prediction"][-1]))):
        raise InputError("The export was discarded: its ONNX file gives an answer for a case of NaN.")
    return check.largest
