"""The mean-field Gaussian posterior that every Bayesian layer shares."""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import ops

from tfp_uq.layers.priors import Prior, ScaleMixturePrior
from tfp_uq.layers.randomness import RandomSource, Tensor, fixed_noise, mirror_sign, training_seed

_SOFTPLUS_IS_EXP_BELOW = -15.0


class GaussianPosterior(RandomSource):
    """Independent Gaussians over one weight tensor: `w = mean + softplus(rho_scale * rho) * noise`.

    Adam's step ignores the size of a gradient, so `rho_scale` is what makes widths learn faster than means.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        initializer: Any,
        *,
        prior: Prior,
        initial_stddev: float,
        rho_scale: float,
        anchored: bool,
        name: str,
        trainable: bool,
    ) -> None:
        super().__init__(name=name, dtype="float32", trainable=trainable)
        self.prior = prior
        self.initial_stddev = initial_stddev
        self.rho_scale = rho_scale
        rho = (initial_stddev + math.log(-math.expm1(-initial_stddev))) / rho_scale
        options: dict[str, Any] = {"shape": shape, "autocast": False}
        self.centre = self.add_weight(name=f"{name}_mean", initializer=initializer, **options)
        self.rho = self.add_weight(name=f"{name}_rho", initializer=keras.initializers.Constant(rho), **options)
        self.anchor = (
            self.add_weight(name=f"{name}_anchor", initializer="zeros", trainable=False, **options)
            if anchored
            else None
        )
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def mean(self) -> Tensor:
        return ops.convert_to_tensor(self.centre)

    def stddev(self) -> Tensor:
        return ops.softplus(self.rho_scale * self.rho)

    def draw(self, index: Tensor, seed: Tensor) -> Tensor:
        noise = fixed_noise("normal", self.centre.shape, seed)
        return self.mean() + mirror_sign(index) * self.stddev() * noise

    def perturb(self, seed: Any = None) -> tuple[Tensor, Tensor]:
        """A fresh zero-mean perturbation of the weights, and the KL divergence to the prior."""
        seed = training_seed(self.seed_generator) if seed is None else seed
        noise = keras.random.normal(self.centre.shape, dtype="float32", seed=seed)
        scaled_rho = self.rho_scale * self.rho
        # Far below zero softplus underflows, and its logarithm is its argument. ReLU's gradient is the cheapest clip.
        shortfall = ops.relu(_SOFTPLUS_IS_EXP_BELOW - scaled_rho)
        stddev = ops.softplus(scaled_rho + shortfall)
        perturbation, log_stddev = stddev * noise, ops.log(stddev) - shortfall

        count = math.prod(self.centre.shape)
        # The mixture's estimate is log q(w) - log p(w) at the draw, whose two noises largely cancel.
        squared_noise = ops.sum(ops.square(noise)) if isinstance(self.prior, ScaleMixturePrior) else count
        entropy = ops.sum(log_stddev) + 0.5 * (squared_noise + count * math.log(2 * math.pi))

        offset = self.mean() if self.anchor is None else self.mean() - self.anchor
        if self.prior.loc:
            offset = offset - self.prior.loc
        return perturbation, self.prior.cross_entropy(offset, stddev, perturbation) - entropy

    def distribution(self) -> Any:
        from tensorflow_probability import distributions as tfd

        mean, stddev = (ops.convert_to_numpy(value) for value in (self.mean(), self.stddev()))
        return tfd.Independent(tfd.Normal(mean, stddev), reinterpreted_batch_ndims=mean.ndim)
