"""A kernel, a bias and an activation, with either of the two gradient estimators."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfp_uq.layers.base import BayesianLayer
from tfp_uq.layers.priors import as_prior
from tfp_uq.layers.randomness import Tensor, training_seed

_SIGNS_OF_OCTETS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) - 1


class AffineLayer(BayesianLayer):
    """Base of the dense and convolution layers, which supply the kernel's shape and its product."""

    flipout: ClassVar[bool] = False

    def __init__(
        self,
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "he_normal",
        bias_initializer: Any = "zeros",
        bias_prior: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_prior = None if bias_prior is None else as_prior(bias_prior)  # by default, the kernel's
        if self.flipout:
            self.seed_generator = keras.random.SeedGenerator()

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        raise NotImplementedError

    def _multiply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = self._kernel_shape(input_shape[-1])
        he_stddev = math.sqrt(2 / math.prod(shape[:-1]))
        self.kernel = self._add_posterior("kernel", shape, self.kernel_initializer, he_stddev)
        if self.use_bias:
            self.bias = self._add_posterior("bias", shape[-1:], self.bias_initializer, he_stddev, self.bias_prior)
        self.input_spec = keras.InputSpec(min_ndim=len(shape), axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        inputs = ops.cast(inputs, self.compute_dtype)
        kernel = self._mean(self.kernel)
        noise = self._perturb() if training else {}
        if not training:
            outputs = self._multiply(inputs, kernel)
        elif self.flipout:
            flipped = self._multiply(inputs * self._random_signs(inputs), noise["kernel"])
            outputs = self._multiply(inputs, kernel) + flipped * self._random_signs(flipped)
        else:
            outputs = self._multiply(inputs, kernel + noise["kernel"])
        if self.use_bias:
            bias = self._mean(self.bias)
            outputs = ops.add(outputs, bias + noise["bias"] if training else bias)
        return self.activation(outputs)

    def _random_signs(self, like: Tensor) -> Tensor:
        """One sign for each example and channel, eight to a random number, since drawing each is slow."""
        channels, seed = like.shape[-1], training_seed(self.seed_generator)
        octets = keras.random.randint((ops.shape(like)[0], math.ceil(channels / 8)), 0, 256, seed=seed)
        signs = ops.take(ops.cast(_SIGNS_OF_OCTETS, self.compute_dtype), octets, axis=0)
        return ops.reshape(signs, (-1, *[1] * (len(like.shape) - 2), 8 * octets.shape[1]))[..., :channels]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "bias_prior": None if self.bias_prior is None else self.bias_prior.get_config(),
        }
