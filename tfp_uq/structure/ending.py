"""How a model ends: in logits, or in a softmax or sigmoid that must not be applied a second time.

Steps are judged by what they compute, not by their class, so a layer, a raw op and a user's function count alike.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from tfp_uq.errors import InputError
from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.ensemble import MemberChoice
from tfp_uq.layers.keras_private import as_functional, without_activation
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.layers.logits import ToLogits, ToUnits
from tfp_uq.layers.randomness import Tensor, find_layers
from tfp_uq.structure.rebuilding import rebuilt
from tfp_uq.structure.steps import Step, Steps, Value, computed, require_model, shape_taken
from tfp_uq.tasks import Link, Task, task_for

_ANY_SIDE = 224  # for a model that takes images of any size
_EFFECTS: Sequence[tuple[str, Callable[[np.ndarray], np.ndarray]]] = (
    ("nothing", lambda x: x),
    ("softmax", lambda x: special.softmax(x, axis=-1)),
    ("logits", lambda x: special.log_softmax(x, axis=-1)),
    ("sigmoid", special.expit),
    ("sigmoid", special.log_expit),
)


@dataclasses.dataclass(frozen=True)
class Ending:
    """
    Attributes:
        kind: "logits", "softmax" or "sigmoid".
        units: The outputs for each case; None if they are a map.
        step: The step that applies the softmax or sigmoid, where one can be singled out.
        hides_another: Whether that step's input could itself be taken for probabilities.
    """

    kind: str
    units: int | None
    step: Step | None = None
    hides_another: bool = False

    @property
    def is_hidden(self) -> bool:
        return self.kind != "logits" and self.step is None

    def checked(self, link: Link | None = None) -> Ending:
        """`link` is what a task will apply to the logits; by default, that of plain classes."""
        (link or task_for().link).check_ending(self.kind, self.units)
        return self

    def unsquashed(self, operation: Any) -> keras.Layer:
        """What takes the place of `step`'s operation."""
        if has_activation(operation):
            return without_activation(operation)
        return keras.layers.Identity(name=operation.name, dtype="float32")


def ending_of(model: keras.Model, steps: Steps) -> Ending:
    units = units_of(steps.output.shape)
    if _is_of_first_format(model) or (units is None and steps.output.shape is not None):
        return Ending("logits", units)
    step, effect = _last_effect(steps, steps.output)
    if step is None or effect == "unknown":
        return _from_outputs(model, steps)
    if effect == "logits":
        return Ending(effect, units)
    hides_another = not has_activation(step.operation) and _last_effect(steps, step.inputs[0])[1] != "logits"
    return Ending(effect, units, step, hides_another)


def with_logits(
    model: keras.Model, *, two_classes: bool = False, link: Link | None = None, labels: np.ndarray | None = None
) -> keras.Model:
    """A Functional or Sequential model that shares `model`'s weights and ends in logits; itself, if it is one."""
    if as_functional(require_model(model)) is None:
        inputs = keras.Input(shape_taken(model))
        model = keras.Model(inputs, model(inputs), name=model.name)
    ending = ending_of(model, Steps(model)).checked(link)
    if link is not None and link.scaling(None, 1) is not None:
        if ending.units != 1 and not find_layers(model, ToUnits):
            raise InputError(f"--continuous needs a model with one linear output, but this one has {ending.units}.")
        return in_units(model, link, labels)
    if link is not None and find_layers(model, ToUnits):
        raise InputError("This model predicts a number. Give --continuous.")
    return ending_in_logits(model, ending, two_classes)


def in_units(model: keras.Model, link: Link, labels: np.ndarray | None) -> keras.Model:
    """With its outputs in the unit of these labels, if they have one and the outputs are not in it yet."""
    scaling = link.scaling(labels, math.prod(model.output_shape[1:]))
    if scaling is None or find_layers(model, ToUnits):
        return model
    return rebuilt(model, {}, last=ToUnits(link.task, *scaling, name="in_units"))


def task_of(model: keras.Model) -> Task:
    """The one that a bare model's outputs are for, as far as it shows that."""
    return task_for((), next((layer.task for layer in find_layers(model, ToUnits)), None))


def fit_for(model: keras.Model, link: Link | None, labels: np.ndarray | None = None) -> keras.Model:
    """A model whose outputs can be read under `link`. The usual ending is seen through anywhere, others only here."""
    return model if link in (None, task_for().link) else with_logits(model, link=link, labels=labels)


def ending_in_logits(model: keras.Model, ending: Ending, two_classes: bool = False) -> keras.Model:
    edits = {} if ending.step is None else {ending.step.address: lambda operation: [ending.unsquashed(operation)]}
    if ending.is_hidden or ending.hides_another or two_classes:
        taken = {layer.name for layer in model.layers}
        name = next(name for number in range(len(taken) + 1) if (name := f"to_logits_{number}") not in taken)
        return rebuilt(model, edits, last=ToLogits(ending.is_hidden, two_classes, ending.kind == "sigmoid", name=name))
    return rebuilt(model, edits) if edits else model


def only_passing_on(steps: Steps) -> list[Step]:
    """The last steps, which hand on the outputs as they are."""
    last = _last_effect(steps, steps.output)[0]
    return steps.steps[steps.steps.index(last) + 1 :] if last else steps.steps


def has_activation(operation: Any) -> bool:
    """Whether it is a layer with weights whose last act is its `activation`."""
    return type(operation) in (keras.layers.Dense, keras.layers.Conv2D) or isinstance(
        operation, AffineLayer | DenseLaplace
    )


def units_of(shape: Sequence[Any] | None) -> int | None:
    """The length of each case's row, whatever axes of one surround it. None if it is no row."""
    if shape is None or None in shape[1:]:
        return None
    return math.prod(shape[1:]) if math.prod(shape[1:]) == max(shape[1:], default=1) else None


def _is_of_first_format(model: keras.Model) -> bool:
    """Such a study trained a user's model, and fitted its policy, with the outputs taken as logits."""
    return model.name == "converted" and [layer.name for layer in model.layers[:1]] == ["pixels"]


def _last_effect(steps: Steps, value: Value) -> tuple[Step | None, str]:
    """The last step on the way to `value` that does more than pass its input on, and what it does."""
    step = steps.maker_of(value)
    if step is None or units_of(value.shape) is None:
        return step, "unknown"
    operation = step.operation
    if isinstance(operation, ToLogits):
        return step, "logits"
    if has_activation(operation):
        is_linear = operation.activation is keras.activations.linear
        effect = "logits" if is_linear else _effect(operation.activation, value)
        return step, "logits" if effect == "nothing" else effect
    if isinstance(operation, MemberChoice):
        return step, "logits" if all(_last_effect(steps, own)[1] == "logits" for own in step.inputs) else "unknown"
    if getattr(operation, "weights", None) or [units_of(own.shape) for own in step.inputs] != [units_of(value.shape)]:
        return step, "unknown"
    effect = _effect(lambda x: computed([step], {step.inputs[0]: x}, value), step.inputs[0])
    return _last_effect(steps, step.inputs[0]) if effect == "nothing" else (step, effect)


def _effect(function: Callable[[Tensor], Tensor], taken: Value) -> str:
    assert taken.shape is not None
    shape = [side or 8 for side in taken.shape]
    given = np.random.default_rng(0).integers(-24, 24, shape).astype("float32") / 4  # exact in half precision
    result = function(ops.convert_to_tensor(given))
    tolerance = 0.02 if "16" in keras.backend.standardize_dtype(result.dtype) else 1e-5
    rows, got = given.reshape(len(given), -1), ops.convert_to_numpy(ops.cast(result, "float32")).ravel()
    return next(
        (name for name, known in _EFFECTS if np.allclose(got, known(rows).ravel(), tolerance, tolerance)), "unknown"
    )


def _from_outputs(model: keras.Model, steps: Steps) -> Ending:
    """Only probabilities stay between 0 and 1 on wild inputs, and with the last kernel reversed and magnified."""
    shape = [side or _ANY_SIDE for side in shape_taken(model)]
    noise = np.random.default_rng(0).uniform(0, 1, shape)
    inputs = ops.convert_to_tensor(np.stack([255 * noise, noise, 2000 * noise - 1000]), "float32")

    def outputs() -> np.ndarray:
        return ops.convert_to_numpy(ops.cast(computed(steps.steps, {steps.input: inputs}, steps.output), "float32"))

    def are_probabilities(values: np.ndarray) -> bool:
        return not ((values < 0) | (values > 1.01)).any()

    first = outputs()
    units = units_of(first.shape)
    if units is None or not are_probabilities(first):
        return Ending("logits", units)
    kernels = [w for w in model.weights if w.ndim > 1 and w.shape[-1] in (1, units) and math.prod(w.shape[:-2]) == 1]
    with keras.StatelessScope([(kernel, -1e4 * kernel) for kernel in kernels]):
        rows = np.concatenate([first, outputs()]).reshape(-1, units)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if not (rows.any() and are_probabilities(rows)):
        return Ending("logits", units)
    return Ending("softmax" if units > 1 and np.allclose(rows.sum(axis=1), 1, atol=0.02) else "sigmoid", units)
