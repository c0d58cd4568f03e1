"""A model as a flat list of steps, so that any part of it can be run alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import keras

from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.randomness import RandomSource, Tensor, find_layers


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor's place in the graph."""

    shape: tuple[int | None, ...] | None


Values = dict[Value, Tensor]


@dataclasses.dataclass(eq=False)
class Step:
    operation: Any
    arguments: tuple[Any, dict[str, Any]]  # with a Value for each tensor
    outputs: list[Value]

    @property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in keras.tree.flatten(self.arguments) if isinstance(leaf, Value)]


class Graph:
    """Nested Functional and Sequential models are opened. A subclassed model is one step.

    Attributes:
        trunk: The steps that nothing random reaches, which all draws share.
        tail: The others.
        draws_maps: Whether the tail computes feature maps. If not, more draws cost almost nothing.
        features: The input of the last dense layer, or else the output.
    """

    def __init__(self, model: keras.Model) -> None:
        functional = _as_functional(model)
        if functional is not None and (len(functional.inputs), len(functional.outputs)) != (1, 1):
            raise ValueError(f"Model '{model.name}' must have one input, the images, and one output, the logits.")
        self.input = Value(None if functional is None else functional.inputs[0].shape)
        self.steps: list[Step] = []
        if functional is None:
            self.steps.append(Step(model, ((self.input,), {}), [Value(None)]))
        self.output = self.steps[0].outputs[0] if functional is None else self._open(functional, [self.input])[0]

        random: set[Value] = set()
        self.trunk, self.tail = [], []
        for step in self.steps:
            if random.intersection(step.inputs) or find_layers(step.operation, RandomSource):
                random.update(step.outputs)
                self.tail.append(step)
            else:
                self.trunk.append(step)
        shapes = [value.shape for step in self.tail for value in step.outputs]
        self.draws_maps = any(shape is None or len(shape) > 2 for shape in shapes)
        dense = [step for step in self.steps if isinstance(step.operation, keras.layers.Dense | AffineLayer)]
        self.features = dense[-1].inputs[0] if dense else self.output

    def _open(self, model: Any, inputs: list[Value]) -> list[Value]:
        # Keras has no public way to walk a model's nodes.
        places = {id(tensor): value for tensor, value in zip(model.inputs, inputs, strict=True)}
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in model._nodes_by_depth[depth]:
                if node.is_input or node.operation is None:
                    continue
                given = (node.arguments.args, node.arguments.kwargs)
                step = Step(node.operation, _replaced(given, keras.KerasTensor, lambda t: places[id(t)]), [])
                nested = _as_functional(node.operation)
                if nested is not None and len(nested.inputs) == len(step.inputs):
                    step.outputs = self._open(nested, step.inputs)
                else:
                    step.outputs = [Value(tensor.shape) for tensor in node.outputs]
                    self.steps.append(step)
                places.update(zip(map(id, node.outputs), step.outputs, strict=True))
        return [places[id(tensor)] for tensor in model.outputs]


def run(steps: Iterable[Step], values: Values) -> Values:
    """`values` and all that `steps` compute from them, never in training mode."""
    values = dict(values)
    for step in steps:
        args, kwargs = _replaced(step.arguments, Value, values.__getitem__)
        if isinstance(step.operation, keras.Layer):
            kwargs = {**kwargs, "training": False}
        values.update(zip(step.outputs, keras.tree.flatten(step.operation(*args, **kwargs)), strict=True))
    return values


def _replaced(structure: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    return keras.tree.map_structure(lambda leaf: replace(leaf) if isinstance(leaf, kind) else leaf, structure)


def _as_functional(operation: Any) -> Any:
    if type(operation).call is keras.Sequential.call:
        return operation._functional
    is_plain = isinstance(operation, keras.Function) and type(operation).call.__qualname__ == "Functional.call"
    return operation if is_plain else None
