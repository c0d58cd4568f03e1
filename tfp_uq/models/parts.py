"""Pieces that several networks use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfp_uq.layers import DenseFlipout, MonteCarloDropout
from tfp_uq.layers.randomness import Tensor

PerChannel = float | Sequence[float]
Normalization = tuple[PerChannel, PerChannel]

CENTRED: Normalization = (127.5, 64.0)
IMAGENET: Normalization = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


def normalizer(normalization: Normalization) -> keras.Layer:
    """The layer that computes `(pixels - mean) / stddev`."""
    mean, stddev = (np.asarray(values, dtype=float) for values in normalization)
    return keras.layers.Rescaling((1 / stddev).tolist(), (-mean / stddev).tolist(), name="normalize", dtype="float32")


def posterior_options(num_examples: int, beta: float, **options: Any) -> dict[str, Any]:
    """The arguments that all of one network's Bayesian layers share."""
    if num_examples < 1:
        raise ValueError(f"`num_examples` must be the number of training images. Received: {num_examples}")
    return {"kl_weight": beta / num_examples, **options}


def check_shapes(input_shape: Sequence[int], num_classes: int, smallest_side: int = 8) -> None:
    if len(input_shape) != 3 or min(input_shape[:2]) < smallest_side:
        raise ValueError(
            f"`input_shape` must be (height, width, channels), at least {smallest_side}x{smallest_side}. "
            f"Received: input_shape={input_shape}"
        )
    if num_classes < 2:
        raise ValueError(f"`num_classes` must be at least 2. Received: num_classes={num_classes}")


def check_width(width: float) -> None:
    if not width > 0:
        raise ValueError(f"`width` must be positive. Received: width={width}")


def classify(features: Tensor, num_classes: int, dropout: float, posterior: dict[str, Any] | None) -> Tensor:
    """Monte Carlo dropout, if any, and the last dense layer: Bayesian unless `posterior` is None."""
    if dropout:
        features = MonteCarloDropout(dropout, name="dropout")(features)
    options: dict[str, Any] = {"kernel_initializer": near_zero(), "name": "logits", "dtype": "float32"}
    if posterior is None:
        return keras.layers.Dense(num_classes, **options)(features)
    return DenseFlipout(num_classes, **options, **posterior)(features)


def classify_through(
    features: Tensor, hidden: int, num_classes: int, dropout: float, posterior: dict[str, Any] | None
) -> Tensor:
    """`classify` after a dense layer of `hidden` units, which is Bayesian if the last one is."""
    if posterior is None:
        layer = keras.layers.Dense(hidden, "relu", kernel_initializer="he_normal", name="hidden")
    else:
        layer = DenseFlipout(hidden, "relu", name="hidden", **posterior)
    return classify(layer(features), num_classes, dropout, posterior)


def near_zero() -> keras.Initializer:
    """For the last layer: training starts from even odds, yet an untrained model's answers vary."""
    return keras.initializers.VarianceScaling(0.01)
