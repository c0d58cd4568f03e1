"""Starting a head from a closed-form fit, where the task has one."""

from __future__ import annotations

import keras
import numpy as np

from tfp_uq.data.cases import Cases, sheet_of
from tfp_uq.data.splitting import linked_groups
from tfp_uq.layers.randomness import find_layers
from tfp_uq.models.columns import COLUMN_GAIN
from tfp_uq.predictions import sample_rows

_MOST_CASES = 5000


def refined(model: keras.Model, features: np.ndarray, train: Cases) -> keras.Model:
    """For a model whose head standardises these `features` already. Its last layer may read covariates after them."""
    named, rows = {layer.name: layer for layer in find_layers(model, keras.Layer)}, sample_rows(len(train), _MOST_CASES)
    layer, last = named["standardize"], named["logits"]
    (mean, variance), own = layer.get_weights(), features.shape[1]
    kernel, bias = (getattr(weight, "centre", weight) for weight in (last.kernel, last.bias))
    columns = COLUMN_GAIN * train.preprocessing.encoded(sheet_of(train[rows]))[:, : kernel.shape[0] - own]
    read = np.hstack([(features[rows] - mean) / np.sqrt(variance + layer.epsilon), columns], dtype=np.float32)
    if (start := train.task.link.start(read, train.labels[rows], linked_groups(train.table)[rows])) is not None:
        layer.set_weights([mean, variance / start.gain**2])
        layer.epsilon /= start.gain**2
        kernel.assign(np.vstack([start.kernel[:own] / start.gain, start.kernel[own:]]))
        bias.assign(start.bias)
    return model
