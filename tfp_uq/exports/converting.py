"""From a TensorFlow function to ONNX, with the ops that tf2onnx lacks."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from tfp_uq.errors import InputError, listing
from tfp_uq.structure.graph_defs import remove_xla, with_constant_weights

_OPSET = 17
_WORTH_SHARING = 1 << 14  # bytes


def converted(function: Callable[..., dict[str, tf.Tensor]], *specs: tf.TensorSpec) -> onnx.ModelProto:
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    frozen = with_constant_weights(traced)
    remove_xla(graph := frozen.graph.as_graph_def(add_shapes=True))
    inputs, outputs = ([tensor.name for tensor in tensors] for tensors in (frozen.inputs, frozen.outputs))
    names = dict(
        zip(inputs + outputs, [*(spec.name for spec in specs), *sorted(traced.structured_outputs)], strict=True)
    )
    handlers: Any = {op: (functools.partial(_replace, formula), []) for op, formula in _FORMULAS.items()}
    # tf2onnx's own optimisers are left out. They take most of its time, and ONNX Runtime does their work on loading.
    with _quiet_converter(), tf.device("/cpu:0"), tf.Graph().as_default() as inlined:
        tf.import_graph_def(tf2onnx.tf_loader.tf_optimize(inputs, outputs, graph), name="")
        model = tf2onnx.tfonnx.process_tf_graph(
            inlined,
            continue_on_error=True,
            opset=_OPSET,
            custom_op_handlers=handlers,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=names,
        ).make_model("")
    for node in model.graph.node:
        if node.op_type == "PyFuncStateless" and (network := re.search(r"onnx_call_\d+", node.name)):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, doc_string=network[0]))
    if strangers := sorted(set(_unconverted(model.graph))):
        raise InputError(
            f"This model cannot be written as ONNX, since the converter does not take its TensorFlow op "
            f"{listing(strangers)}. Replace the layer that uses it, or export a SavedModel."
        )
    _share_weights(model.graph)
    return model


def _share_weights(graph: onnx.GraphProto) -> None:
    """A layer that is called twice, as for two views of an image, would have its weights stored twice."""
    first: dict[tuple[Any, ...], str] = {}
    for at, weight in reversed(list(enumerate(graph.initializer))):
        key = weight.data_type, *weight.dims, hashlib.sha256(weight.raw_data).digest()
        if len(weight.raw_data) > _WORTH_SHARING and (name := first.setdefault(key, weight.name)) != weight.name:
            graph.node.insert(0, onnx.helper.make_node("Identity", [name], [weight.name]))
            del graph.initializer[at]


class _Site:
    """A TensorFlow op in the converter's graph. Calling it adds an ONNX op, of tensors' names and of constants."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node, self.input = graph, node, node.input[0]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        return self.graph.make_node(op, names, attributes).output[0]

    def _constant(self, value: Any) -> str:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.graph.get_dtype(self.input))
        return self.graph.make_const(tf2onnx.utils.make_name("constant"), np.asarray(value, dtype)).output[0]


def _resized(method: str | None, site: _Site) -> str:
    """Resizing is linear along each axis, so TensorFlow's answer to an identity matrix is that axis's weights."""
    node = site.node
    options: dict[str, Any] = {"method": method}
    if method is None:
        kernel = node.get_attr_str("kernel_type")
        options = {"method": _METHODS.get(kernel, kernel), "antialias": bool(node.get_attr_int("antialias"))}
    sides = zip(site.graph.get_shape(site.input)[1:3], node.inputs[1].get_tensor_value(), strict=True)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        rows, columns = session.run([tf.image.resize(np.eye(old)[:, None], (new, 1), **options) for old, new in sides])
    planes = site("Transpose", site.input, perm=[0, 3, 1, 2])
    return site("Transpose", site("MatMul", site("MatMul", rows[:, 0], planes), columns[:, 0].T), perm=[0, 2, 3, 1])


_METHODS = {"triangle": "bilinear", "keyscubic": "bicubic"}
_FORMULAS: dict[str, Callable[[_Site], str]] = {
    "Erfc": lambda site: site("Sub", 1, site("Erf", site.input)),
    "Expm1": lambda site: site("Sub", site("Exp", site.input), 1),
    "Log1p": lambda site: site("Log", site("Add", site.input, 1)),
    "ResizeArea": functools.partial(_resized, "area"),
    "ResizeBicubic": functools.partial(_resized, "bicubic"),
    "ScaleAndTranslate": functools.partial(_resized, None),
}


def _replace(formula: Callable[[_Site], str], graph: Any, node: Any, *_: Any) -> None:
    graph.replace_inputs(node, [formula(_Site(graph, node))])
    node.type = "Identity"
    node.attr.clear()


def _unconverted(graph: Any) -> Iterator[str]:
    """The converter leaves an op that it does not know in the graph, under TensorFlow's name."""
    for node in graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            yield node.op_type
        for attribute in node.attribute:
            yield from _unconverted(attribute.g)


@contextlib.contextmanager
def _quiet_converter() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("tf2onnx", "tensorflow")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
