"""Flips at test, as a layer, so that they are saved, served and explained with the model."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfp_uq.layers.randomness import Tensor

_MIRRORS = ((), (1,), (2,), (1, 2))


@keras.saving.register_keras_serializable("tfp_uq")
class FlipAverage(keras.layers.Layer):
    """The mean of a network's feature maps over the image's four mirrorings, each turned back.

    Training sees one, since augmentation supplies the others.
    """

    def __init__(self, network: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training:
            return self.network(inputs, training=True)
        views = ops.concatenate([_mirrored(inputs, axes) for axes in _MIRRORS], axis=0)
        maps = ops.split(self.network(views, training=False), len(_MIRRORS), axis=0)
        return sum(map(_mirrored, maps, _MIRRORS)) / len(_MIRRORS)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.network.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> FlipAverage:
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})


def _mirrored(maps: Tensor, axes: tuple[int, ...]) -> Tensor:
    return ops.flip(maps, list(axes)) if axes else maps
