"""From a recipe to an untrained model."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from tfp_uq import models
from tfp_uq.errors import InputError
from tfp_uq.models import keras3
from tfp_uq.models.adapting import from_pixels, input_size
from tfp_uq.models.conversion import as_plain
from tfp_uq.models.transfer import feature_head
from tfp_uq.structure.ending import fit_for
from tfp_uq.tasks import Link
from tfp_uq.training.recipes import Recipe


def build(
    recipe: Recipe,
    input_shape: Sequence[int],
    num_classes: int,
    examples: int,
    link: Link | None = None,
    labels: Any = None,
) -> keras.Model:
    """For a frozen backbone this is only the head, and `input_shape` that of the features."""
    with _as_input_error(recipe):
        if recipe.is_saved_model:
            return _converted(recipe, input_shape, num_classes, examples, link, labels)
        function, options = _function(recipe)
        options = {**options, **_width_speed(recipe, examples), **(recipe.route.options or {}), **recipe.options}
        if recipe.is_frozen:
            options = {name: value for name, value in options.items() if name not in ("normalization", "views")}
        elif recipe.is_backbone:
            function = models.pretrained
            options |= {"backbone": recipe.model, "weights": recipe.weights, "fine_tune": True}
        return function(input_shape, num_classes, num_examples=examples, **options)


def defaults(recipe: Recipe) -> dict[str, Any]:
    """The options that the recipe's model takes, with their defaults."""
    function, replaced = _function(recipe)
    parameters = inspect.signature(function).parameters
    return {name: given.default for name, given in parameters.items() if given.default is not given.empty} | {
        **replaced
    }


def _function(recipe: Recipe) -> tuple[Callable[..., keras.Model], Mapping[str, Any]]:
    if recipe.architecture is not None:
        return recipe.architecture.resolved()
    return models.to_bayesian if recipe.is_saved_model else feature_head, {}


def _width_speed(recipe: Recipe, examples: int) -> dict[str, float]:
    """At a low rate a short run ends before its widths have grown, so they learn faster to travel as far."""
    if recipe.architecture is None or not recipe.architecture.width_travel:
        return {}
    rate, batch_size, epochs = recipe.schedule(examples)
    usual = defaults(recipe)["rho_scale"]
    needed = recipe.architecture.width_travel / (rate * epochs * math.ceil(examples / batch_size))
    return {"rho_scale": min(max(usual, needed), 5 * usual)}


@contextlib.contextmanager
def _as_input_error(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"'{recipe.model}' cannot be built: {str(error).strip().splitlines()[0][:300]}") from error


def _converted(
    recipe: Recipe, input_shape: Sequence[int], num_classes: int, examples: int, link: Link | None, labels: Any
) -> keras.Model:
    trained = keras3.load(recipe.model)
    if (size := input_size(trained)) not in (None, tuple(input_shape[:-1])):
        raise InputError(f"{recipe.model} takes images shaped {size}, not {tuple(input_shape[:-1])}. Set --size.")
    assert recipe.route.convert is not None
    model = from_pixels(
        recipe.route.convert(as_plain(fit_for(trained, link, labels)), examples, recipe.options), input_shape
    )
    if model.output_shape[-1] != num_classes:
        raise InputError(
            f"{recipe.model} tells {model.output_shape[-1]} classes apart, but the data has {num_classes}."
        )
    return model
