"""A model as a flat list of steps, so that any part of it can be run alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras

from tfp_uq.errors import InputError
from tfp_uq.layers.keras_private import as_functional, calls_of
from tfp_uq.layers.randomness import Tensor

Address = tuple[int, ...]  # a call's number in the outermost model, then in each nested one


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor's place among the steps."""

    shape: tuple[int | None, ...] | None


Values = dict[Value, Tensor]


@dataclasses.dataclass(eq=False)
class Step:
    operation: Any
    arguments: tuple[Any, dict[str, Any]]  # with a Value for each tensor
    outputs: list[Value]
    address: Address = ()

    @property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in keras.tree.flatten(self.arguments) if isinstance(leaf, Value)]


class Steps:
    """Nested Functional and Sequential models are opened. A subclassed model is one step."""

    def __init__(self, model: keras.Model) -> None:
        self.name = require_model(model).name
        functional = as_functional(model)
        if functional is not None and (len(functional.inputs), len(functional.outputs)) != (1, 1):
            raise _not_one_to_one(model)
        self.input = Value(None if functional is None else functional.inputs[0].shape)
        self.steps = [Step(model, ((self.input,), {}), [Value(None)])] if functional is None else []
        self.output = self.steps[0].outputs[0] if functional is None else self._open(functional, [self.input], ())[0]

    def maker_of(self, value: Value) -> Step | None:
        return next((step for step in reversed(self.steps) if value in step.outputs), None)

    def _open(self, model: Any, inputs: list[Value], address: Address) -> list[Value]:
        places = {id(tensor): value for tensor, value in zip(model.inputs, inputs, strict=True)}
        for number, call in enumerate(calls_of(model)):
            arguments = replaced(call.arguments, keras.KerasTensor, lambda tensor: places[id(tensor)])
            step = Step(call.operation, arguments, [], (*address, number))
            nested = as_functional(call.operation)
            if nested is not None and len(nested.inputs) == len(step.inputs):
                step.outputs = self._open(nested, step.inputs, step.address)
            else:
                step.outputs = [Value(tensor.shape) for tensor in call.outputs]
                self.steps.append(step)
            places.update(zip(map(id, call.outputs), step.outputs, strict=True))
        return [places[id(tensor)] for tensor in model.outputs]


def require_model(given: Any) -> keras.Model:
    if isinstance(given, keras.Model):
        return given
    advice = "Of a study, pass `study.model`." if hasattr(given, "record") else "`Study.from_model` takes other kinds."
    raise InputError(f"Expected a Keras 3 model, but got a {type(given).__name__}. {advice}")


def shape_taken(model: keras.Model) -> tuple[int | None, ...]:
    """The shape of one case. A subclassed model's is that of the first that it was given."""
    functional = as_functional(require_model(model))
    if functional is not None:
        shapes = [given.shape for given in functional.inputs]
    else:
        shapes = [(model.get_build_config() or {}).get("input_shape")]
    if not model.built or shapes == [None]:
        raise InputError(f"Model '{model.name}' does not know its input. Call it on a batch of images first.")
    if len(shapes) != 1 or not all(isinstance(side, int | None) for side in shapes[0]):
        raise _not_one_to_one(model)
    return tuple(shapes[0][1:])


def _not_one_to_one(model: keras.Model) -> InputError:
    return InputError(f"Model '{model.name}' must have one input, the images, and one output, the logits.")


def leading_to(value: Value, steps: Sequence[Step]) -> list[Step]:
    """Those of `steps` that `value` depends on."""
    needed, kept = {value}, []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
    return kept[::-1]


def run(steps: Iterable[Step], values: Values) -> Values:
    """`values` and all that `steps` compute from them, never in training mode."""
    values = dict(values)
    for step in steps:
        args, kwargs = replaced(step.arguments, Value, values.__getitem__)
        if isinstance(step.operation, keras.Layer):
            kwargs = {**kwargs, "training": False}
        values.update(zip(step.outputs, keras.tree.flatten(step.operation(*args, **kwargs)), strict=True))
    return values


def computed(steps: Sequence[Step], values: Values, wanted: Value) -> Tensor:
    """One of `run`'s values. The others are let go once used, which matters outside a compiled graph."""
    steps = leading_to(wanted, steps)
    last_use = {value: number for number, step in enumerate(steps) for value in step.inputs} | {wanted: len(steps)}
    for number, step in enumerate(steps):
        values = {value: tensor for value, tensor in run([step], values).items() if last_use.get(value, -1) > number}
    return values[wanted]


def replaced(structure: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    return keras.tree.map_structure(lambda leaf: replace(leaf) if isinstance(leaf, kind) else leaf, structure)
