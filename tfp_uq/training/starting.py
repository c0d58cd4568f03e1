"""Starting a head from a closed-form fit, where the task has one."""

from __future__ import annotations

import keras
import numpy as np

from tfp_uq.data.cases import Cases
from tfp_uq.data.splitting import linked_groups
from tfp_uq.predictions import sample_rows

_MOST_CASES = 5000


def refined(head: keras.Model, features: np.ndarray, train: Cases) -> keras.Model:
    """For a head that standardises these features already."""
    layer, last, rows = head.get_layer("standardize"), head.get_layer("logits"), sample_rows(len(train), _MOST_CASES)
    mean, variance = layer.get_weights()
    standard = (features[rows] - mean) / np.sqrt(variance + layer.epsilon)
    start = train.task.link.start(standard.astype(np.float32), train.labels[rows], linked_groups(train.table)[rows])
    if start is not None:
        layer.set_weights([mean, variance / start.gain**2])
        layer.epsilon /= start.gain**2
        for weight, values in ((last.kernel, start.kernel), (last.bias, start.bias)):
            getattr(weight, "centre", weight).assign(values)
    return head
