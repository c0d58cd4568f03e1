"""The part of `train` and `tune` that needs Keras: from a plan to a study."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.progress import log
from tfp_uq.models.backbones import BackboneUnavailable
from tfp_uq.training.building import build
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import account_of, load_trunk, train_model
from tfp_uq.training.views import best_views
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.saving import save_study

if TYPE_CHECKING:
    from tfp_uq.workflows.train import Plan


def checked_trunk(plan: Plan) -> Any:
    """The frozen trunk, if there is one. A bad option fails here, before any file is written."""
    recipe, cases = plan.recipe, plan.split.train
    try:
        trunk = load_trunk(recipe, cases.input_shape) if recipe.is_frozen else None
    except BackboneUnavailable as error:
        if plan.why is None:
            raise
        raise InputError(
            f"{error} It is the default model for these cases, and no other is trained in its place. Give a local "
            "copy with --weights PATH, or train a weaker network from scratch with --model compact-cnn (for volumes, "
            "compact-cnn-3d)."
        ) from None
    if not recipe.is_backbone or trunk is not None:
        input_shape = cases.input_shape if trunk is None else trunk.output_shape[1:]
        build(recipe, input_shape, len(cases.class_names), 1, cases.task.link)
    return trunk


def features_of(plan: Plan, trunk: Any, work: Path | None) -> FrozenFeatures | None:
    if trunk is None:
        return None
    return best_views(plan.recipe, plan.split, FrozenFeatures(trunk, plan.split, work and work / "features.npz"))


def finish(
    plan: Plan, out: Path, work: Path, devices: Devices, frozen: FrozenFeatures | None, trials: Sequence[Any] = ()
) -> None:
    recipe, split = plan.recipe, plan.split
    # A head on cached features trains in seconds, and faster alone.
    trained = train_model(recipe, split, work, devices if frozen is None else Devices(), frozen, plan.folds.number)
    account = dataclasses.replace(account_of(recipe, trained), trials=list(trials))
    if plan.why:
        account.facts["Choice of model"] = f"It was chosen because {plan.why}."
    account.facts.update(frozen.facts if frozen else {})
    account.facts["Folds"] = str(plan.folds)

    log.info("Predicting held-out cases and fitting the policy.")
    predictor = Predictor(trained.model, recipe.draws, recipe.seed, frozen=frozen)
    members = [(dataclasses.replace(predictor, model=member), own.calibration) for member, own in trained.members]
    study = make_study(
        predictor, split, plan.goals, account, members=members * (plan.folds.number > 1), subgroups=plan.subgroups
    )
    log.info("Writing the study and its report.")
    save_study(study, split, out, work)
