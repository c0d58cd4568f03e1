"""The routes to a posterior, by name. A new one is an entry in `POSTERIORS`.

Keras is imported inside the functions, so that a bad setting is refused before it loads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tfp_uq.errors import InputError, did_you_mean

Model = Any  # a keras.Model
Options = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Posterior:
    """How a posterior is had. Each step that is None does not apply.

    Attributes:
        describe: The report's sentence, from the model, the number of training images and the model's options.
        options: What it passes to the function of one of our own models.
        convert: From a user's trained model, the number of training images and options, to a model to train on.
        finish: From a trained model and its training cases to the final model.
        changes_weights: Whether a converted model needs more training, which `calibrate` never does.
        is_ensemble: Whether several members are trained.
    """

    describe: Callable[[Model, int, Options], str]
    options: Options | None = None
    convert: Callable[[Model, int, Options], Model] | None = None
    finish: Callable[[Model, Any], Model] | None = None
    changes_weights: bool = False
    is_ensemble: bool = False

    def without_training(self, model: Model, training: Any) -> Model:
        model = model if self.convert is None else self.convert(model, len(training), {})
        return model if self.finish is None else self.finish(model, training)


def _to_bayesian(layers: str) -> Callable[[Model, int, Options], Model]:
    def convert(model: Model, examples: int, options: Options) -> Model:
        from tfp_uq.models import to_bayesian

        return to_bayesian(model, num_examples=examples, **{"layers": layers, **options})

    return convert


def _to_dropout(model: Model, examples: int, options: Options) -> Model:
    from tfp_uq.models import to_mc_dropout

    return to_mc_dropout(model)


def _as_it_is(model: Model, examples: int, options: Options) -> Model:
    return model


def _to_laplace(model: Model, training: Any) -> Model:
    from tfp_uq.models import to_laplace

    return to_laplace(model, training)


def _of_mean_field(model: Model, examples: int, options: Options) -> str:
    from tfp_uq.layers import BayesianLayer
    from tfp_uq.layers.randomness import find_layers

    layers, beta = find_layers(model, BayesianLayer), options["beta"]
    families = " and ".join(sorted({layer.prior.get_config()["family"] for layer in layers}))
    return (
        f"Mean-field Gaussian in {len(layers)} layer{'s' * (len(layers) != 1)}, with {families} priors. The KL is "
        f"weighted by beta / {examples:,} with beta = {beta:g}: "
        f"{'the exact ELBO' if beta == 1 else 'a tempered posterior'}."
    )


def _of_laplace(model: Model, examples: int, options: Options) -> str:
    return f"A Laplace approximation over the last layer, from {examples:,} images."


def _saying(sentence: str) -> Callable[[Model, int, Options], str]:
    return lambda model, examples, options: sentence


_PLAIN = {"deterministic": True, "dropout": 0.0}

POSTERIORS = {
    "variational": Posterior(_of_mean_field, {}, _to_bayesian("all"), changes_weights=True),
    "last-layer": Posterior(_of_mean_field, None, _to_bayesian("last"), changes_weights=True),
    "laplace": Posterior(_of_laplace, _PLAIN, _as_it_is, _to_laplace),
    "dropout": Posterior(_saying("Monte Carlo dropout."), _PLAIN | {"dropout": 0.2}, _to_dropout),
    "ensemble": Posterior(_saying("An ensemble of plain networks."), _PLAIN, is_ensemble=True),
    "none": Posterior(_saying("None: a plain network."), _PLAIN, _as_it_is),
}


def posterior_named(name: str, among: Mapping[str, Posterior] = POSTERIORS) -> Posterior:
    if name not in among:
        raise InputError(f"--posterior must be one of {', '.join(among)}, not '{name}'.{did_you_mean(name, among)}")
    return among[name]


def needing_no_training() -> dict[str, Posterior]:
    return {name: each for name, each in POSTERIORS.items() if each.convert and not each.changes_weights}


def for_trained_model(name: str | None) -> Posterior | None:
    return None if name is None else posterior_named(name, needing_no_training())
