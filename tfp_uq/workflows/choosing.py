"""Letting validation choose between recipes, where the user has not."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from tfp_uq import evaluation
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.progress import log
from tfp_uq.io.storage import write_json
from tfp_uq.training.devices import Devices
from tfp_uq.training.loop import fit
from tfp_uq.training.members import prepare
from tfp_uq.training.recipes import Recipe

if TYPE_CHECKING:
    from tfp_uq.workflows.train import Plan

_AS_THEY_ARE, _TURNED = "upright images", "turned and mirrored images"


def with_best_model(plan: Plan, work: Path | None) -> Plan:
    """Each rival is trained once on the training part, and `work` keeps its score."""
    recipe, train = plan.recipe, plan.split.train
    if not len(plan.split.validation):
        return plan
    if plan.why and train.preprocessing.rivals:
        recipes = {name: _under(name, recipe) for name in (recipe.model, *train.preprocessing.rivals)}
        best, why = _best(recipes, plan, work)
        log.info(f"Model: {best}, because {why}.")
        return dataclasses.replace(plan, recipe=recipes[best], why=why)
    if plan.why and recipe.fine_tune and train.augment == "none" and "views" not in recipe.options:
        # Turning is wrong where it matters on which side something lies.
        recipes = {
            name: dataclasses.replace(recipe, options=recipe.options | {"views": name == _TURNED})
            for name in (_AS_THEY_ARE, _TURNED)
        }
        best, why = _best(recipes, plan, work)
        log.info(f"Views: Training is on {best}, because {why}.")
        return dataclasses.replace(plan, recipe=recipes[best], why=f"{plan.why}. It trained on {best}, because {why}")
    return plan


def _best(recipes: dict[str, Recipe], plan: Plan, work: Path | None) -> tuple[str, str]:
    train, validation, stored = plan.split.train, plan.split.validation, work and work / "choice.json"
    # Processes that each train a fold must agree, and on a GPU no two runs are quite alike.
    with filelock.FileLock(work / ".choice") if work else contextlib.nullcontext():
        scores = json.loads(stored.read_bytes()) if stored and stored.exists() else {}
        for name in [name for name in recipes if name not in scores]:
            log.info(f"Trying '{name}'.")
            recipe = recipes[name]
            model, _ = fit(*prepare(recipe, train, validation, None), None, Devices(), recipe.seed, lambda _: False)
            scores[name] = evaluation.metrics(Predictor(model, recipe.draws, recipe.seed).predict(validation))["nll"]
            if stored:
                write_json(stored, scores)
    listed = ", ".join(f"{name} {scores[name]:.3f}" for name in recipes)
    return min(recipes, key=scores.__getitem__), f"that gave the lowest validation NLL ({listed})"


def _under(name: str, recipe: Recipe) -> Recipe:
    known = Recipe(name).option_names or recipe.options
    options = {option: value for option, value in recipe.options.items() if option in known}
    return dataclasses.replace(recipe, model=name, options=options)
