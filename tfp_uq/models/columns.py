"""Giving a network the covariates, which its last dense layer reads beside its features."""

from __future__ import annotations

import math

import keras
import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inference.graph import OWN
from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.randomness import Tensor
from tfp_uq.structure.rebuilding import Edit, rebuilt
from tfp_uq.structure.steps import Steps, run

# The layer's prior and learning rate suit hundreds of features that each say little. One column can say much.
COLUMN_GAIN = 8.0


def beside(body: keras.Model, added: int, gain: float = 1.0) -> tuple[Tensor, Tensor]:
    """A joined case, and the flattened output of `body` for its own values followed by its `added` columns."""
    shape = body.input_shape[1:]
    case = keras.Input((None if None in shape else math.prod(shape) + added,), name="case")
    own = keras.layers.Reshape([side or -1 for side in shape], name=OWN, dtype="float32")(case[:, :-added])
    features = body(own)
    features = features if len(features.shape) == 2 else keras.layers.Flatten(name="flat")(features)
    columns = keras.ops.reshape(case[:, -added:], (-1, added)) if None in shape else case[:, -added:]
    return case, keras.layers.Concatenate(name="with_columns", dtype="float32")([features, gain * columns])


def with_columns(model: keras.Model, added: int) -> keras.Model:
    """The same network for joined cases. The columns' weights start at zero, so its answers start as they were."""
    if not added:
        return model
    steps = Steps(model)
    dense = [at for at, step in enumerate(steps.steps) if isinstance(step.operation, keras.layers.Dense | AffineLayer)]
    ending = steps.steps[dense[-1] :] if dense else []
    if not ending or len(ending[0].inputs[0].shape or ()) != 2 or any(len(step.inputs) != 1 for step in ending):
        raise InputError(f"Covariates need a model that ends in one dense layer, which '{model.name}' does not.")
    left_out: Edit = lambda _: [keras.layers.Identity()]  # noqa: E731
    case, features = beside(rebuilt(model, {step.address: left_out for step in ending}), added, COLUMN_GAIN)
    old = ending[0].operation
    logits = (new := type(old).from_config(old.get_config()))(features)
    for before, after in zip(old.weights, new.weights, strict=True):
        values = after.numpy() if after.name.endswith("rho") else np.zeros(after.shape, np.float32)
        after.assign(np.concatenate([before.numpy(), values[before.shape[0] :]]))
        after.regularizer = before.regularizer
    return keras.Model(case, run(ending[1:], {ending[0].outputs[0]: logits})[steps.output], name=model.name)
