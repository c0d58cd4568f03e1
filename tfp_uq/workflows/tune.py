"""`tune`: a search that ends in an ordinary study of the best settings."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfp_uq.data.cases import Cases, Split
from tfp_uq.errors import InputError
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.startup import before_keras
from tfp_uq.io.storage import PathLike, plain
from tfp_uq.workflows.study import Study
from tfp_uq.workflows.train import make_plan

OBJECTIVES = ("nll", "accuracy", "auc", "augrc", "mae")
_DEFAULT_TRIALS = 20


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
        objective: `"nll"`, `"accuracy"`, `"auc"` or `"augrc"`, or for a measurement `"mae"`, on validation cases.

    The other arguments are `train`'s. A setting that is given is not searched. A trial trains one network, and only the
    best settings are trained on every fold. Returns None on a worker.
    """
    if objective not in OBJECTIVES:
        raise InputError(f"The objective must be one of {', '.join(OBJECTIVES)}, not '{objective}'.")
    if (trials is not None and trials < 1) or (minutes is not None and not minutes > 0):
        raise InputError("--trials and --minutes must be positive.")
    out, is_worker = Path(out), "chief" not in os.environ.get("KERASTUNER_TUNER_ID", "chief")
    plan = make_plan(data, None if is_worker else out, model, subgroups, overwrite, settings, folds)
    if objective not in (known := [name for name in OBJECTIVES if name in plan.split.train.task.metrics.logged]):
        raise InputError(f"For these labels, the objective must be one of {', '.join(known)}, not '{objective}'.")

    before_keras()
    import keras_tuner

    from tfp_uq.training.devices import Devices, visible_devices
    from tfp_uq.tuning import cluster
    from tfp_uq.tuning.oracle import Oracle
    from tfp_uq.tuning.search import IDENTITY, best_trial, run_trials, table_of_trials
    from tfp_uq.tuning.space import recipe_for
    from tfp_uq.workflows.fitting import checked_trunk, features_of, finish

    role, devices = cluster.role(), visible_devices()
    if devices.workers > 1:
        raise InputError("A search spreads over machines through the KERASTUNER_* variables. Unset TF_CONFIG.")
    trunk = checked_trunk(plan)
    devices = devices if trunk is None else Devices()
    space = keras_tuner.HyperParameters()
    recipe_for(space, plan.recipe, len(plan.split.train))
    if not space.space:
        raise InputError("Every setting is fixed, so there is nothing to search.")
    fixed = plain({**plan.settings(), "objective": objective, "space": space.get_config()["space"]})
    identity = space.Fixed(IDENTITY, hashlib.sha256(json.dumps(fixed).encode()).hexdigest())
    budget = (trials or (None if minutes else _DEFAULT_TRIALS), minutes and 60 * minutes, plan.recipe.seed)

    if role == "worker":
        frozen = features_of(plan, trunk, None)
        with cluster.connected(Oracle(space, objective, *budget)) as chief:
            if chief.get_space()[IDENTITY] != identity:
                raise InputError("This worker's data or settings differ from the chief's.")
            run_trials(chief, os.environ["KERASTUNER_TUNER_ID"], plan, devices, frozen)
        return None
    with unfinished_work(out, fixed, overwrite) as work:
        oracle = Oracle(space, objective, *budget, path=work / "search.json")
        if role == "chief":
            cluster.serve(oracle)
        frozen = features_of(plan, trunk, work)
        run_trials(oracle, "local", plan, devices, frozen)  # on a chief, whatever its workers left
        best = best_trial(oracle)
        log.info(f"Training the best settings, those of trial {int(best.trial_id) + 1}.")
        recipe = recipe_for(best.hyperparameters, plan.recipe, len(plan.split.train))
        (final := work / f"trial_{int(best.trial_id)}").mkdir(exist_ok=True)
        finish(
            dataclasses.replace(plan, recipe=recipe),
            out,
            final,
            devices,
            frozen,
            table_of_trials(oracle, best, recipe.epochs),
        )
    return Study.load(out)
