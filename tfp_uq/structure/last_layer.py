"""A classifier's last dense layer: its weights, what it reads, and how its units become the logits."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError
from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.base import posteriors_of
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.layers.logits import as_logits, two_or_more_classes
from tfp_uq.structure.ending import has_activation, units_of
from tfp_uq.structure.steps import Step, Steps, computed
from tfp_uq.tasks import Task, task_for


class LastLayer:
    """Of a model that ends in logits. A 1x1 convolution of pooled features counts as dense.

    Attributes:
        weights: `[feature, unit]`, with any bias as the last row. A posterior's means.
        slopes, offsets: The logits of two or more classes are `units @ slopes + offsets`, as far as the link heeds.
    """

    def __init__(self, model: keras.Model, task: Task | None = None) -> None:
        self._steps, self.task = Steps(model), task or task_for(())
        step = next((step for step in reversed(self._steps.steps) if has_activation(step.operation)), None)
        if step is None:
            raise self._refusal("no Dense layer can be reached in it, as none can inside a subclassed model")
        self._step, self.layer = step, step.operation
        self.weights = _weights_of(self.layer)
        read, given = units_of(step.inputs[0].shape), units_of(step.outputs[0].shape)
        if read is None or self.weights.shape != (read + self.layer.use_bias, given):
            raise self._refusal(f"its last layer, '{self.layer.name}', reads a map and not a row of features")
        if getattr(self.layer, "quantization_mode", None):
            raise self._refusal(f"its last layer, '{self.layer.name}', is quantised")
        later = self._steps.steps[self._steps.steps.index(step) + 1 :]
        known = {value for each in (step, *later) for value in each.outputs}
        uses = sum(each.operation is self.layer for each in self._steps.steps)
        if uses > 1 or not all(known.issuperset(each.inputs) for each in later):
            raise self._refusal("it joins several, as an ensemble does. Convert each member before joining them")
        self.slopes, self.offsets = self._line_through(later)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """Float64 `[case, feature]`, with a 1 for the bias."""
        values = {self._steps.input: ops.convert_to_tensor(inputs)}
        read = ops.convert_to_numpy(ops.cast(computed(self._steps.steps, values, self._step.inputs[0]), "float32"))
        return np.hstack([read.reshape(len(read), -1), np.ones((len(read), int(self.layer.use_bias)))], dtype=float)

    def _line_through(self, later: Sequence[Step]) -> tuple[np.ndarray, np.ndarray]:
        count, place = self.weights.shape[1], self._step.outputs[0]
        assert place.shape is not None
        trials = np.random.default_rng(0).integers(-24, 24, (8, count)) / 4
        units = np.vstack([np.zeros(count), np.eye(count), trials]).reshape(-1, *place.shape[1:])
        values = {place: self.layer.activation(ops.convert_to_tensor(units, "float32"))}
        logits = two_or_more_classes(as_logits(computed(later, values, self._steps.output), False))
        centred = self.task.link.evidence(ops.convert_to_numpy(logits).astype(float))
        slopes, offsets = centred[1 : count + 1] - centred[0], centred[0]
        if not np.allclose(trials @ slopes + offsets, centred[count + 1 :], rtol=0.02, atol=0.05):
            raise self._refusal(f"what follows its last one, '{self.layer.name}', is not linear")
        return slopes, offsets

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"A last-layer posterior needs a model whose logits come from one Dense layer, but {cause}.")


def _weights_of(layer: keras.Layer) -> np.ndarray:
    if isinstance(layer, DenseLaplace):
        return layer.gaussian().mean
    if isinstance(layer, AffineLayer):
        parts = [posterior.mean() for posterior in posteriors_of(layer)]
    else:
        parts = [layer.kernel, layer.bias] if layer.use_bias else [layer.kernel]
    return np.vstack([ops.convert_to_numpy(part).reshape(-1, part.shape[-1]) for part in parts]).astype(float)
