"""The attention layers and residual block of BUCAN (Sagar, 2025)."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.randomness import Tensor

Shape = tuple[Any, ...]
_SWIRL_KERNELS = (3, 5, 7, 9)


def batch_norm(**options: Any) -> keras.Layer:
    # Keras's momentum of 0.99 needs more steps than a small data set has.
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, **options)


def convolution(filters: int, size: int, strides: int = 1, **options: Any) -> keras.Layer:
    return keras.layers.Conv2D(filters, size, strides, "same", kernel_initializer="he_normal", **options)


class _KeepsShape(keras.layers.Layer):
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def _built(self, layer: keras.Layer, shape: Shape) -> keras.Layer:
        layer.dtype_policy = self.dtype_policy
        layer.build(shape)
        return layer


@keras.saving.register_keras_serializable("tfp_uq")
class SwirlAttention(_KeepsShape):
    """`x + BN(Conv1x1(concat(depthwise convolutions of x at 3, 5, 7 and 9)))`."""

    def build(self, input_shape: Shape) -> None:
        *grid, channels = input_shape
        self.scales = [
            self._built(keras.layers.DepthwiseConv2D(size, padding="same"), input_shape) for size in _SWIRL_KERNELS
        ]
        self.mix = self._built(convolution(channels, 1), (*grid, channels * len(_SWIRL_KERNELS)))
        self.norm = self._built(batch_norm(), input_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        scales = ops.concatenate([scale(inputs) for scale in self.scales], axis=-1)
        return inputs + self.norm(self.mix(scales), training=training)


class _Gated(_KeepsShape):
    def _build_channel_gate(self, channels: int) -> None:
        narrow = max(channels // 4, 1)
        self.squeeze = self._built(keras.layers.Dense(narrow, "relu"), (None, channels))
        self.excite = self._built(keras.layers.Dense(channels, "sigmoid"), (None, narrow))

    def _build_spatial_gate(self) -> None:
        self.locate = self._built(
            keras.layers.Conv2D(1, 7, padding="same", activation="sigmoid"), (None, None, None, 2)
        )

    def _channel_gate(self, x: Tensor) -> Tensor:
        return self.excite(self.squeeze(ops.mean(x, axis=(1, 2))))[:, None, None, :]

    def _spatial_gate(self, x: Tensor) -> Tensor:
        return self.locate(ops.stack([ops.mean(x, axis=-1), ops.max(x, axis=-1)], axis=-1))


@keras.saving.register_keras_serializable("tfp_uq")
class FeedbackAttention(_Gated):
    """A channel gate `c` and a spatial gate `s` that inform each other.

    `x_ch = x * c(x)` and `x_sp = x * s(x_ch)`; the result is `x + Conv1x1(x * c(x_sp) * s(x_ch))`.
    """

    def build(self, input_shape: Shape) -> None:
        self._build_channel_gate(input_shape[-1])
        self._build_spatial_gate()
        self.mix = self._built(convolution(input_shape[-1], 1), input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        located = inputs * self._spatial_gate(inputs * self._channel_gate(inputs))
        return inputs + self.mix(located * self._channel_gate(located))


@keras.saving.register_keras_serializable("tfp_uq")
class ChannelAttention(_Gated):
    """`x * c(x)`: the ablation of `FeedbackAttention`."""

    def build(self, input_shape: Shape) -> None:
        self._build_channel_gate(input_shape[-1])

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self._channel_gate(inputs)


@keras.saving.register_keras_serializable("tfp_uq")
class SpatialAttention(_Gated):
    """`x * s(x)`: the ablation of `SwirlAttention`."""

    def build(self, input_shape: Shape) -> None:
        self._build_spatial_gate()

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self._spatial_gate(inputs)


@keras.saving.register_keras_serializable("tfp_uq")
class AttentionResidualBlock(_KeepsShape):
    """BUCAN's block: two convolutions, Swirl, Feedback, the skip connection and a ReLU.

    Args:
        swirl: `"swirl"`, or the paper's ablations `"convolution"` and `"spatial"`.
        feedback: `"feedback"`, or the paper's ablations `"convolution"` and `"channel"`.
    """

    def __init__(
        self, filters: int, strides: int = 1, *, swirl: str = "swirl", feedback: str = "feedback", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        for name, value, plain in (("swirl", swirl, "spatial"), ("feedback", feedback, "channel")):
            if value not in (name, "convolution", plain):
                raise ValueError(f"`{name}` must be '{name}', 'convolution' or '{plain}'. Received: {name}={value!r}")
        self.filters, self.strides, self.swirl, self.feedback = filters, strides, swirl, feedback

    def build(self, input_shape: Shape) -> None:
        shape = self.compute_output_shape(input_shape)
        kinds = {
            "swirl": SwirlAttention,
            "feedback": FeedbackAttention,
            "spatial": SpatialAttention,
            "channel": ChannelAttention,
            "convolution": lambda: convolution(self.filters, 3),
        }
        self.first = self._built(convolution(self.filters, 3, self.strides), input_shape)
        self.second = self._built(convolution(self.filters, 3), shape)
        self.norms = [self._built(batch_norm(), shape) for _ in range(2)]
        self.attention = [self._built(kinds[kind](), shape) for kind in (self.swirl, self.feedback)]
        self.projection = []
        if self.strides > 1 or input_shape[-1] != self.filters:
            self.projection = [
                self._built(convolution(self.filters, 1), input_shape),
                self._built(batch_norm(), shape),
            ]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.relu(self.norms[0](self.first(inputs), training=training))
        x = self.norms[1](self.second(x), training=training)
        for layer in self.attention:
            x = layer(x, training=training)
        # Sliced, since the gradient of a narrow, strided 1x1 convolution crashes TensorFlow's oneDNN kernel.
        skip = inputs[:, :: self.strides, :: self.strides]
        for layer in self.projection:
            skip = layer(skip, training=training)
        return ops.relu(x + skip)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and -(-side // self.strides) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "strides", "swirl", "feedback")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
