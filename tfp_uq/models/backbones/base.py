"""What a source of pretrained networks gives, or fails with."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import keras

from tfp_uq.errors import InputError
from tfp_uq.layers.randomness import Tensor


class BackboneUnavailable(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network from normalised images to a list of feature maps, and the step that normalises for it.

    Attributes:
        leading_tokens: How many of a transformer's tokens come before its patches. The first is its class token.
        at: Gives the network, with the same weights, for images of another side and under another name.
    """

    network: keras.Model
    normalize: Callable[[Tensor], Tensor]
    leading_tokens: int = 0
    at: Callable[[float, str], keras.Model] | None = None
