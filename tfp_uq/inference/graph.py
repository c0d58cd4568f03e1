"""A model's steps, parted into those that all draws share and those that each draw runs."""

from __future__ import annotations

from typing import Any

import keras

from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.ensemble import FoldChoice
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.layers.logits import as_logits
from tfp_uq.layers.randomness import RandomSource, find_layers
from tfp_uq.structure.ending import Ending, ending_of
from tfp_uq.structure.steps import Step, Steps, Value, leading_to

OWN = "without_columns"  # the layer that takes a case out from among its covariates
_DENSE = (keras.layers.Dense, AffineLayer, DenseLaplace)


class Graph(Steps):
    """The steps from a model's input to its logits, without any last softmax or sigmoid.

    Attributes:
        trunk: The steps that nothing random reaches, which all draws share.
        tail: The others.
        choice: The step that joins cross-fitted members, if any.
        branches: For each cross-fitted member, the steps that it alone needs; otherwise just all the steps.
        draws_maps: Whether the tail computes feature maps. If not, more draws cost almost nothing.
        own_shape: That of a case, which a model with covariates is given flattened. Empty for any other model.
        features: The input of the last dense layer, or else the output. With several members, the last one's.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._end_in_logits(ending_of(model, self).checked())
        random: set[Value] = set()
        self.trunk, self.tail = [], []
        for step in self.steps:
            if random.intersection(step.inputs) or find_layers(step.operation, RandomSource):
                random.update(step.outputs)
                self.tail.append(step)
            else:
                self.trunk.append(step)
        own = (step.outputs[0].shape for step in self.steps if getattr(step.operation, "name", "") == OWN)
        self.own_shape: tuple[Any, ...] = (next(own, None) or ())[1:]
        shapes = [value.shape for step in self.tail for value in step.outputs]
        self.draws_maps = any(shape is None or len(shape) > 2 for shape in shapes)

        self.choice = next((step for step in reversed(self.steps) if isinstance(step.operation, FoldChoice)), None)
        self.branches = [self._through(self.choice, own) for own in self.choice.inputs] if self.choice else [self.steps]
        dense = [step for step in self.branches[-1] if isinstance(step.operation, _DENSE)]
        self.features = dense[-1].inputs[0] if dense else self.choice.inputs[-1] if self.choice else self.output

    def _end_in_logits(self, ending: Ending) -> None:
        if (step := ending.step) is not None:
            step.operation, step.arguments = ending.unsquashed(step.operation), ((step.inputs[0],), {})
        if ending.is_hidden or (ending.units and len(self.output.shape or ()) != 2):
            given, self.output = self.output, Value((None, ending.units))
            self.steps.append(Step(as_logits, ((given, ending.is_hidden), {}), [self.output]))

    def _through(self, choice: Step, member: Value) -> list[Step]:
        chosen = Step(lambda logits: logits, ((member,), {}), choice.outputs)
        return leading_to(self.output, [chosen if step is choice else step for step in self.steps])
