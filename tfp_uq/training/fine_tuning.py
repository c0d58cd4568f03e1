"""Training a pretrained trunk without undoing what it knows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfp_uq.layers.keras_private import place_in_optimizer
from tfp_uq.layers.randomness import Tensor, find_layers

_WARM_UP, _AVERAGED = 0.1, 0.125  # shares of all steps
_FIRST_LAYER, _HEAD = 0.03, 3.0  # their rates, beside that of the trunk's last layer
SUMMARY = (
    "The head was first trained on the frozen trunk. The rate then rose over the first tenth of the steps, and was "
    f"{_FIRST_LAYER:.0%} as high in the trunk's first layer as in its last. Weights are a moving average over steps. "
    "Images were also cropped, stretched and varied in brightness, contrast and saturation, and turned if flipped."
)


class TuningAdam(keras.optimizers.Adam):
    """With a warm-up, a moving average, and rates that fall toward the input, whose layers suit any image."""

    def __init__(self, model: keras.Model, rate: float, steps: int) -> None:
        warm_up = max(round(_WARM_UP * steps), 1)
        super().__init__(
            keras.optimizers.schedules.CosineDecay(
                0.0, max(steps - warm_up, 1), warmup_target=rate, warmup_steps=warm_up
            ),
            global_clipnorm=1.0,
            use_ema=True,
            ema_momentum=max(1 - 1 / (_AVERAGED * steps), 0.0),
        )
        backbone = next(layer for layer in find_layers(model, keras.Model) if layer.name == "backbone")
        trunk = backbone.trainable_variables  # from its input onward
        shares = dict(zip(map(id, trunk), np.geomspace(_FIRST_LAYER, 1, len(trunk)).tolist(), strict=True))
        self.shares = [shares.get(id(variable), _HEAD) for variable in model.trainable_variables]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, learning_rate * self.shares[place_in_optimizer(self, variable)])


@contextlib.contextmanager
def averaged(model: keras.Model, optimizer: Any) -> Iterator[None]:
    """Within it, the model has the optimizer's moving average of its weights."""
    latest = model.get_weights()
    if optimizer.iterations.numpy():  # mixed precision can skip the first steps, and till then the average is zero
        optimizer.finalize_variable_values(model.trainable_variables)
    yield
    model.set_weights(latest)


def with_head(model: keras.Model, trained: keras.Model) -> keras.Model:
    """A random head's first gradients would distort the trunk's features (Kumar et al., 2022)."""
    head = model.get_layer("head")
    standardize = head.get_layer("standardize")
    standardize.trainable, standardize.epsilon = False, trained.get_layer("standardize").epsilon
    head.set_weights(trained.get_weights())
    return model
