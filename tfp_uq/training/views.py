"""Letting validation cases decide whether a frozen trunk's second view is used."""

from __future__ import annotations

import copy

from tfp_uq.data.cases import Split
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.io.progress import log
from tfp_uq.layers.views import views_of
from tfp_uq.training.devices import Devices
from tfp_uq.training.loop import fit
from tfp_uq.training.members import prepare
from tfp_uq.training.recipes import Recipe

_BOTH = "The features of each image are averaged with those of a copy that is turned upside down"
_PLAIN = "Each image is seen once, as it is"


def best_views(recipe: Recipe, split: Split, frozen: FrozenFeatures) -> FrozenFeatures:
    """The features to train on. A turned view can mislead where it matters on which side something lies."""
    if len(views_of(frozen.trunk)) == 1:
        return frozen
    chosen, why = copy.copy(frozen), _BOTH
    if "views" not in recipe.options and len(split.validation):
        plain = frozen.plain()
        both, one = (_validation_nll(recipe, split, each) for each in (frozen, plain))
        change = f"the validation NLL from {one:.3f} to {both:.3f}"
        why = f"{_BOTH}, since that lowers {change}"
        if one <= both:
            chosen, why = plain, f"{_PLAIN}, since a second, turned view raises {change}"
    chosen.facts = {"Views": f"{why}."}
    log.info(f"Views: {why}.")
    return chosen


def _validation_nll(recipe: Recipe, split: Split, frozen: FrozenFeatures) -> float:
    prepared = prepare(recipe, split.train, split.validation, frozen)
    progress = fit(*prepared, None, Devices(), recipe.seed, gives_up=lambda _: False)[1]
    return progress.history[progress.best_epoch - 1]["val_nll"]
