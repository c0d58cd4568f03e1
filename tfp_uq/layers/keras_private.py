"""Every use of Keras's private parts, for what it has no public way to do. A test names any that moves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import keras


class Call(NamedTuple):
    """One use of a layer or raw op in a Functional model."""

    operation: Any
    arguments: tuple[Any, dict[str, Any]]
    outputs: list[keras.KerasTensor]


def calls_of(functional: Any) -> Iterator[Call]:
    """In an order in which they can be run."""
    for depth in sorted(functional._nodes_by_depth, reverse=True):
        for node in functional._nodes_by_depth[depth]:
            if not node.is_input and node.operation is not None:
                yield Call(node.operation, (node.arguments.args, node.arguments.kwargs), node.outputs)


def calls_of_keras_2(model: Any) -> Iterator[Call]:
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if not node.is_input:
                yield Call(node.layer, (node.call_args, node.call_kwargs), keras.tree.flatten(node.outputs))


def as_functional(operation: Any) -> Any:
    """The Functional model that does all that `operation` does, or None."""
    if type(operation).call is keras.Sequential.call:
        return operation._functional
    is_plain = isinstance(operation, keras.Function) and type(operation).call.__qualname__ == "Functional.call"
    return operation if is_plain else None


def layers_within(operation: Any) -> list[keras.Layer]:
    """A layer and all inside it, custom layers' too, containers first. A raw op has none."""
    return operation._flatten_layers() if isinstance(operation, keras.Layer) else []


def outermost_caller(layer: keras.Layer) -> keras.Layer:
    return layer._get_call_context().entry_layer


def receives_training_flag(model: keras.Model) -> bool:
    return model._call_has_training_arg


def send_training_flag(model: keras.Model) -> None:
    model._call_has_training_arg = True


def without_activation(layer: keras.Layer) -> keras.Layer:
    """A twin that computes with the very same variables. `copy.copy` would save and load the layer."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), activation=keras.activations.linear, _inbound_nodes=[], _outbound_nodes=[])
    return twin


def place_in_optimizer(optimizer: Any, variable: Any) -> int:
    """Among those that it was built for. `update_step` may be given a replica's copy."""
    return optimizer._get_variable_index(variable)


def safe_mode() -> AbstractContextManager[None]:
    """`load_model(safe_mode=True)` alone yields to an earlier `enable_unsafe_deserialization`."""
    from keras.src.saving.serialization_lib import SafeModeScope

    return SafeModeScope(True)


def logits_behind(probabilities: Any) -> Any:
    """The input of the softmax or sigmoid that made this tensor, which the TensorFlow backend notes, or None."""
    return getattr(probabilities, "_keras_logits", None)
