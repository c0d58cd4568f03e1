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
    without_nan,
)
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.image.faults import screened
from tfp_uq.inputs.image.serving import read_encoded, require, require_size, resized
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images

Outputs = dict[str, tf.Tensor]

BYTES = tf.TensorSpec((None,), tf.string, "image_bytes")
PIXELS = tf.TensorSpec((None, None, None, 3), tf.float32, "pixels")
GROUP = tf.TensorSpec((None,), tf.string, "group")
# For each input: the signature that says "undefined" with NaN, and the one that strict JSON can carry.
SIGNATURES = {"image_bytes": ("serving_default", "image_bytes_json"), "pixels": ("pixels", "pixels_json")}
_LARGEST_EXPORT = 240e6


def build_archive(served: Served) -> keras.export.ExportArchive:
    archive, predictor, rule = keras.export.ExportArchive(), served.predictor, served.preprocessing
    sampler = Sampler(predictor.model, predictor.draws, predictor.seed)
    # Stored draws are the fast path. Too large, they are made again from the seed at each request.
    fits = sampler.sources and sampler.bytes + 4 * predictor.model.count_params() <= _LARGEST_EXPORT
    kept = [tf.Variable(values, trainable=False) for values in sampler.stacked_draws()] if fits else []
    archive.add_variable_collection("draws", kept)  # a traced function does not keep them alive
    see = _traced_observation(served, sampler, kept)
    one_image, one_fault = tf.TensorSpec((*rule.size, 3)), tf.TensorSpec((), tf.int32)

    def from_bytes(image_bytes: tf.Tensor) -> Observation:
        return see(*_each(lambda content: read_encoded(content, rule), image_bytes, (one_image, one_fault)))

    def from_pixels(pixels: tf.Tensor) -> Observation:
        with tf.control_dependencies([require_size(*tf.unstack(tf.shape(pixels)[1:3]))]):
            pixels, faults = screened(tf.identity(pixels), rule)
        return see(_each(lambda case: resized(case[0], case[1], rule.size), (pixels, faults), one_image), faults)

    for function, spec in ((from_bytes, BYTES), (from_pixels, PIXELS)):
        _add_endpoints(archive, served.policy, tf.function(function, autograph=False), spec)
    return archive


def whole_policy_signature(policy: Policy, takes: str) -> str | None:
    """The name of the signature that decides a unit, or an image in its group, if the policy needs one."""
    kind = "unit" if policy.units is not None else "in_group" if policy.groups else None
    return kind and kind + "_pixels" * (takes == PIXELS.name)


def _add_endpoints(
    archive: keras.export.ExportArchive, policy: Policy, see: Callable[[tf.Tensor], Observation], spec: tf.TensorSpec
) -> None:
    def alone(request: tf.Tensor) -> Outputs:
        return in_words(decide(for_lone_images(policy), see(request)), policy.class_names)

    def under_whole_policy(request: tf.Tensor, *group: tf.Tensor) -> Outputs:
        seen = see(request)
        count = tf.shape(seen.faults)[0]
        if policy.units is not None:
            fits = require((count > 0) & (count <= LARGEST_UNIT), f"A unit must have 1 to {LARGEST_UNIT:,} images.")
            with tf.control_dependencies([fits]):
                seen, count = as_one_unit(policy, tf.nest.map_structure(tf.identity, seen)), 1
        groups = _group_indices(policy, group[0], count) if group else None
        return without_nan(in_words(decide(policy, seen, groups), policy.class_names))

    plain, strict = SIGNATURES[spec.name]
    traced = tf.function(alone, autograph=False)
    archive.add_endpoint(plain, traced, [spec])
    archive.add_endpoint(strict, _for_json(traced), [spec])
    if name := whole_policy_signature(policy, spec.name):
        archive.add_endpoint(
            name, tf.function(under_whole_policy, autograph=False), [spec, *[GROUP] * bool(policy.groups)]
        )


def _group_indices(policy: Policy, names: tf.Tensor, count: Any) -> tf.Tensor:
    with tf.control_dependencies([require(tf.shape(names)[0] == count, "Give one group for each case.")]):
        forms = tf.strings.lower(tf.strings.strip(names), encoding="utf-8")
    matches = tf.equal(forms[:, None], [group.name.lower() for group in policy.groups])
    return tf.where(tf.reduce_any(matches, 1), tf.argmax(tf.cast(matches, tf.int32), 1, tf.int32), len(policy.groups))


def _traced_observation(served: Served, sampler: Sampler, kept: list[tf.Variable]) -> Callable[..., Observation]:
    """Traced once, for all signatures to call."""

    def see(images: tf.Tensor, faults: tf.Tensor) -> Observation:
        return observe(served.predictor, sampler, [tf.convert_to_tensor(each) for each in kept] or None, images, faults)

    specs = tf.TensorSpec((None, *served.preprocessing.size, 3)), tf.TensorSpec((None,), tf.int32)
    return tf.function(see, autograph=False).get_concrete_function(*specs)


def in_words(outputs: Outputs, class_names: tuple[str, ...]) -> Outputs:
    reason = outputs.pop("reason")
    return outputs | {
        "prediction": tf.gather([*class_names, ""], outputs["prediction_index"]),
        "class_names": tf.tile(tf.constant([class_names]), [tf.shape(reason)[0], 1]),
        "refer_reason": tf.gather(SERVED_REASONS, reason),
    }


def _for_json(function: Callable[[tf.Tensor], Outputs]) -> Any:
    return tf.function(lambda request: without_nan(function(request)), autograph=False)


def _each(function: Callable[[Any], Any], batch: Any, result: Any) -> Any:
    return tf.map_fn(function, batch, fn_output_signature=result, parallel_iterations=4)


_MUST_COMPILE = "_XlaMustCompile"


def remove_xla(folder: Path) -> None:
    """Keras puts each grouped convolution in a function that must be compiled. TensorFlow can run one as it is,
    but not once it has fused it with the next operation, so those functions stay, and are never inlined."""
    path = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    compiled = [function for function in functions if _MUST_COMPILE in function.attr]
    if not compiled:
        return
    for function in compiled:
        function.attr["_noinline"].b = True
    for part in (*compiled, *(node for function in functions for node in function.node_def)):
        part.attr.pop(_MUST_COMPILE, None)
    path.write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and of the graph as it was
