"""What every Bayesian layer has in common: posteriors, a prior, and a KL term in the loss."""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import ops

from tfp_uq.layers.keras_private import outermost_caller, receives_training_flag, send_training_flag
from tfp_uq.layers.posterior import GaussianPosterior
from tfp_uq.layers.priors import Prior, as_prior
from tfp_uq.layers.randomness import Tensor, find_layers


class BayesianLayer(keras.layers.Layer):
    """Base of the variational layers, which all take these arguments.

    Args:
        kl_weight: Multiplies the layer's summed KL in the loss: `beta / number of training examples`.
            Training needs it; `set_kl_weight` sets it on a whole model.
        prior: `"gaussian"`, `"mixture"` or `"laplace"` (each scaled by fan-in), a prior object, or a TFP
            Normal, Laplace or mixture of two Normals.
        initial_width: The posterior's first standard deviation, as a share of the prior's or of He's,
            whichever is smaller.
        rho_scale: How many times faster than the means the widths learn.
        anchored: Centre the prior on stored weights, as `models.to_bayesian` does.
    """

    def __init__(
        self,
        *,
        kl_weight: float | None = None,
        prior: Any = "gaussian",
        initial_width: float = 0.03,
        rho_scale: float = 20.0,
        anchored: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (initial_width > 0 and rho_scale > 0):
            raise ValueError(
                "`initial_width` and `rho_scale` must be positive. "
                f"Received: initial_width={initial_width}, rho_scale={rho_scale}"
            )
        self.kl_weight = None if kl_weight is None else _checked_kl_weight(kl_weight)
        self.prior = as_prior(prior)
        self.initial_width = initial_width
        self.rho_scale = rho_scale
        self.anchored = anchored

    def posterior(self, weight: str | None = None) -> Any:
        """The posterior of `"kernel"`, `"bias"` or `"alpha"` (default: the first) as a TFP distribution."""
        found = {posterior.name: posterior for posterior in posteriors_of(self)}
        name = weight or next(iter(found), None)
        if name not in found:
            raise ValueError(f"Layer '{self.name}' has posteriors {list(found)}. Received: weight={weight!r}")
        return found[name].distribution()

    def _add_posterior(
        self, name: str, shape: tuple[int, ...], initializer: Any, natural_stddev: float, own_prior: Prior | None = None
    ) -> GaussianPosterior:
        prior = (own_prior or self.prior).with_default_scale(natural_stddev)
        return GaussianPosterior(
            shape,
            initializer,
            prior=prior,
            initial_stddev=self.initial_width * min(prior.stddev, natural_stddev),
            rho_scale=self.rho_scale,
            anchored=self.anchored,
            name=name,
            trainable=self.trainable,
        )

    def _perturb(self) -> dict[str, Tensor]:
        """Fresh perturbations by weight name, in the compute dtype. Adds the KL to the loss."""
        drawn = {posterior.name: posterior.perturb() for posterior in posteriors_of(self)}
        # A shared layer is called several times in one pass, and a frozen one has nothing to regularise.
        if self.trainable and not self.losses:
            if self.kl_weight is None:
                raise ValueError(
                    f"Layer '{self.name}' cannot train without a `kl_weight`. Pass "
                    "`kl_weight=beta / number_of_training_examples` (beta=0.01 is a good start, beta=1 the "
                    "exact ELBO), or call `tfp_uq.set_kl_weight(model, value)`."
                )
            self.add_loss(self.kl_weight * sum(kl for _, kl in drawn.values()))
        return {name: ops.cast(noise, self.compute_dtype) for name, (noise, _) in drawn.items()}

    def _mean(self, posterior: GaussianPosterior) -> Tensor:
        _receive_training_flag(outermost_caller(self))
        return ops.cast(posterior.mean(), self.compute_dtype)

    # A subclassed model rebuilds its layers from its own code, which would lose `set_kl_weight`.
    def save_own_variables(self, store: Any) -> None:
        if self.kl_weight is not None:
            store["kl_weight"] = self.kl_weight

    def load_own_variables(self, store: Any) -> None:
        if self.kl_weight is None and "kl_weight" in store.keys():  # noqa: SIM118 - not a dict
            self.kl_weight = float(store["kl_weight"][()])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kl_weight": self.kl_weight,
            "prior": self.prior.get_config(),
            "initial_width": self.initial_width,
            "rho_scale": self.rho_scale,
            "anchored": self.anchored,
        }


def posteriors_of(layer: BayesianLayer) -> list[GaussianPosterior]:
    """The kernel's or alpha's first."""
    return sorted(find_layers(layer, GaussianPosterior), key=lambda posterior: posterior.name == "bias")


def set_kl_weight(model: keras.Model, value: float) -> None:
    """Set `kl_weight` on every Bayesian layer of `model`: `beta / number of training examples`."""
    layers = find_layers(model, BayesianLayer)
    if not layers:
        raise ValueError(f"'{model.name}' has no Bayesian layer to set a KL weight on.")
    for layer in layers:
        layer.kl_weight = _checked_kl_weight(value)
    model.train_function = None  # a traced step holds the old value


def weighted_kl(model: keras.Model) -> float:
    """The KL term of the loss at the current weights. Leaves the training noise untouched."""
    return sum(
        (layer.kl_weight or 0.0) * float(ops.convert_to_numpy(posterior.perturb(seed=0)[1]))
        for layer in find_layers(model, BayesianLayer)
        if layer.trainable
        for posterior in posteriors_of(layer)
    )


def _receive_training_flag(outermost: keras.Layer) -> None:
    """`fit` withholds `training=True` from a model whose `call` lacks that argument: no noise, and no KL."""
    if not isinstance(outermost, keras.Model) or receives_training_flag(outermost):
        return
    if keras.backend.backend() == "tensorflow":  # where any layer accepts it and passes it down
        send_training_flag(outermost)
    else:
        raise ValueError(
            f"Give the `call` of '{outermost.name}' a `training` argument and pass it to its Bayesian layers, "
            "or `fit` would train them with no noise and no KL."
        )


def _checked_kl_weight(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"`kl_weight` must be zero or positive. Received: kl_weight={value}")
    return float(value)
