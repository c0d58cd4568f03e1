"""An ONNX classifier as a Keras 3 model. Familiarity and the Laplace posterior need its last dense layer apart."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from onnx import helper, numpy_helper

from tfp_uq.errors import InputError, listing
from tfp_uq.io.progress import log
from tfp_uq.structure.ending import units_of
from tfp_uq.structure.onnx_files import OnnxFile

_ANY_SIZE = (224, 224)
_ACTIVATIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}


def load(path: Path) -> keras.Model:
    file = OnnxFile(path)
    if len(file.outputs) != 1:
        raise InputError(f"{path} must have one output, with a number for each class. It has {listing(file.outputs)}.")
    features, ending = _last_dense(file)
    layer, layout = file.layer(features, _ANY_SIZE)
    if ending and len(layer.shape) != 1:
        (layer, layout), ending = file.layer(file.outputs[0], _ANY_SIZE), []
    if units_of((None, *layer.shape)) is None:
        raise InputError(f"{path} gives {layer.shape} for each image, not a number for each class. Is it a trunk?")
    log.info(f"{path} takes {layout}. ONNX Runtime runs it with its {layer.session().get_providers()[0]}.")
    row = [] if len(layer.shape) == 1 else [keras.layers.Reshape((math.prod(layer.shape),))]
    return keras.Sequential([keras.Input((*layout.size, layout.channels)), layer, *row, *ending], name="onnx_model")


def _last_dense(file: OnnxFile) -> tuple[str, list[keras.Layer]]:
    """The dense layer that the graph ends in, and what it reads. If there is none, the output itself."""
    makers = {name: node for node in file.nodes for name in node.output}

    def behind(name: str) -> Any:
        node = makers.get(name, helper.make_node("Input", [], [name]))
        return behind(node.input[0]) if node.op_type == "Identity" else node

    def constant(name: str) -> np.ndarray | None:
        tensor = file.constants.get(behind(name).output[0])
        return None if tensor is None else numpy_helper.to_array(tensor).astype(np.float32)

    def settings(node: Any) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in node.attribute}

    node, activation, bias = behind(file.outputs[0]), None, np.zeros(1)
    if node.op_type in _ACTIVATIONS and settings(node).get("axis", 1) in (1, -1):
        node, activation = behind(node.input[0]), _ACTIVATIONS[node.op_type]
    if node.op_type == "Add" and (fixed := [at for at in (0, 1) if constant(node.input[at]) is not None]):
        node, bias = behind(node.input[1 - fixed[0]]), np.asarray(constant(node.input[fixed[0]]))
    own, given = settings(node), [constant(name) for name in node.input[1:] if name]
    if node.op_type not in ("Gemm", "MatMul") or own.get("transA") or any(each is None for each in given):
        return file.outputs[0], []
    kernel, *rest = (np.asarray(each) for each in given)
    kernel = own.get("alpha", 1) * (kernel.T if own.get("transB") else kernel)
    bias = np.ravel(bias + own.get("beta", 1) * sum(rest))
    if kernel.ndim != 2 or len(bias) not in (1, kernel.shape[1]):
        return file.outputs[0], []
    dense = keras.layers.Dense(kernel.shape[1], activation, name="last", dtype="float32")
    dense.build((None, len(kernel)))
    dense.set_weights([kernel, np.broadcast_to(bias, dense.units)])
    return node.input[0], [dense]
