"""A part of a TensorFlow graph as a layer, for models that Keras 3 cannot rebuild."""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfp_uq.errors import InputError, listing
from tfp_uq.layers.randomness import Tensor

INPUT, OUTPUT = "tfp_uq_input", "tfp_uq_output"
_CALLERS = ("Case", "If", "StatefulPartitionedCall", "While")  # as harmless as the functions that they call
_HARMLESS_TEXT = ("config", "config_proto", "executor_type", "data_format", "equation", "kernel_type", "message")


@keras.saving.register_keras_serializable("tfp_uq")
class FrozenGraph(keras.layers.Layer):
    """`graph` is a `GraphDef` in base 64, from the node `INPUT` to `OUTPUT`. Its other placeholders are weights.

    `span` is the share of the input's height and width that an output map lies over, for Grad-CAM.
    Keras's safe mode will load this layer from any file, so it takes nothing but arithmetic.
    """

    def __init__(self, graph: str, shape: Sequence[int | None], span: Sequence[float] = (1, 1), **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise InputError("This model holds a TensorFlow graph, so it needs Keras's TensorFlow backend.")
        import tensorflow as tf

        super().__init__(**{"dtype": "float32", **kwargs})
        self.graph, self.shape, self.span = graph, tuple(shape), tuple(span)
        self._definition = tf.compat.v1.GraphDef.FromString(base64.b64decode(graph))
        if others := sorted(_beyond_arithmetic(self._definition)):
            raise InputError(
                f"The model does more than arithmetic on its images, with TensorFlow's {listing(others)}. A study "
                "takes no model that is random, keeps a state, or uses files or Python."
            )
        slots = [node for node in self._definition.node if node.op == "Placeholder" and node.name != INPUT]
        self._names = (INPUT, *(node.name for node in slots))
        for node in slots:
            self.add_weight(tf.TensorShape(node.attr["shape"].shape).as_list(), "zeros", trainable=False)
        self._traced, self.built = functools.cache(self._trace), True

    def call(self, inputs: Tensor) -> Tensor:
        outputs = self._traced(tuple(inputs.shape[1:]))(inputs, *(weight.value for weight in self.weights))
        outputs.set_shape((None, *self.shape))
        return outputs

    def _trace(self, taken: tuple[int | None, ...]) -> Callable[..., Tensor]:
        import tensorflow as tf

        def imported(*inputs: Tensor) -> Tensor:
            given = dict(zip(self._names, inputs, strict=True))
            return tf.graph_util.import_graph_def(self._definition, given, [f"{OUTPUT}:0"])[0]

        specs = map(tf.TensorSpec, [(None, *taken), *(weight.shape for weight in self.weights)])
        return tf.function(imported, autograph=False).get_concrete_function(*specs)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], *self.shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "graph": self.graph, "shape": list(self.shape), "span": list(self.span)}


def _beyond_arithmetic(graph: Any) -> set[str]:
    """An op reaches outside its graph through a state, or through text that names a file, a host or a function."""
    import tensorflow as tf

    functions, registry = {function.signature.name for function in graph.library.function}, tf.Graph()

    def is_arithmetic(node: Any) -> bool:
        op = registry.op_def_for_type(node.op)
        texts = [each.name for each in op.attr if "string" in each.type and not each.HasField("allowed_values")]
        return (
            (not op.is_stateful or node.op in _CALLERS)
            and all(each.type != tf.string.as_datatype_enum for each in op.input_arg)
            and set(texts) <= set(_HARMLESS_TEXT)
            and functions >= functions_called([node])
        )

    return {node.op for node in nodes_of(graph) if not is_arithmetic(node)}


def nodes_of(graph: Any) -> list[Any]:
    """Those of a `GraphDef` and of its functions."""
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def functions_called(nodes: Sequence[Any]) -> set[str]:
    values = [value for node in nodes for value in node.attr.values()]
    return {each.name for value in values for each in (value.func, *value.list.func) if each.name}
