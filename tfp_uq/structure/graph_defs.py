"""TensorFlow's own graphs, as exports write them and as SavedModels hold them."""

from __future__ import annotations

from typing import Any

from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfp_uq.structure.frozen_graph import nodes_of

_MUST_COMPILE = "_XlaMustCompile"


def with_constant_weights(function: Any) -> Any:
    """A concrete function with the same answers and no variables. TensorFlow has no public way to make one."""
    return convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)


def remove_xla(graph: Any) -> list[Any]:
    """Keras puts each grouped convolution in a function that must be compiled. Frees those, and returns them."""
    compiled = [function for function in graph.library.function if _MUST_COMPILE in function.attr]
    for part in (*compiled, *nodes_of(graph)):
        if _MUST_COMPILE in part.attr:
            del part.attr[_MUST_COMPILE]
            part.attr.pop("_noinline", None)
    return compiled
