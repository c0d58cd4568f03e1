"""`compare`: cross-validating several models on the same folds."""

from __future__ import annotations

import dataclasses
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.data.splitting import linked_groups, stratified_parts
from tfp_uq.data.units import with_units
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import gallery_maps
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.storage import PathLike, staged
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.policy import fit_policy
from tfp_uq.policy.wording import class_roles
from tfp_uq.predictions import HELD_OUT_BY, Predictions, concatenated
from tfp_uq.report.comparison import Comparison, Entry, check_comparison, write_comparison
from tfp_uq.study.describing import general_facts
from tfp_uq.study.format import packed, unpacked
from tfp_uq.tasks import task_for
from tfp_uq.training.devices import Devices, visible_devices
from tfp_uq.training.members import account_of, load_trunk, train_model
from tfp_uq.training.recipes import Recipe, check_options, goals_among, parse_model, sort_settings
from tfp_uq.workflows.planning import check_columns, loaded, task_of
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
    out, cases, devices = Path(out), loaded(data, settings), visible_devices()
    if devices.workers > 1:
        raise InputError("compare runs on one machine. Unset TF_CONFIG.")
    check_comparison(models, out, overwrite)
    goals = goals_among(settings)
    cases = with_units(cases, goals.per)
    check_columns(cases, goals)
    log.info(f"Class roles: {class_roles(task_of(cases, goals), goals)}")
    recipes = {name: sort_settings(*parse_model(name, settings))[0].for_augmentation(cases.augment) for name in models}
    splits = cross_validation_splits(cases, folds, settings.get("seed", 0))
    for recipe in recipes.values():  # a misspelt last model should not cost the hours before it
        check_options(recipe)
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
            stored = _cross_validate(name, recipe, cases, splits, shown, work / str(number), devices)
            notes = [json.loads(str(fold["notes"])) for fold in stored]
            decisions = _decided([unpacked("test", fold, cases.class_names) for fold in stored], goals, recipe.seed)
            speed = float(np.median([note["images_per_second"] for note in notes]))
            entries[name] = Entry(decisions, notes[0]["parameters"], speed, stored[0].get("maps"))
            facts[name] = "First fold: " + " ".join(notes[0]["facts"].values())
        facts["Folds"] = (
            "Stratified, with patients and copies kept together. Each fold's model trains on all the other "
            f"folds (the first on {len(splits[0].train):,} images), and its last epoch is kept. Its policy is fitted "
            "on the other folds' held-out predictions: a quarter of those patients make its choices, and the rest "
            "bound it."
        )
        facts |= general_facts(splits[0].train, recipe.draws, recipe.seed)
        return write_comparison(entries, shown.images(), facts, cases.audit.warnings, out)


def _cross_validate(
    name: str,
    recipe: Recipe,
    cases: Cases,
    splits: list[Split],
    shown: Cases,
    work: Path,
    devices: Devices,
) -> list[dict[str, np.ndarray]]:
    features: dict[Any, FrozenFeatures] = {}  # by preprocessing, which a fold may fit for itself
    stored, task = [], task_for(cases.class_names)
    explained = task.explained(task.coding.present(shown.labels) / 2, shown.labels)
    for fold, split in enumerate(splits):
        result, rule = work / f"{fold}.npz", split.train.preprocessing
        if not result.exists():
            log.info(f"{name}: fold {fold + 1} of {len(splits)}")
            if recipe.is_frozen and rule not in features:
                cache = work / f"features {rule.intensity}.npz"
                features[rule] = FrozenFeatures(
                    load_trunk(recipe, cases.input_shape), dataclasses.replace(cases, preprocessing=rule), cache
                )
            frozen = features.get(rule)
            trained = train_model(recipe, split, work / str(fold), devices if frozen is None else Devices(), frozen)
            predictor = Predictor(trained.model, recipe.draws, recipe.seed, frozen=frozen).familiar_with(split.train)
            notes = {
                "parameters": trained.model.count_params(),
                "images_per_second": _speed(predictor, split.test),
                "facts": account_of(recipe, trained).facts,
            }
            arrays: dict[str, Any] = packed("test", predictor.predict(split.test)) | {
                "notes": np.array(json.dumps(notes))
            }
            if (
                fold == 0
                and (maps := gallery_maps(trained.model, shown.images(), explained, recipe.draws, recipe.seed, task))
                is not None
            ):
                arrays["maps"] = maps
            with staged(result) as partial:
                np.savez(partial, **arrays)
        with np.load(result) as arrays:
            stored.append(dict(arrays))
    return stored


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


def _speed(predictor: Predictor, cases: Cases) -> float:
    images = cases.images(slice(0, 16 if max(cases.input_shape) > 100 else 64))
    predictor.predict_read(images[:4])
    started = time.perf_counter()
    predictor.predict_read(images)
    return len(images) / (time.perf_counter() - started)
