"""Building a model again with some layers exchanged, keeping its nesting, raw ops and frozen weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import keras

from tfp_uq.errors import InputError
from tfp_uq.layers.keras_private import as_functional, calls_of, layers_within
from tfp_uq.structure.steps import Address, replaced

# From a call's operation, as the new model has it, to the operations that take its place, one after another.
Edit = Callable[[Any], list[Any]]


def rebuilt(
    model: keras.Model,
    edits: Mapping[Address, Edit],
    convert: Callable[[keras.Layer], keras.Layer] | None = None,
    last: keras.Layer | None = None,
) -> keras.Model:
    """`convert` gives each layer's successor. Without it the new model shares the layers, and so their weights.

    `last` follows the old output. No optimiser or loss is kept, since Keras would save and load a nested model's.
    """
    successors: dict[int, Any] = {}

    def successor(operation: Any, address: Address) -> Any:
        is_nested = as_functional(operation) is not None
        if is_nested and any(edited[: len(address)] == address != edited for edited in edits):
            return rebuild(operation, address)
        if not isinstance(operation, keras.Layer) or not (convert or (is_nested and _holds_compiled(operation))):
            return operation
        if id(operation) not in successors:  # a shared layer stays shared
            successors[id(operation)] = rebuild(operation, address) if is_nested or not convert else convert(operation)
        return successors[id(operation)]

    def rebuild(old: keras.Model, address: Address) -> keras.Model:
        functional = as_functional(old)
        tensors = {
            id(given): keras.Input(batch_shape=given.shape, dtype=given.dtype, name=given.name)
            for given in functional.inputs
        }
        chain = list(tensors.values())
        is_sequential = isinstance(old, keras.Sequential)
        for number, call in enumerate(calls_of(functional)):
            here = (*address, number)
            operation = successor(call.operation, here)
            operations = edits[here](operation) if here in edits else [operation]
            if is_sequential:
                chain += operations
                continue
            args, kwargs = replaced(call.arguments, keras.KerasTensor, lambda tensor: tensors[id(tensor)])
            for each in operations:
                outputs = each(*args, **kwargs) if each is operation else each([*args, *kwargs.values()][0])
                args, kwargs = (outputs,), {}
            tensors.update(zip(map(id, call.outputs), keras.tree.flatten(outputs), strict=True))
        after = [] if address or last is None else [last]
        if is_sequential:
            return keras.Sequential(chain + after, name=old.name)
        ends = replaced((functional.input, functional.output), keras.KerasTensor, lambda tensor: tensors[id(tensor)])
        return keras.Model(ends[0], after[0](*keras.tree.flatten(ends[1])) if after else ends[1], name=old.name)

    return rebuild(model, ())


def _holds_compiled(model: keras.Model) -> bool:
    return any(getattr(layer, "compiled", False) for layer in layers_within(model))


def copied(model: keras.Model, successors: Mapping[keras.Layer, keras.Layer], freeze: bool = False) -> keras.Model:
    """With `successors` in place of some layers. The others keep their weights, and stay frozen if they were.

    `freeze` freezes them all.
    """
    twins: dict[keras.Layer, keras.Layer] = {}

    def convert(layer: keras.Layer) -> keras.Layer:
        return successors[layer] if layer in successors else twins.setdefault(layer, _twin(layer))

    copy = rebuilt(model, {}, convert)
    for old, new in twins.items():
        if new is not old:
            _take_state(new, old, freeze)
    _mark_frozen(copy, model)
    return copy


def _twin(layer: keras.Layer) -> keras.Layer:
    if isinstance(layer, keras.layers.Lambda):  # its config is code, and it has no weights
        return layer
    try:
        return type(layer).from_config(layer.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        if not layer.weights:
            return layer
        raise InputError(f"Layer '{layer.name}' cannot be copied: its `get_config` does not rebuild it.") from error


def _take_state(new: keras.Layer, old: keras.Layer, freeze: bool) -> None:
    if not new.weights and old.weights:  # a layer that states its output shape is not run, nor built, in a graph
        new.build_from_config(old.get_build_config())
    new.set_weights(old.get_weights())
    for old_part, part in zip(layers_within(old), layers_within(new), strict=False):  # containers come first
        part.trainable = old_part.trainable and not freeze
        if isinstance(part, keras.layers.Normalization):
            part.finalize_state()
    for old_weight, weight in zip(old.weights, new.weights, strict=True):
        weight.trainable = old_weight.trainable and not freeze


def _mark_frozen(copy: keras.Model, model: keras.Model) -> None:
    """The layers already say what trains. This makes a frozen base say so of itself."""
    if not model.trainable and not copy.trainable_weights:
        copy.trainable = False
    for nested in model.layers:
        if as_functional(nested) is not None:
            _mark_frozen(copy.get_layer(nested.name), nested)
