"""Priors over weights. Each gives the KL divergence to it from a Gaussian posterior."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from keras import ops

Tensor = Any
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclasses.dataclass(frozen=True)
class Prior:
    """A scalar distribution shared by all of a layer's weights. `gain` multiplies the layer's default scale."""

    scale: float | None = None
    loc: float = dataclasses.field(default=0.0, kw_only=True)
    gain: float = dataclasses.field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        for name, value in (("scale", self.scale), ("gain", self.gain)):
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"A prior's `{name}` must be positive. Received: {name}={value}")

    def with_default_scale(self, stddev: float) -> Prior:
        """This prior, scaled to the given standard deviation if it was given no scale."""
        if self.scale is not None:
            return self
        return dataclasses.replace(self, scale=self.gain * stddev / dataclasses.replace(self, scale=1.0).stddev)

    @property
    def stddev(self) -> float:
        return self._scale

    @property
    def _scale(self) -> float:
        if self.scale is None:
            raise ValueError("This prior takes its scale from a layer, and has none until that is built.")
        return self.scale

    def cross_entropy(self, offset: Tensor, stddev: Tensor, perturbation: Tensor) -> Tensor:
        """`-E[log p(w)]` summed over weights, for `w - loc = offset + perturbation`."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        family = next(name for name, kind in _FAMILIES.items() if kind is type(self))
        return {"family": family, **dataclasses.asdict(self)}


class GaussianPrior(Prior):
    """`Normal(loc, scale)`. With no `scale`, the layer uses He's: `sqrt(2 / fan_in)`."""

    def cross_entropy(self, offset: Tensor, stddev: Tensor, perturbation: Tensor) -> Tensor:
        second_moment = ops.sum(ops.square(offset)) + ops.sum(ops.square(stddev))
        normaliser = math.prod(offset.shape) * (math.log(self._scale) + _LOG_ROOT_TWO_PI)
        return second_moment / (2 * self._scale**2) + normaliser


class LaplacePrior(Prior):
    """`Laplace(loc, scale)`. With no `scale`, its standard deviation is He's."""

    @property
    def stddev(self) -> float:
        return math.sqrt(2) * self._scale

    def cross_entropy(self, offset: Tensor, stddev: Tensor, perturbation: Tensor) -> Tensor:
        stddev = ops.maximum(stddev, 1e-8)  # keeps offset / stddev and its gradient finite
        z = offset / (stddev * math.sqrt(2))
        mean_distance = stddev * math.sqrt(2 / math.pi) * ops.exp(-ops.square(z)) + offset * ops.erf(z)
        return ops.sum(mean_distance) / self._scale + math.prod(offset.shape) * math.log(2 * self._scale)


@dataclasses.dataclass(frozen=True)
class ScaleMixturePrior(Prior):
    """`weight * Normal(loc, scale) + (1 - weight) * Normal(loc, ratio * scale)` (Blundell et al., 2015).

    With no `scale`, its standard deviation is He's. The KL is estimated from the training draw.
    """

    ratio: float = 0.25
    weight: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.ratio > 0 and 0 < self.weight < 1):
            raise ValueError(
                "A scale mixture needs `ratio` > 0 and `weight` between 0 and 1. "
                f"Received: ratio={self.ratio}, weight={self.weight}"
            )

    @property
    def stddev(self) -> float:
        return self._scale * math.sqrt(self.weight + (1 - self.weight) * self.ratio**2)

    def cross_entropy(self, offset: Tensor, stddev: Tensor, perturbation: Tensor) -> Tensor:
        squared = ops.square(offset + perturbation)
        first, second = (
            math.log(weight / scale) - _LOG_ROOT_TWO_PI - squared / (2 * scale**2)
            for weight, scale in [(self.weight, self._scale), (1 - self.weight, self.ratio * self._scale)]
        )
        larger = ops.maximum(first, second)
        return -ops.sum(larger + ops.log(ops.exp(first - larger) + ops.exp(second - larger)))


_FAMILIES: dict[str, type[Prior]] = {"gaussian": GaussianPrior, "laplace": LaplacePrior, "mixture": ScaleMixturePrior}


def as_prior(given: Any) -> Prior:
    """A prior from itself, a family's name, a saved config or a TFP distribution."""
    if isinstance(given, Prior):
        return given
    if isinstance(given, str) and given in _FAMILIES:
        return _FAMILIES[given]()
    if isinstance(given, dict):
        fields = dict(given)
        return _FAMILIES[fields.pop("family")](**fields)
    if hasattr(given, "log_prob"):
        return _from_tfp(given)
    raise ValueError(
        f"`prior` must be one of {sorted(_FAMILIES)}, a prior from tfp_uq.layers, or a TFP Normal, "
        f"Laplace or mixture of two Normals. Received: prior={given!r}"
    )


def _from_tfp(distribution: Any) -> Prior:
    from tensorflow_probability import distributions as tfd

    if isinstance(distribution, tfd.Independent | tfd.Sample):
        return _from_tfp(distribution.distribution)
    if isinstance(distribution, tfd.Normal | tfd.Laplace):
        family = GaussianPrior if isinstance(distribution, tfd.Normal) else LaplacePrior
        return family(_single_value(distribution.scale), loc=_single_value(distribution.loc))
    if isinstance(distribution, tfd.MixtureSameFamily):
        parts, choice = distribution.components_distribution, distribution.mixture_distribution
        if isinstance(parts, tfd.Normal) and tuple(parts.batch_shape) == (2,):
            return _two_normals([parts[0], parts[1]], choice)
    if isinstance(distribution, tfd.Mixture):
        parts = distribution.components
        if len(parts) == 2 and all(isinstance(part, tfd.Normal) for part in parts):
            return _two_normals(parts, distribution.cat)
    raise ValueError(f"A TFP prior must be a Normal, a Laplace or a mixture of two Normals. Received: {distribution}")


def _two_normals(parts: list[Any], choice: Any) -> Prior:
    first, second = (_single_value(part.scale) for part in parts)
    loc = _single_value([_single_value(part.loc) for part in parts])
    return ScaleMixturePrior(first, second / first, _single_value(choice.probs_parameter()[..., 0]), loc=loc)


def _single_value(parameter: Any) -> float:
    values = np.unique(np.asarray(parameter))
    if len(values) != 1:
        raise ValueError(
            "A TFP prior must have one location, and one scale for each component, for all of a layer's "
            f"weights. Received: {values}"
        )
    return float(values[0])
