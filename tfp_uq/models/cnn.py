"""The two networks of Thiagarajan, Khairnar and Ghosh (IEEE TMI, 2021)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import keras

from tfp_uq import layers
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.parts import CENTRED, Normalization, check_shapes, near_zero, normalizer, posterior_options

MODIFIED: dict[str, Any] = {"filters": (32, 64, 64, 128, 128, 128), "dense_units": 256, "adaptive_activation": True}
_SMALLEST_UNPADDED_SIDE = 36
_GRID = 2  # what the paper's 50x50 patches come to


def bayesian_cnn(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_examples: int,
    filters: Sequence[int] = (16, 32, 32, 64, 128, 256),
    dense_units: int = 512,
    adaptive_activation: bool = False,
    shared_alpha: bool = False,
    beta: float = 0.01,
    prior: Any = "gaussian",
    initial_width: float = 0.03,
    rho_scale: float = 20.0,
    dropout: float = 0.0,
    normalization: Normalization = CENTRED,
    deterministic: bool = False,
) -> keras.Model:
    """The Bayesian CNN, from pixels (0 to 255) to logits: 1,855,364 parameters at 50x50x3 and two classes.

    Args:
        input_shape: `(height, width, channels)`, 8x8 or more. Parameters do not grow past 50x50.
        num_classes: Two or more.
        num_examples: The number of training images, which scales the KL term.
        filters: Widths of the six 3x3 convolutions.
        dense_units: Width of the hidden dense layer.
        adaptive_activation: Follow that layer with `StochasticAdaptiveReLU` instead of a ReLU.
        shared_alpha: Give that activation one alpha instead of one for each neuron.
        beta: Weight of the KL: 1 is the exact ELBO, less is a tempered posterior.
        prior, initial_width, rho_scale: See `layers.BayesianLayer`.
        dropout: Rate of Monte Carlo dropout before each dense layer.
        normalization: `(mean, stddev)` of the pixels. The paper's `(255 - p) / 255` is `(255, -255)`.
        deterministic: Build the twin with plain Keras layers.
    """
    check_shapes(input_shape, num_classes)
    if len(filters) != 6:
        raise ValueError(f"`filters` must hold six widths. Received: filters={filters}")
    shared = posterior_options(num_examples, beta, initial_width=initial_width, rho_scale=rho_scale)
    if deterministic:
        convolution = functools.partial(keras.layers.Conv2D, kernel_initializer="he_normal")
        dense = functools.partial(keras.layers.Dense, kernel_initializer="he_normal")
    else:
        convolution = functools.partial(layers.Convolution2DReparameterization, prior=prior, **shared)
        dense = functools.partial(layers.DenseFlipout, prior=prior, **shared)

    def drop(x: Tensor) -> Tensor:
        return layers.MonteCarloDropout(dropout)(x) if dropout else x

    padding = "valid" if min(input_shape[:2]) >= _SMALLEST_UNPADDED_SIDE else "same"
    pixels = keras.Input(tuple(input_shape), name="pixels")
    x = normalizer(normalization)(pixels)
    for number, width in enumerate(filters, start=1):
        x = convolution(width, 3, padding=padding, activation="relu", name=f"conv_{number}")(x)
        if number % 2 == 0:
            x = keras.layers.MaxPooling2D(name=f"pool_{number // 2}")(x)
    x = keras.layers.Flatten(name="flatten")(_pool_to_grid(x))
    x = dense(dense_units, name="hidden")(drop(x))
    if adaptive_activation and not deterministic:
        x = layers.StochasticAdaptiveReLU(shared=shared_alpha, name="adaptive_relu", **shared)(x)
    else:
        x = keras.layers.ReLU(name="relu")(x)
    logits = dense(num_classes, kernel_initializer=near_zero(), name="logits", dtype="float32")(drop(x))
    return keras.Model(pixels, logits, name="modified_bayesian_cnn" if adaptive_activation else "bayesian_cnn")


def modified_bayesian_cnn(
    input_shape: Sequence[int], num_classes: int, *, num_examples: int, **options: Any
) -> keras.Model:
    """The modified Bayesian CNN, with the stochastic adaptive ReLU. Takes `bayesian_cnn`'s options.

    It has 1,114,372 parameters at 50x50x3 and two classes, and 512 more for alpha.
    """
    return bayesian_cnn(input_shape, num_classes, num_examples=num_examples, **(MODIFIED | options))


def _pool_to_grid(x: Tensor) -> Tensor:
    sides = x.shape[1:3]
    if max(sides) <= _GRID:
        return x
    strides = [max(side // _GRID, 1) for side in sides]
    # Windows overlap on an odd side, so that no row or column is dropped.
    windows = [side - stride * (min(side, _GRID) - 1) for side, stride in zip(sides, strides, strict=True)]
    return keras.layers.AveragePooling2D(windows, strides, name="grid")(x)
