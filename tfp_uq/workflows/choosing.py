"""Letting validation choose between an input's default model and its rivals."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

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


def with_best_model(plan: Plan, work: Path | None) -> Plan:
    """Unless the user named the model. Each is trained once on the training part, and `work` keeps its score."""
    train, validation = plan.split.train, plan.split.validation
    if not (plan.why and train.preprocessing.rivals and len(validation)):
        return plan
    recipes = {name: _under(name, plan.recipe) for name in (plan.recipe.model, *train.preprocessing.rivals)}
    stored = work and work / "choice.json"
    scores = json.loads(stored.read_bytes()) if stored and stored.exists() else {}
    for name in [name for name in recipes if name not in scores]:
        log.info(f"Trying the model '{name}'.")
        recipe = recipes[name]
        model, _ = fit(*prepare(recipe, train, validation, None), None, Devices(), recipe.seed, lambda history: False)
        predictions = Predictor(model, recipe.draws, recipe.seed).predict(validation)
        scores[name] = evaluation.metrics(predictions)["nll"]
        if stored:
            write_json(stored, scores)
    best = min(recipes, key=scores.__getitem__)
    why = f"its validation NLL was the lowest ({', '.join(f'{name} {scores[name]:.3f}' for name in recipes)})"
    log.info(f"Model: {best}, because {why}.")
    return dataclasses.replace(plan, recipe=recipes[best], why=why)


def _under(name: str, recipe: Recipe) -> Recipe:
    known = Recipe(name).option_names or recipe.options
    options = {option: value for option, value in recipe.options.items() if option in known}
    return dataclasses.replace(recipe, model=name, options=options)
