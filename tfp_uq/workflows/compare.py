"""`compare`: cross-validating several models on the same folds."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, without_columns
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.data.splitting import linked_groups, stratified_parts
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.startup import before_keras
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.policy import fit_policy
from tfp_uq.predictions import HELD_OUT_BY, Predictions, concatenated
from tfp_uq.report.comparison import Comparison, Entry, check_comparison, write_comparison
from tfp_uq.study.describing import general_facts
from tfp_uq.study.format import unpacked
from tfp_uq.training.recipes import goals_among, parse_model, sort_settings
from tfp_uq.workflows.planning import check_class_weights, loaded, reading_options
from tfp_uq.workflows.saving import data_fingerprint

_SHOWN = 5
_CHOICES_AND_BOUND = (0.25, 0.75)


def compare(
    data: Cases | PathLike,
    models: Sequence[str],
    out: PathLike,
    *,
    folds: int = 5,
    overwrite: bool = False,
    **settings: Any,
) -> Comparison:
    """Stratified, patient-grouped cross-validation, written as a page and a CSV. Run again, it resumes.

    Args:
        models: Names as for `train`, each with any of `:POSTERIOR`, `:fine-tune` and `:OPTION=VALUE`.
        settings: As for `train`, for all models.
    """
    out, reading = Path(out), reading_options(settings)
    recipes = {name: sort_settings(*parse_model(name, settings))[0] for name in models}
    check_comparison(models, out, overwrite)
    goals = goals_among(settings)
    cases = loaded(data, reading, goals)
    check_class_weights(cases, any(recipe.class_weights for recipe in recipes.values()))
    task = cases.task.under(goals)
    log.info(f"{task.topic}: {task.describe(goals)}")
    recipes = {name: recipe.for_augmentation(cases.augment) for name, recipe in recipes.items()}
    splits = cross_validation_splits(cases, folds, settings.get("seed", 0))

    before_keras()
    from tfp_uq.training.cross_validation import cross_validate
    from tfp_uq.training.devices import visible_devices
    from tfp_uq.training.members import load_trunk

    if (devices := visible_devices()).workers > 1:
        raise InputError("compare runs on one machine. Unset TF_CONFIG.")
    for recipe in recipes.values():  # a last model that cannot be had should not cost the hours before it
        if recipe.is_backbone:
            load_trunk(recipe, cases.input_shape)
    test = splits[0].test
    in_turn = np.lexsort(
        (test.table.label.rank(), test.table.groupby("label").cumcount())
    )  # each class's first, then second
    shown = test[in_turn[:_SHOWN]]
    fixed = {
        "models": {name: dataclasses.asdict(recipe) for name, recipe in recipes.items()},
        "goals": dataclasses.asdict(goals),
        "data": [data_fingerprint(*split) for split in splits],
        "augmentation": cases.augment,
        **dataclasses.asdict(cases.preprocessing),
    }
    with unfinished_work(out, fixed, overwrite) as work:
        entries, facts = {}, {}
        for number, (name, recipe) in enumerate(recipes.items()):
            stored = cross_validate(name, recipe, cases, splits, shown, work / str(number), devices)
            notes = [json.loads(str(fold["notes"])) for fold in stored]
            decisions = _decided([unpacked("test", fold, cases.task) for fold in stored], goals, recipe.seed)
            speed = float(np.median([note["images_per_second"] for note in notes]))
            entries[name] = Entry(decisions, notes[0]["parameters"], speed, stored[0].get("maps"))
            facts[name] = "First fold: " + " ".join(notes[0]["facts"].values())
        facts["Folds"] = (
            "Stratified, with patients and copies kept together. Each fold's model trains on all the other "
            f"folds (the first on {len(splits[0].train):,} cases), and its last epoch is kept. Its policy is fitted "
            "on the other folds' held-out predictions: a quarter of those patients make its choices, and the rest "
            "bound it."
        )
        facts |= general_facts(splits[0].train, recipe.draws, recipe.seed)
        return write_comparison(
            entries,
            without_columns(shown).images()[: _SHOWN * cases.preprocessing.has_pictures],
            facts,
            cases.audit.warnings,
            out,
        )


def _decided(folds: list[Predictions], goals: Goals, seed: int) -> list[Decisions]:
    """Each fold under a policy that was fitted on the other folds alone."""
    numbered = [fold.with_columns(**{HELD_OUT_BY: [number] * len(fold)}) for number, fold in enumerate(folds, start=1)]
    decisions = []
    for at, fold in enumerate(folds):
        others = concatenated(numbered[:at] + numbered[at + 1 :])
        patients = linked_groups(pd.DataFrame(dict(others.columns)))
        bounding = stratified_parts(others.labels, patients, _CHOICES_AND_BOUND, seed) == 1
        decisions.append(fit_policy(others[~bounding], others[bounding], None, goals).apply(fold))
    return decisions
