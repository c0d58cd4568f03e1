"""Mistakes that the commands which make a study can name before TensorFlow is imported.

The library checks each again, for callers in Python.
"""

from __future__ import annotations

import dataclasses
import zipfile
from pathlib import Path

from tfp_uq.cli.options import Given
from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.data.names import class_index
from tfp_uq.errors import InputError
from tfp_uq.models import registry as backbone_names
from tfp_uq.policy.goals import Goals
from tfp_uq.report.comparison import check_comparison
from tfp_uq.report.writing import subgroup_columns
from tfp_uq.training.cross_fitting import check_fold, choose_folds
from tfp_uq.training.recipes import Recipe, best_model, check_options
from tfp_uq.workflows.planning import check_plan
from tfp_uq.workflows.saving import check_destination


def goals_of(given: Given, earlier: Goals | None = None) -> Goals:
    named = {field.name: given[field.name] for field in dataclasses.fields(Goals) if field.name in given}
    return Goals(**named) if earlier is None else earlier.updated(**named)


def settings_of(given: Given) -> Given:
    return {name: given[name] for name in Recipe.__dataclass_fields__ if name in given and name != "model"}


def check_model(recipe: Recipe) -> None:
    name, weights = recipe.model, recipe.weights and Path(recipe.weights)
    if recipe.is_saved_model:
        check_model_file(name)
    elif weights and not weights.exists():
        raise InputError(f"{weights}: no such file or folder of weights.")
    elif recipe.is_backbone and not (weights or backbone_names.is_known(name) or backbone_names.may_be_of_hub(name)):
        raise InputError(backbone_names.no_such_model(name))
    check_options(recipe)


def check_model_file(name: str) -> None:
    if not Path(name).is_file():
        raise InputError(f"{name}: no such file.")
    if name.endswith(".keras") and not zipfile.is_zipfile(name):
        raise InputError(f"{name} cannot be loaded: it is damaged, or is not a Keras 3 file.")


def checked_split(cases: Cases, given: Given) -> Split:
    """The split that `train` and `tune` would make."""
    split, goals = cases.split(given.get("seed", 0)), goals_of(given)
    check_destination(Path(given["out"]), given.get("overwrite", False), *split)
    check_plan(split, goals, given.get("subgroups", ()))
    model = given.get("model") or best_model(split.train.preprocessing.size, len(split.train))[0]
    check_options(recipe := Recipe(model, **settings_of(given)))
    if "folds" in given or "fold" in given:
        check_fold(given.get("fold"), choose_folds(given.get("folds"), split, recipe, goals))
    return split


def check_compared(cases: Cases, models: list[str], given: Given) -> None:
    check_comparison(models, Path(given["out"]), given.get("overwrite", False))
    cross_validation_splits(cases, given.get("folds", 5), given.get("seed", 0))


def check_calibrated(cases: Cases, given: Given) -> None:
    check_destination(Path(given["out"]), given.get("overwrite", False), cases)
    subgroup_columns([*cases.table, "part"], given.get("subgroups", ()))
    for name in cases.class_names if given.get("classes") else ():
        class_index(name, given["classes"], "The class")
