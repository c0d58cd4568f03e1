"""Reading a user's ONNX image network: what it takes and gives, and a part of it as a layer."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from tfp_uq.errors import InputError, gist, listing
from tfp_uq.structure.onnx_network import OnnxNetwork

_IN, _OUT = "tfp_uq_input", "tfp_uq_output"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_OF_WEIGHTS = (*_FLOATS, TensorProto.INT8, TensorProto.UINT8)
_LARGEST_SETTING = 8  # a tensor this small may be a setting, such as a resizing's factors
_MIXING = ("Conv", "Gemm", "MatMul", "QuantizeLinear", "DynamicQuantizeLinear")
_NEWEST_FORMAT = 10  # the onnx package stamps files with a version that ONNX Runtime may not know yet
_MOST_GAIN = 0.05  # dividing by 255, or by a deviation on that scale, gives under 0.02


class Layout(NamedTuple):
    """`batch` and `size` are None where any will do."""

    channels_first: bool
    channels: int
    size: tuple[int | None, int | None]
    batch: int | None

    def __str__(self) -> str:
        size = "any size" if None in self.size else "{1}x{0}".format(*self.size)
        batches = "" if self.batch is None else f", {self.batch} at a time"
        kind, order = "grey" if self.channels == 1 else "colour", "first" if self.channels_first else "last"
        return f"{kind} images of {size}, channels {order}{batches}"


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._model = onnx.load(path, "protobuf", load_external_data=False)
            onnx.load_external_data_for_model(self._model, str(path.parent))
        except PermissionError:
            raise
        except Exception as error:  # protobuf's and the checker's share no other base
            is_apart = hasattr(self, "_model")
            cause = "needs its file of weights beside it, whole" if is_apart else "is damaged, or is not an ONNX file"
            raise InputError(f"{path} {cause} ({gist(error)}).") from error
        graph = self._model.graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [each for each in graph.input if each.name not in self.constants]
        if len(inputs) != 1 or not _layouts(inputs[0]):
            raise InputError(
                f"{path} must have one input, a batch of images with 1 or 3 channels. "
                f"It takes {listing(map(helper.printable_value_info, inputs)) or 'none'}."
            )
        self._input, self.nodes = inputs[0], list(graph.node)
        self.outputs = [each.name for each in graph.output if each.type.tensor_type.elem_type in _FLOATS]
        if not self.outputs:
            raise InputError(f"{path} gives no numbers, only {listing(each.name for each in graph.output)}.")

    def layer(self, output: str, size: tuple[int, int]) -> tuple[OnnxNetwork, Layout]:
        """From images with channels last to the tensor `output`. It is tried at `size`, unless the file has its own."""
        failures = []
        for layout in _layouts(self._input):
            if any(node.op_type == "DynamicQuantizeLinear" for node in self.nodes):  # it scales by the whole batch
                layout = layout._replace(batch=layout.batch or 1)
            shape = (layout.size[0] or size[0], layout.size[1] or size[1], layout.channels)
            noise = np.random.default_rng(0).uniform(0, 1, (3, *shape)).astype(np.float32)
            probes = noise * np.array([255, 16, 1], np.float32).reshape(3, 1, 1, 1)
            layer = self._part(output, layout)
            try:
                alone = np.stack([layer.run(np.stack([image] * (layout.batch or 1)))[0] for image in probes])
            except InputError as error:
                failures.append(error)
                continue
            layer.shape = alone.shape[1:]
            layer.batch = layout.batch or (None if _takes(layer, probes) else 1)
            self._check_alike(alone, np.asarray(layer(probes)))
            layer.rescales = self._rescales(layout, output, noise[0])
            return layer, layout._replace(batch=layer.batch)
        raise InputError(f"{self.path}: {failures[0]}")

    def _check_alike(self, alone: np.ndarray, together: np.ndarray) -> None:
        for first, second in zip(alone, together, strict=True):
            if np.isfinite(first).all() and not np.allclose(first, second, 0, 0.01 * np.abs(first).max()):
                raise InputError(
                    f"{self.path} must give each image of a batch the same answer every time, whatever the others "
                    "are, and does not. If it came from PyTorch, call `model.eval()` and export it again."
                )

    def _rescales(self, layout: Layout, output: str, noise: np.ndarray) -> bool:
        """Whether it takes whole numbers, or shrinks them before its first layer of weights."""
        if self._input.type.tensor_type.elem_type not in _FLOATS:
            return True
        reached, first = {self._input.name}, output
        for node in _leading_to(output, self.nodes):
            if (read := [name for name in node.input if name in reached]) and node.op_type in _MIXING:
                first = read[0]
                break
            reached.update(node.output if read and node.op_type != "Shape" else ())
        entry = self._part(first, layout)
        varied, black = (entry.run(np.stack([image] * (layout.batch or 1))) for image in (noise, 0 * noise))
        return bool(np.abs(varied - black).max() < _MOST_GAIN)

    def _part(self, output: str, layout: Layout) -> OnnxNetwork:
        taken, nodes = self._input.type.tensor_type.elem_type, _leading_to(output, self.nodes)
        used = {output, *(name for node in nodes for name in _read_by(node))}
        weights: list[TensorProto] = []
        settings: list[TensorProto] = []
        for tensor in (tensor for name, tensor in self.constants.items() if name in used):
            is_weight = tensor.data_type in _OF_WEIGHTS and np.prod(tensor.dims) > _LARGEST_SETTING
            (weights if is_weight else settings).append(tensor)
        order = (0, 3, 1, 2) if layout.channels_first else (0, 1, 2, 3)
        entry = [
            helper.make_node("Transpose", [_IN], [f"{_IN}_ordered"], perm=order),
            helper.make_node("Cast", [f"{_IN}_ordered"], [self._input.name], to=taken),
        ]
        graph = helper.make_graph(
            [*entry, *nodes, helper.make_node("Cast", [output], [_OUT], to=TensorProto.FLOAT)],
            "network",
            [
                helper.make_tensor_value_info(_IN, TensorProto.FLOAT, (layout.batch, *layout.size, layout.channels)),
                *(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in weights),
            ],
            [helper.make_tensor_value_info(_OUT, TensorProto.FLOAT, None)],
            settings,
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, functions=self._model.functions)
        model.ir_version = min(max(self._model.ir_version, 8), _NEWEST_FORMAT)
        flat = onnx.inliner.inline_local_functions(model).SerializeToString()
        layer = OnnxNetwork(base64.b64encode(flat).decode(), batch=layout.batch, name="onnx_network")
        for variable, tensor in zip(layer.weights, weights, strict=True):
            variable.assign(numpy_helper.to_array(tensor))
        return layer


def _layouts(given: Any) -> list[Layout]:
    """The readings that an input's shape allows, the likelier first."""
    sides = [side.dim_value if side.dim_value > 0 else None for side in given.type.tensor_type.shape.dim]
    if len(sides) != 4:
        return []
    readings = [(True, sides[1], sides[2:]), (False, sides[3], sides[1:3])]
    readings.sort(key=lambda reading: reading[1] is None)
    return [
        Layout(is_first, channels, (size[0], size[1]), sides[0])
        for (is_first, stated, size), channels in itertools.product(readings, (3, 1))
        if stated in (None, channels)
    ]


def _takes(layer: OnnxNetwork, batch: np.ndarray) -> bool:
    """A file may declare any length of batch, and yet hold the one that it was traced with."""
    try:
        return layer.run(batch).shape == (len(batch), *layer.shape)
    except InputError:
        return False


def _leading_to(output: str, nodes: Sequence[Any]) -> list[Any]:
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needed, waiting = set(), [output]
    while waiting:
        if (at := makers.get(waiting.pop())) is not None and at not in needed:
            needed.add(at)
            waiting += _read_by(nodes[at])
    return [nodes[at] for at in sorted(needed)]


def _read_by(node: Any) -> Iterator[str]:
    """Its inputs, and what the bodies of a loop or a branch read."""
    yield from node.input
    for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
        yield from _read_by(inner)
