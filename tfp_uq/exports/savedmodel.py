"""The SavedModel's signatures. Each reads a request and words the answer, in a graph that changes no state."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfp_uq.exports.answering import (
    LARGEST_UNIT,
    SERVED_REASONS,
    Observation,
    Served,
    as_one_unit,
    decide,
    observe,
    raw_outputs,
)
from tfp_uq.exports.columns import input_names
from tfp_uq.exports.groups import codes_of, group_indices
from tfp_uq.exports.outputs import without_nan
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.image.graph_decoding import require
from tfp_uq.inputs.input import Input
from tfp_uq.inputs.serving import Request
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.structure.graph_defs import remove_xla

Outputs = dict[str, tf.Tensor]

GROUP = tf.TensorSpec((None,), tf.string, "group")
RAW_SIGNATURE = "raw"
_LARGEST_EXPORT = 240e6


def build_archive(served: Served) -> keras.export.ExportArchive:
    archive, predictor = keras.export.ExportArchive(), served.predictor
    sampler = Sampler(predictor.model, predictor.draws, predictor.seed)
    # Stored draws are the fast path. Too large, they are made again from the seed at each request.
    fits = sampler.sources and sampler.bytes + 4 * predictor.model.count_params() <= _LARGEST_EXPORT
    kept = [tf.Variable(values, trainable=False) for values in sampler.stacked_draws()] if fits else []
    archive.add_variable_collection("draws", kept)  # a traced function does not keep them alive
    see = _traced_observation(served, sampler, kept)
    rule, columns = served.preprocessing, column_specs(served.preprocessing)

    def raw(cases: tf.Tensor, *cells: tf.Tensor) -> Outputs:
        return raw_outputs(served, see(cases, rule.serving.screened(cases)[1], *cells))

    for request, plain, whole in signatures_of(served):
        specs = [request.spec, *columns]
        observed = _traced(lambda given, *cells, read=request.read: see(*read(given), *cells), *specs)
        _add_endpoints(archive, served.policy, observed, specs, plain, whole)
    _add(archive, RAW_SIGNATURE, raw, rule.serving.spec, *columns)
    return archive


def column_specs(rule: Input) -> list[tf.TensorSpec]:
    return [
        tf.TensorSpec((None,), tf.float32 if each.categories is None else tf.string, name)
        for name, each in zip(input_names(rule), rule.covariates, strict=True)
    ]


def signatures_of(served: Served) -> list[tuple[Request, str, str | None]]:
    """Each request with its signatures: for a case alone and, if the policy needs one, for a unit or a group."""
    kind = "unit" if served.policy.units is not None else "in_group" if served.policy.groups else None
    first, *others = served.preprocessing.serving.requests()
    return [
        (first, "serving_default", kind),
        *((each, each.spec.name, kind and f"{kind}_{each.spec.name}") for each in others),
    ]


def _add_endpoints(
    archive: keras.export.ExportArchive,
    policy: Policy,
    see: Callable[..., Observation],
    specs: list[tf.TensorSpec],
    plain: str,
    whole: str | None,
) -> None:
    def alone(*request: tf.Tensor) -> Outputs:
        return without_nan(in_words(decide(for_lone_images(policy), see(*request)), policy.class_names), keras.ops)

    def under_whole_policy(*request: tf.Tensor) -> Outputs:
        seen, group = see(*request[: len(specs)]), request[len(specs) :]
        count = tf.shape(seen.faults)[0]
        if policy.units is not None:
            fits = require((count > 0) & (count <= LARGEST_UNIT), f"A unit must have 1 to {LARGEST_UNIT:,} cases.")
            with tf.control_dependencies([fits]):
                seen, count = as_one_unit(policy, tf.nest.map_structure(tf.identity, seen)), 1
        groups = None
        if group:
            with tf.control_dependencies([require(tf.shape(group[0])[0] == count, "Give one group for each case.")]):
                groups = group_indices([each.name for each in policy.groups], tf.identity(group[0]))
        return without_nan(in_words(decide(policy, seen, groups), policy.class_names), keras.ops)

    _add(archive, plain, alone, *specs)
    if whole:
        _add(archive, whole, under_whole_policy, *specs, *[GROUP] * bool(policy.groups))


def _add(archive: keras.export.ExportArchive, name: str, function: Callable[..., Outputs], *specs: Any) -> None:
    traced = _traced(function, *specs)
    archive.add_endpoint(name, tf.function(lambda *given: traced(*given), autograph=False), list(specs))


def _traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Traced once, whoever calls it. Saving would trace a `tf.function` again, which takes seconds."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _traced_observation(served: Served, sampler: Sampler, kept: list[tf.Variable]) -> Callable[..., Observation]:
    rule = served.preprocessing

    def see(cases: tf.Tensor, faults: tf.Tensor, *cells: tf.Tensor) -> Observation:
        fit = [
            require(tf.shape(each)[0] == tf.shape(faults)[0], "Give each column a value for each case.")
            for each in cells
        ]
        with tf.control_dependencies(fit):
            cases = rule.serving.joined(cases, list(map(codes_of, rule.covariates, map(tf.identity, cells))))
        return observe(served.predictor, sampler, [tf.convert_to_tensor(each) for each in kept] or None, cases, faults)

    return _traced(see, rule.serving.spec, tf.TensorSpec((None,), tf.int32), *column_specs(rule))


def in_words(outputs: Outputs, class_names: tuple[str, ...]) -> Outputs:
    reason = outputs.pop("reason")
    outputs["refer_reason"] = tf.gather(SERVED_REASONS, reason)
    if "prediction_index" not in outputs:  # the prediction is a number
        return outputs
    return outputs | {
        "prediction": tf.gather([*class_names, ""], outputs["prediction_index"]),
        "class_names": tf.tile(tf.constant([class_names]), [tf.shape(reason)[0], 1]),
    }


def free_of_xla(folder: Path) -> None:
    """A server may lack that compiler. TensorFlow can run a grouped convolution as it is, but not once it has fused
    it with the next operation, so their functions are never inlined."""
    path = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    if not (compiled := remove_xla(saved.meta_graphs[0].graph_def)):
        return
    for function in compiled:
        function.attr["_noinline"].b = True
    path.write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and of the graph as it was
