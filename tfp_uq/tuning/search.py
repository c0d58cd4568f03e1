"""Running the trials of a search."""

from __future__ import annotations

import gc
import math
import statistics
from typing import TYPE_CHECKING, Any

import keras
from keras_tuner.engine.trial import Trial, TrialStatus

from tfp_uq.errors import InputError
from tfp_uq.inference.compiling import OutOfMemory
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.training.devices import Devices
from tfp_uq.training.loop import Progress, fit
from tfp_uq.training.members import prepare
from tfp_uq.tuning import cluster
from tfp_uq.tuning.oracle import KEPT, Oracle
from tfp_uq.tuning.space import recipe_for

if TYPE_CHECKING:
    from tfp_uq.workflows.train import Plan

IDENTITY = "search"  # a fixed hyperparameter, by which a worker knows that it has the chief's data and settings
_FEWEST_TO_JUDGE_BY = 3


def best_trial(oracle: Oracle) -> Trial:
    best = oracle.get_best_trials(1)[0]
    if best.status != TrialStatus.COMPLETED:
        raise InputError(f"Every trial failed. The first: {best.message}")
    return best


def run_trials(oracle: Any, tuner_id: str, plan: Plan, devices: Devices, frozen: FrozenFeatures | None) -> None:
    while (trial := oracle.create_trial(tuner_id)).status == TrialStatus.RUNNING:
        with cluster.heartbeat(oracle, trial.trial_id):
            try:
                _run_trial(oracle, trial, plan, devices, frozen)
                trial.status = TrialStatus.COMPLETED
            except (InputError, OutOfMemory) as error:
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


def table_of_trials(oracle: Oracle, best: Trial, epochs: int | None) -> list[dict[str, Any]]:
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
            "settings": {name: value for name, value in trial.hyperparameters.values.items() if name != IDENTITY},
        }
        for trial in oracle.trials.values()
    ]
