"""Putting a model's ONNX networks into its ONNX export, where TensorFlow's graph only calls out to them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import compose, helper, numpy_helper, version_converter

from tfp_uq.errors import InputError, gist
from tfp_uq.structure.onnx_network import OnnxNetwork


def spliced(model: onnx.ModelProto, networks: Sequence[OnnxNetwork]) -> onnx.ModelProto:
    """`model` has an Identity, with a network's `op_name` as its note, wherever that network is called."""
    definitions = [network.definition() for network in networks]
    version = max(map(_version, [model, *definitions]))
    model = _at_version(model, version)
    for number, (network, definition) in enumerate(zip(networks, definitions, strict=True)):
        inner, nodes = _at_version(definition, version), []
        weights = [f"network_{number}/{slot.name}" for slot in inner.graph.input[1:]]
        for at, node in enumerate(model.graph.node):
            if node.doc_string == network.op_name:
                body = compose.add_prefix_graph(inner.graph, f"network_{number}_{at}/")
                nodes += _called(body, weights, node, one_batch_at_a_time=network.batch is not None)
            else:
                nodes.append(node)
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(map(numpy_helper.from_array, network.get_weights(), weights))
        known = {each.domain for each in model.opset_import}
        model.opset_import.extend(each for each in inner.opset_import if each.domain not in known)
        model.ir_version = max(model.ir_version, inner.ir_version)
    return model


def _called(
    body: onnx.GraphProto, weights: Sequence[str], call: onnx.NodeProto, *, one_batch_at_a_time: bool
) -> list[onnx.NodeProto]:
    images, result = body.input[0], body.output[0]
    nodes = [
        *(
            helper.make_node("Identity", [name], [slot.name])
            for name, slot in zip(weights, body.input[1:], strict=True)
        ),
        *(helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in body.initializer),
        *body.node,
    ]
    if one_batch_at_a_time:
        body = helper.make_graph(nodes, "one_batch", [images], [result])
        return [helper.make_node("Scan", call.input, call.output, body=body, num_scan_inputs=1)]
    entry = helper.make_node("Identity", call.input, [images.name])
    return [entry, *nodes, helper.make_node("Identity", [result.name], call.output)]


def _version(model: onnx.ModelProto) -> int:
    return max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))


def _at_version(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """One file has one version of the operators."""
    if _version(model) == version:
        return model
    try:
        converted = version_converter.convert_version(model, version)
    except Exception as error:  # its errors come from C++, in several kinds
        raise InputError(
            f"The ONNX network and the head cannot be brought to one version of ONNX's operators ({gist(error)}). "
            "Export the network again with opset 18, and make a new study of it."
        ) from error
    del converted.graph.value_info[:]  # they were inferred through the stand-ins
    return converted
