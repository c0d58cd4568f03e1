"""A bag's vectors, pooled into one, under a Bayesian head."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfp_uq.inference.frozen import Encoder
from tfp_uq.layers.pooling import GatedAttentionPooling, MaxPooling, MeanPooling
from tfp_uq.models.transfer import feature_head, pretrained_trunk

BY_MEAN, BY_MAX = {"pooling": "mean"}, {"pooling": "max"}


def bag_head(
    input_shape: Sequence[int | None],
    num_classes: int,
    *,
    num_examples: int,
    pooling: str = "attention",
    units: int = 32,
    decay: float = 10.0,
    beta: float = 0.1,
    prior: Any = "gaussian",
    initial_width: float = 0.3,
    dropout: float = 0.0,
    **head: Any,
) -> keras.Model:
    """From `[bag, member, feature]` to logits: the layers `pooling` and `head`. Rows of zeros are padding.

    Args:
        input_shape: `(None, features)`.
        num_examples: The number of training bags.
        pooling: `"attention"`, `"mean"` or `"max"`.
        units, decay: Of `GatedAttentionPooling`. The decay is divided by `num_examples`.
        head: With the other options, as for `pretrained`.
    """
    if len(input_shape) != 2 or (length := input_shape[1]) is None:
        raise ValueError(f"It takes bags of vectors, shaped (members, features), not {tuple(input_shape)}. See --bags.")
    kinds = {"attention": GatedAttentionPooling, "mean": MeanPooling, "max": MaxPooling}
    if pooling not in kinds:
        raise ValueError(f"`pooling` must be one of {', '.join(kinds)}. Received: pooling={pooling}")
    head |= {"beta": beta, "prior": prior, "initial_width": initial_width, "dropout": dropout}
    last = feature_head((length,), num_classes, num_examples=num_examples, **head)
    own = {"units": units, "decay": decay / num_examples} if pooling == "attention" else {}
    bags = keras.Input(tuple(input_shape), name="features", dtype="float32")
    return keras.Model(bags, last(kinds[pooling](name="pooling", **own)(bags)), name="bag")


def member_embedder(shape: Sequence[int], *trunk: Any) -> Callable[[np.ndarray], np.ndarray]:
    """`trunk` has the name, weights and pixel scale of `pretrained_trunk`."""
    return Encoder(pretrained_trunk(shape, *trunk)).cached
