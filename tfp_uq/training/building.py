"""From a recipe to an untrained model."""

from __future__ import annotations

import contextlib
import inspect
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from tfp_uq import models
from tfp_uq.errors import InputError, listing
from tfp_uq.inference.sampler import two_or_more_classes
from tfp_uq.models.cnn import MODIFIED
from tfp_uq.models.conversion import as_plain
from tfp_uq.models.transfer import feature_head
from tfp_uq.training.recipes import Recipe

_BUILDERS: dict[str, Callable[..., keras.Model]] = {
    "bayesian-cnn": models.bayesian_cnn,
    "modified-bayesian-cnn": models.modified_bayesian_cnn,
    "bucan": models.bucan,
    "compact-cnn": models.compact_cnn,
}
_DROPOUT = 0.2
_WIDTH_TRAVEL = 11.0  # rho_scale times rate times steps, in the modified network's run on 12,000 images


def build(recipe: Recipe, input_shape: Sequence[int], num_classes: int, examples: int) -> keras.Model:
    """For a frozen backbone this is only the head, and `input_shape` that of the features."""
    options = dict(recipe.options)
    with _as_input_error(recipe):
        if recipe.is_saved_model:
            return _converted(recipe, input_shape, num_classes, examples)
        if recipe.posterior != "variational":
            options = {"deterministic": True, "dropout": _DROPOUT * (recipe.posterior == "dropout"), **options}
        if recipe.model == "modified-bayesian-cnn":
            options.setdefault("rho_scale", _rho_scale(recipe, examples))
        if recipe.is_frozen:
            options.pop("normalization", None)
            return feature_head(input_shape, num_classes, num_examples=examples, **options)
        if recipe.is_backbone:
            options |= {"backbone": recipe.model, "weights": recipe.weights, "fine_tune": True}
        return _BUILDERS.get(recipe.model, models.pretrained)(
            input_shape, num_classes, num_examples=examples, **options
        )


def _rho_scale(recipe: Recipe, examples: int) -> float:
    """At a low rate a short run ends before its widths have grown, so they learn faster to travel as far."""
    rate, batch_size, epochs = recipe.schedule(examples)
    usual = defaults(recipe)["rho_scale"]
    return min(max(usual, _WIDTH_TRAVEL / (rate * epochs * math.ceil(examples / batch_size))), 5 * usual)


def defaults(recipe: Recipe) -> dict[str, Any]:
    """The options that the recipe's model takes, with their defaults."""
    function = models.to_bayesian if recipe.is_saved_model else _BUILDERS.get(recipe.model, feature_head)
    parameters = inspect.signature(
        models.bayesian_cnn if function is models.modified_bayesian_cnn else function
    ).parameters
    found = {name: given.default for name, given in parameters.items() if given.default is not inspect.Parameter.empty}
    return found | (MODIFIED if function is models.modified_bayesian_cnn else {})


def check_options(recipe: Recipe) -> None:
    known = {
        *defaults(recipe),
        *(["prior", "initial_width", "rho_scale"] if recipe.is_saved_model else ["normalization"]),
    }
    if strangers := set(recipe.options) - known:
        raise InputError(f"'{recipe.model}' has no option {listing(strangers)}. It has {listing(sorted(known), 20)}.")


@contextlib.contextmanager
def _as_input_error(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"'{recipe.model}' cannot be built: {str(error).strip().splitlines()[0][:300]}") from error


def _converted(recipe: Recipe, input_shape: Sequence[int], num_classes: int, examples: int) -> keras.Model:
    if not zipfile.is_zipfile(recipe.model):
        raise InputError(f"{recipe.model}: not a saved Keras model.")
    trained = keras.saving.load_model(recipe.model, compile=False)
    if recipe.posterior in ("none", "dropout"):
        model = as_plain(trained) if recipe.posterior == "none" else models.to_mc_dropout(trained)
    else:
        layers = "last" if recipe.posterior == "last-layer" else "all"
        model = models.to_bayesian(trained, num_examples=examples, **{"layers": layers, **recipe.options})
    takes, gives = tuple(model.input_shape[1:]), model.output_shape[-1]
    if len(takes) != 3 or any(side not in (None, wanted) for side, wanted in zip(takes[:2], input_shape, strict=False)):
        raise InputError(f"{recipe.model} takes images shaped {takes}, not {tuple(input_shape)}. Set --size.")
    if max(gives, 2) != num_classes:
        raise InputError(f"{recipe.model} has {gives} outputs, but the data has {num_classes} classes.")
    pixels = keras.Input(tuple(input_shape), name="pixels")
    logits = model(keras.ops.mean(pixels, axis=-1, keepdims=True) if takes[-1] == 1 else pixels)
    return keras.Model(pixels, two_or_more_classes(logits), name="converted")
