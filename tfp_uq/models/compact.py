"""A small modern CNN whose uncertainty is nearly free."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from tfp_uq.layers.attention import batch_norm, convolution
from tfp_uq.layers.flips import FlipAverage
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.parts import (
    CENTRED,
    Normalization,
    check_shapes,
    check_width,
    classify_through,
    normalizer,
    posterior_options,
)

_STAGES = (32, 64, 128)
_HIDDEN = 128
_LARGEST_GRID = 32  # the first convolution strides down to this


def compact_cnn(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_examples: int,
    width: float = 1.0,
    dropout: float = 0.0,
    beta: float = 0.01,
    prior: Any = "gaussian",
    initial_width: float = 0.03,
    rho_scale: float = 20.0,
    normalization: Normalization = CENTRED,
    deterministic: bool = False,
    test_flips: bool = False,
) -> keras.Model:
    """Six convolutions with batch norm, global pooling, and two Bayesian dense layers.

    Only the dense layers are drawn, so 30 draws cost about one pass.

    Args:
        width: Multiplies the channels.
        test_flips: Outside training, average the features of each image's four mirrorings. For images that
            were flipped in training, such as tissue. It takes four times as long.

    The other arguments are `bayesian_cnn`'s.
    """
    check_shapes(input_shape, num_classes)
    check_width(width)
    posterior = posterior_options(num_examples, beta, prior=prior, initial_width=initial_width, rho_scale=rho_scale)
    pixels = keras.Input(tuple(input_shape), name="pixels")
    x = normalizer(normalization)(pixels)
    if test_flips:
        view = keras.Input(tuple(input_shape))
        x = FlipAverage(keras.Model(view, _convolutions(view, width), name="trunk"), name="flips")(x)
    else:
        x = _convolutions(x, width)
    x = keras.layers.GlobalAveragePooling2D(name="pool")(x)
    logits = classify_through(x, _HIDDEN, num_classes, dropout, None if deterministic else posterior)
    return keras.Model(pixels, logits, name="compact_cnn")


def _convolutions(x: Tensor, width: float) -> Tensor:
    stride = -(-min(x.shape[1:3]) // _LARGEST_GRID)
    for stage, filters in enumerate(_STAGES, start=1):
        x = keras.layers.MaxPooling2D(name=f"pool_{stage - 1}")(x) if stage > 1 else x
        for name in (f"{stage}a", f"{stage}b"):
            channels = max(round(filters * width), 2)
            x = convolution(channels, 2 * stride + 1, stride, use_bias=False, name=f"conv_{name}")(x)
            x = keras.layers.ReLU(name=f"relu_{name}")(batch_norm(name=f"norm_{name}")(x))
            stride = 1
    return x
