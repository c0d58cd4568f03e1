"""`tune`: a search that ends in an ordinary study of the best settings."""

from __future__ import annotations

import dataclasses
import gc
import hashlib
import json
import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import tensorflow as tf
from keras_tuner.engine.trial import Trial, TrialStatus

from tfp_uq.data.cases import Cases, Split
from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.storage import PathLike, plain
from tfp_uq.training.devices import Devices, visible_devices
from tfp_uq.training.loop import Progress, fit
from tfp_uq.training.members import prepare
from tfp_uq.training.recipes import check_search
from tfp_uq.tuning import cluster
from tfp_uq.tuning.oracle import DIRECTIONS, KEPT, Oracle
from tfp_uq.tuning.space import recipe_for
from tfp_uq.workflows.study import Study
from tfp_uq.workflows.train import Plan, finish, make_plan

_DEFAULT_TRIALS = 20
_IDENTITY = "search"  # a fixed hyperparameter, by which a worker knows that it has the chief's data and settings
_FEWEST_TO_JUDGE_BY = 3


def tune(
    data: Cases | Split | PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    objective: str = "nll",
    folds: int | None = None,
    subgroups: Sequence[str] = (),
    overwrite: bool = False,
    **settings: Any,
) -> Study | None:
    """Search on the training and validation parts, then train the best settings. Run again, it resumes.

    Args:
        trials: How many; by default 20, or as many as `minutes` allows.
        minutes: Start no trial after this much searching.
        objective: `"nll"`, `"accuracy"`, `"auc"` or `"augrc"`, of the averaged draws on validation cases.

    The other arguments are `train`'s. A setting that is given is not searched. A trial trains one network, and only the
    best settings are trained on every fold. Returns None on a worker.
    """
    if objective not in DIRECTIONS:
        raise InputError(f"The objective must be one of {', '.join(DIRECTIONS)}, not '{objective}'.")
    check_search(trials, minutes)
    out, role, devices = Path(out), cluster.role(), visible_devices()
    if devices.workers > 1:
        raise InputError("A search spreads over machines through the KERASTUNER_* variables. Unset TF_CONFIG.")
    plan = make_plan(data, None if role == "worker" else out, model, subgroups, overwrite, settings, folds)
    devices = devices if plan.trunk is None else Devices()
    space = keras_tuner.HyperParameters()
    recipe_for(space, plan.recipe, len(plan.split.train))
    if not space.space:
        raise InputError("Every setting is fixed, so there is nothing to search.")
    fixed = plain({**plan.settings(), "objective": objective, "space": space.get_config()["space"]})
    identity = space.Fixed(_IDENTITY, hashlib.sha256(json.dumps(fixed).encode()).hexdigest())
    budget = (trials or (None if minutes else _DEFAULT_TRIALS), minutes and 60 * minutes, plan.recipe.seed)

    if role == "worker":
        frozen = plan.features(None)
        with cluster.connected(Oracle(space, objective, *budget)) as chief:
            if chief.get_space()[_IDENTITY] != identity:
                raise InputError("This worker's data or settings differ from the chief's.")
            run_trials(chief, os.environ["KERASTUNER_TUNER_ID"], plan, devices, frozen)
        return None
    with unfinished_work(out, fixed, overwrite) as work:
        oracle = Oracle(space, objective, *budget, path=work / "search.json")
        if role == "chief":
            cluster.serve(oracle)
        frozen = plan.features(work)
        run_trials(oracle, "local", plan, devices, frozen)  # on a chief, whatever its workers left
        best = oracle.get_best_trials(1)[0]
        if best.status != TrialStatus.COMPLETED:
            raise InputError(f"Every trial failed. The first: {best.message}")
        log.info(f"Training the best settings, those of trial {int(best.trial_id) + 1}.")
        recipe = recipe_for(best.hyperparameters, plan.recipe, len(plan.split.train))
        (final := work / f"trial_{int(best.trial_id)}").mkdir(exist_ok=True)
        finish(
            dataclasses.replace(plan, recipe=recipe), out, final, devices, frozen, _table(oracle, best, recipe.epochs)
        )
    return Study.load(out)


def run_trials(oracle: Any, tuner_id: str, plan: Plan, devices: Devices, frozen: FrozenFeatures | None) -> None:
    while (trial := oracle.create_trial(tuner_id)).status == TrialStatus.RUNNING:
        with cluster.heartbeat(oracle, trial.trial_id):
            try:
                _run_trial(oracle, trial, plan, devices, frozen)
                trial.status = TrialStatus.COMPLETED
            except (InputError, tf.errors.ResourceExhaustedError) as error:
                trial.status, trial.message = TrialStatus.FAILED, str(error).splitlines()[0]
            keras.backend.clear_session()
            gc.collect()
        oracle.end_trial(trial)


def _run_trial(oracle: Any, trial: Trial, plan: Plan, devices: Devices, frozen: FrozenFeatures | None) -> None:
    train, validation = plan.split.train, plan.split.validation
    recipe = recipe_for(trial.hyperparameters, plan.recipe, len(train))
    name, sign = oracle.objective.name, 1 if oracle.objective.direction == "min" else -1
    finished = [other for other in oracle.get_best_trials(10**6) if other.status == TrialStatus.COMPLETED]
    curves = [[sign * score for score in _curve(other, name)] for other in finished]

    def gives_up(history: list[dict[str, float]]) -> bool:
        if not math.isfinite(history[-1][name]):
            raise InputError(f"{name} is undefined on the validation cases.")
        kept = history[Progress(history).best_epoch - 1]
        oracle.update_trial(trial.trial_id, {name: history[-1][name], KEPT: kept[name]}, step=len(history))
        return is_hopeless([sign * logs[name] for logs in history], curves, recipe.epochs or 1)

    fit(*prepare(recipe, train, validation, frozen), None, devices, recipe.seed, gives_up)


def is_hopeless(losses: list[float], others: list[list[float]], epochs: int) -> bool:
    """The median rule: a third of the way in, still worse than most trials were at this epoch."""
    rivals = [min(curve[: len(losses)]) for curve in others if len(curve) >= len(losses)]
    return len(losses) >= epochs / 3 and len(rivals) >= _FEWEST_TO_JUDGE_BY and min(losses) > statistics.median(rivals)


def _curve(trial: Trial, name: str) -> list[float]:
    return [seen.mean() for seen in trial.metrics.get_history(name)] if trial.metrics.exists(name) else []


def _table(oracle: Oracle, best: Trial, epochs: int | None) -> list[dict[str, Any]]:
    def status(trial: Trial) -> str:
        if trial.status != TrialStatus.COMPLETED:
            return "lost" if trial.message == "worker lost" else "failed"
        ran = len(_curve(trial, oracle.objective.name))
        return "best" if trial is best else "finished" if ran == epochs else f"stopped at epoch {ran}"

    return [
        {
            "trial": int(trial.trial_id) + 1,
            "source": oracle.sources[trial.trial_id],
            "status": status(trial),
            "score": trial.score if trial.status == TrialStatus.COMPLETED else None,
            "objective": oracle.objective.name,
            "direction": oracle.objective.direction,
            "settings": {name: value for name, value in trial.hyperparameters.values.items() if name != _IDENTITY},
        }
        for trial in oracle.trials.values()
    ]
