"""A TensorFlow graph as a Keras 3 model.

It is cut at its last feature map and its last dense layer, where it has them. Grad-CAM needs the first cut, and
familiarity and the Laplace posterior need the second.
"""

from __future__ import annotations

import base64
import contextlib
import itertools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_uq.errors import InputError, gist, listing
from tfp_uq.structure.frozen_graph import INPUT, OUTPUT, FrozenGraph, functions_called, nodes_of
from tfp_uq.structure.graph_defs import with_constant_weights

_ANY_SIDE = 128
_COARSEST_SIDE = 4


def load(path: Path) -> keras.Model:
    try:
        loaded = tf.saved_model.load(str(path))
    except Exception as error:  # a damaged folder can raise any kind
        raise InputError(
            f"{path} cannot be loaded: it is damaged, or lacks a file or an op ({gist(error)})."
        ) from error
    signatures = dict(loaded.signatures)
    if "serving_default" not in signatures and len(signatures) != 1:
        raise InputError(
            f"{path} must have one signature, or one named serving_default. It has {listing(signatures) or 'none'}."
        )
    return as_model(signatures.get("serving_default") or signatures.popitem()[1], "saved_model")


def as_model(function: Any, name: str) -> keras.Model:
    """`function` is a concrete one. The model is held to its answers."""
    spec = _image_input(function)
    try:
        frozen = with_constant_weights(function)
    except ValueError as error:
        raise InputError(
            f"The model changes its own state when it is called ({gist(error)}). If it has layers that augment "
            "images, save it again without them."
        ) from error
    images, batch = _probes(spec), spec.shape[0] or 1
    try:
        alone = [frozen(tf.cast(np.stack([image] * batch), spec.dtype)) for image in images]
    except tf.errors.OpError as error:
        raise InputError(f"The model cannot be run on images shaped {images.shape[1:]}: {gist(error)}") from error
    rows = [at for at, answer in enumerate(alone[0]) if answer.dtype.is_floating and answer.shape[:1] == [batch]]
    if len(rows) != 1:
        shapes = listing(f"{answer.dtype.name} {answer.shape}" for answer in alone[0])
        raise InputError(f"The model must have one output, with a number for each class. It gives {shapes}.")
    expected = np.stack([answers[rows[0]][0] for answers in alone])

    if spec.shape[1:].is_fully_defined():
        _note_shapes(frozen, tf.cast(np.stack([images[0]] * batch), spec.dtype))
    layers = _layers(frozen.inputs[0], frozen.outputs[rows[0]], expected.shape[1:])
    model = keras.Sequential([keras.Input(spec.shape[1:]), *layers], name=name)
    with contextlib.suppress(ValueError, tf.errors.OpError):
        traced = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(model.input_shape))
        if traced.output_shapes[0] is None and np.allclose(model(images), expected, 1e-3, 1e-4, equal_nan=True):
            return model
    raise InputError(
        "The model must answer for an image alike in a batch of any length, and does not. If it was saved for "
        "batches of one length, save it again with `None` for that length."
    )


def _image_input(function: Any) -> tf.TensorSpec:
    specs = tf.nest.flatten(function.structured_input_signature)
    if len(specs) != 1 or not specs[0].dtype.is_numeric or specs[0].shape.rank not in (3, 4):
        taken = listing(f"'{spec.name}' as {spec.dtype.name} {spec.shape}" for spec in specs)
        raise InputError(f"The model must have one input, a batch of images as numbers. It takes {taken}.")
    return specs[0]


def _probes(spec: tf.TensorSpec) -> np.ndarray:
    """Three made-up images, on the scales that models take."""
    shape = [side or usual for side, usual in zip(spec.shape[1:], (_ANY_SIDE, _ANY_SIDE, 3), strict=False)]
    noise = np.random.default_rng(0).uniform(0, 1, shape)
    images = np.array([255 * noise, 16 * noise, noise], np.float32)
    return images.round() if spec.dtype.is_integer else images


def _note_shapes(frozen: Any, batch: tf.Tensor) -> None:
    """A graph loses track of them after a call, such as that of a grouped convolution."""
    vague = [op.outputs[0] for op in frozen.graph.get_operations() if op.outputs and op.outputs[0].shape.rank is None]
    with frozen.graph.as_default():
        shapes = [tf.shape(each) for each in vague]
    for tensor, shape in zip(vague, frozen.prune(frozen.inputs[0], shapes)(batch) if vague else (), strict=True):
        tensor.set_shape([None, *shape.numpy()[1:]][: len(shape)])


def _layers(images: tf.Tensor, output: tf.Tensor, shape: tuple[int, ...]) -> list[keras.Layer]:
    features, dense = _last_dense(output)
    maps = _last_map(images, features)
    cuts = [images, *([] if maps is None else [maps]), features]
    shapes = [*(cut.shape[1:] for cut in cuts[1:-1]), (dense[0].kernel.shape[0],) if dense else shape]
    parts = zip(itertools.pairwise(cuts), shapes, ["features"] if maps is None else ["maps", "features"], strict=True)
    return [*(_part(*ends, shape, name) for ends, shape, name in parts), *dense]


def _last_dense(output: tf.Tensor) -> tuple[tf.Tensor, list[keras.layers.Dense]]:
    """The dense layer that the graph ends in, and what it reads. If there is none, the output itself."""

    def behind(tensor: tf.Tensor) -> tf.Operation:
        return behind(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor.op

    op, activation, bias = behind(output), None, None
    if op.type in ("Softmax", "Sigmoid"):
        op, activation = behind(op.inputs[0]), op.type.lower()
    if op.type in ("Add", "AddV2", "BiasAdd") and (bias := tf.get_static_value(op.inputs[1])) is not None:
        op = behind(op.inputs[0])
    if op.type != "MatMul" or op.get_attr("transpose_a") or (kernel := tf.get_static_value(op.inputs[1])) is None:
        return output, []
    kernel = kernel.T if op.get_attr("transpose_b") else kernel
    dense = keras.layers.Dense(kernel.shape[1], activation, use_bias=bias is not None, name="last", dtype="float32")
    dense.build((None, len(kernel)))
    dense.set_weights([kernel] if bias is None else [kernel, np.broadcast_to(np.ravel(bias), dense.units)])
    return op.inputs[0], [dense]


def _last_map(images: tf.Tensor, features: tf.Tensor) -> tf.Tensor | None:
    """The last feature map from which the features follow alone."""
    for op in reversed(_between(images, features)):
        maps = op.outputs[0]
        is_map = maps.shape.rank == 4 and all((side or _COARSEST_SIDE) >= _COARSEST_SIDE for side in maps.shape[1:3])
        if is_map and maps is not features and maps.dtype == tf.float32:
            later = _between(maps, features)
            if images.op not in later:
                return None if functions_called([op.node_def for op in later]) else maps  # a call has no gradient
    return None


def _span(start: tf.Tensor, end: tf.Tensor) -> list[float]:
    """Along the first input of each op. Unpadded convolutions and pools narrow it, and padding widens it."""
    span = np.ones(2)
    while end is not start and end.op.inputs:
        op, after, end = end.op, end.shape[1:3], end.op.inputs[0]
        is_unpadded = "padding" in op.node_def.attr and op.get_attr("padding") != b"SAME"
        if (is_unpadded or op.type == "Pad") and end.shape.rank == 4 and None not in end.shape[1:3].as_list():
            strides = op.get_attr("strides")[1:3] if is_unpadded else 1
            span *= np.divide(after.as_list(), end.shape[1:3].as_list()) * strides
    return span.tolist()


def _between(start: tf.Tensor, end: tf.Tensor) -> list[tf.Operation]:
    """The ops that give `end` once `start` is known, in the order in which they were made."""
    needed, waiting = set(), [end]
    while waiting:
        if (tensor := waiting.pop()) is not start and tensor.op not in needed:
            needed.add(tensor.op)
            waiting += tensor.op.inputs
    return [op for op in end.graph.get_operations() if op in needed]


def _part(start: tf.Tensor, end: tf.Tensor, shape: Any, name: str) -> FrozenGraph:
    """With float32 at both ends, and its arrays of floats taken out as weights."""
    with tf.Graph().as_default() as scratch:
        given = tf.compat.v1.placeholder(tf.float32, name=INPUT)
        entry = tf.cast(tf.round(given) if start.dtype.is_integer else given, start.dtype, name=f"{INPUT}_cast")
    graph, weights = scratch.as_graph_def(), []
    for op in _between(start, end):
        node = graph.node.add(name=op.name, op=op.type, input=[(entry if x is start else x).name for x in op.inputs])
        if op.type == "Const" and op.outputs[0].dtype == tf.float32 and op.outputs[0].shape.rank:
            weights.append(tf.get_static_value(op.outputs[0]))
            node.op, node.attr["dtype"].type = "Placeholder", tf.float32.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(op.outputs[0].shape.as_proto())
            continue
        for key, value in op.node_def.attr.items():
            if key not in ("_class", "_output_shapes"):  # they name other nodes, and the length of a batch
                node.attr[key].CopyFrom(value)
    last = graph.node.add(name=OUTPUT, op="Cast", input=[(entry if end is start else end).name])
    last.attr["SrcT"].type, last.attr["DstT"].type = end.dtype.as_datatype_enum, tf.float32.as_datatype_enum

    library = {function.signature.name: function for function in end.graph.as_graph_def().library.function}
    while called := sorted(library.keys() & functions_called(nodes_of(graph))):
        graph.library.function.extend(map(library.pop, called))
    layer = FrozenGraph(
        base64.b64encode(graph.SerializeToString()).decode(), tuple(shape), _span(start, end), name=name
    )
    layer.set_weights(weights)
    return layer
