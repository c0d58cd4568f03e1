"""Predicting a number with any of the networks, under stock `fit`."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.layers.randomness import Tensor
from tfp_uq.structure.ending import in_units
from tfp_uq.tasks.measurement.link import Logistic


def measuring(model: keras.Model, labels: Any) -> keras.Model:
    """A network of two outputs as one that predicts a number: its mean, and the logarithm of its standard deviation.

    Both are in the unit of the training `labels`. It shares the network's weights. Compile it with `measurement_loss`.
    """
    if model.output_shape[1:] != (2,) or not np.isfinite(labels := np.asarray(labels, float)).all():
        raise InputError(f"It takes a network of two outputs, not {model.output_shape[1:]}, and finite labels.")
    return in_units(model, Logistic(), labels)


@keras.saving.register_keras_serializable("tfp_uq")
def measurement_loss(labels: Tensor, outputs: Tensor) -> Tensor:
    """The loss of a `measuring` model: each label's negative log-likelihood under its predicted distribution."""
    return Logistic().loss(labels, outputs, keras.ops)
