"""What a source of pretrained networks gives, or fails with."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import keras

from tfp_uq.errors import InputError
from tfp_uq.layers.randomness import Tensor


class BackboneUnavailable(InputError):
    pass


class AnySize(NamedTuple):
    """A backbone's layers, as a function of square images whose side is any multiple of `patch`."""

    stages: Callable[[Tensor], list[Tensor]]
    patch: int


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network from normalised images to a list of feature maps, and the step that normalises for it.

    Attributes:
        leading_tokens: How many of a transformer's tokens come before its patches. The first is its class token.
    """

    network: keras.Model
    normalize: Callable[[Tensor], Tensor]
    leading_tokens: int = 0
    any_size: AnySize | None = None
