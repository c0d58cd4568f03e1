"""What each member of a bag adds to its answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
from keras import ops

from tfp_uq.inference.predictor import Predictor
from tfp_uq.layers.pooling import BagPooling, GatedAttentionPooling
from tfp_uq.layers.randomness import find_layers


def member_scores(
    predictor: Predictor, members: np.ndarray, logits: np.ndarray, complete: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray | None, np.ndarray]:
    """Each member's attention, if the model has any, and its evidence for each class.

    The evidence is that of the member as a bag by itself, shifted so that its weighted mean is that of the bag's
    own `logits`, `[draw, class]`. `complete` makes the model's input of a batch of bags.
    """
    link, layers = predictor.task.link, find_layers(predictor.model, BagPooling)
    bag = ops.convert_to_tensor(members[None])
    shares = np.mean([ops.convert_to_numpy(layer.shares(bag))[0] for layer in layers], axis=0)
    alone = dataclasses.replace(predictor, familiarity=None).predict_read(complete(members[:, None]))
    evidence = link.evidence(alone.logits.mean(axis=0))
    evidence += link.evidence(logits.mean(axis=0)) - shares @ evidence
    return shares if isinstance(layers[0], GatedAttentionPooling) else None, evidence
