"""`train`: from labelled images to a finished study."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.folds import certifying
from tfp_uq.data.overlap import kept_apart
from tfp_uq.data.units import with_units
from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_settings, unfinished_work
from tfp_uq.io.storage import PathLike
from tfp_uq.models.backbones import BackboneUnavailable
from tfp_uq.policy.goals import Goals
from tfp_uq.tasks import task_for
from tfp_uq.training.building import build
from tfp_uq.training.cross_fitting import Folds, check_fold, choose_folds
from tfp_uq.training.devices import Devices, visible_devices
from tfp_uq.training.members import account_of, load_trunk, train_fold, train_model
from tfp_uq.training.recipes import Recipe, best_model, check_options, sort_settings
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.planning import announce, check_columns, check_plan, loaded
from tfp_uq.workflows.saving import check_destination, data_fingerprint, save_study
from tfp_uq.workflows.study import Study


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is settled before any long work."""

    split: Split
    recipe: Recipe
    goals: Goals
    subgroups: list[str]
    why: str | None  # the model was chosen, if it was not named
    trunk: Any
    folds: Folds

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        train = self.split.train
        data = {"data": data_fingerprint(*self.split), "classes": train.class_names, "augmentation": train.augment}
        pixels = {name: getattr(train.preprocessing, name) for name in ("size", "intensity", "frame")}
        return {**dataclasses.asdict(self.recipe), **pixels, **data, "folds": self.folds.number}

    def features(self, work: Path | None) -> FrozenFeatures | None:
        if self.trunk is None:
            return None
        return FrozenFeatures(self.trunk, self.split, work and work / "trunk_features.npz")


def train(
    data: Cases | Split | PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    subgroups: Sequence[str] = (),
    overwrite: bool = False,
    strategy: Any = None,
    **settings: Any,
) -> Study | None:
    """Split, train, fit a policy and report, as the command `train` does. Run again, it resumes.

    Args:
        data: `Cases`, a `Split`, or anything that `data.load` takes.
        model: A name as for the command. By default the best that was measured for such data.
        folds: Pool the training and calibration cases, and train this many members, each certified on the fold
            that it held out. By default 5 where that is cheap or the calibration patients are too few, otherwise 1.
        fold: Train only this member, counted from 1, and leave it in `out`. Other processes may train the others
            at the same time. The same call without `fold` then finishes the study.
        strategy: A `tf.distribute` strategy. By default all visible GPUs, and the machines in `TF_CONFIG`.
        settings: The recipe (`epochs`, `seed`, `posterior`, `options`, ...) and `Policy.fit`'s goals.
            `multi_label` is as for `data.load`.

    Returns:
        The study; None with `fold`, and on the workers of a cluster other than its chief.
    """
    devices, out = visible_devices() if strategy is None else Devices(strategy), Path(out)
    plan = make_plan(data, out if devices.is_chief else None, model, subgroups, overwrite, settings, folds)
    check_fold(fold, plan.folds)
    if fold is not None and devices.workers > 1:
        raise InputError("--fold trains its member on one machine. Unset TF_CONFIG.")
    unfinished = unfinished_work(out, plan.settings(), overwrite, part=fold)
    with unfinished if devices.is_chief else contextlib.nullcontext(out) as work:
        if fold is not None:
            frozen = plan.features(work)
            train_fold(
                plan.recipe, plan.split, work, devices if frozen is None else Devices(), frozen, plan.folds.number, fold
            )
        elif devices.is_chief:
            finish(plan, out, work, devices, plan.features(work))
        elif plan.trunk is None:
            train_model(plan.recipe, plan.split, work, devices, None, plan.folds.number)
    devices.wait_for_all()
    return Study.load(out) if devices.is_chief and fold is None else None


def make_plan(
    data: Any,
    out: Path | None,
    model: str | None,
    subgroups: Sequence[str],
    overwrite: bool,
    settings: dict[str, Any],
    folds: int | None = None,
) -> Plan:
    cases = loaded(data, settings)
    split = (
        kept_apart(cases)
        if isinstance(cases, Split)
        else with_units(cases, settings.get("per")).split(settings.get("seed", 0))
    )
    if out is not None:
        check_destination(out, overwrite, *split)
    name, why = (model, None) if model else best_model(split.train.preprocessing.size, len(split.train))
    recipe, goals = sort_settings(name, settings)
    columns = check_plan(split, goals, subgroups)
    check_columns(split.train, goals)
    check_options(recipe)
    try:
        trunk = load_trunk(recipe, split.train.input_shape) if recipe.is_frozen else None
    except BackboneUnavailable as error:
        if model:
            raise
        raise InputError(
            f"{error} It is the default model for these images, and no other is trained in its place. Give a local "
            "copy with --weights PATH, or train a weaker network from scratch with --model compact-cnn."
        ) from None

    earlier = None if out is None or overwrite else unfinished_settings(out)
    if earlier is not None and "augmentation" in earlier and "folds" not in earlier:
        # The first release began this run, so its defaults finish it.
        folds = folds or 1
        if (earlier["augmentation"], split.train.augment) == ("flips", "stain"):
            split = split._replace(train=dataclasses.replace(split.train, augment="flips"))
    else:
        recipe = recipe.for_augmentation(split.train.augment)
    if not recipe.is_backbone or trunk is not None:  # a bad option should fail before any file is written
        input_shape = split.train.input_shape if trunk is None else trunk.output_shape[1:]
        build(recipe, input_shape, len(split.train.class_names), 1, task_for(split.train.class_names).link)

    chosen = choose_folds(folds, split, recipe, goals)
    announce(split, goals, certifying(split, chosen.number))
    if why:
        log.info(f"Model: {recipe.model}, because {why}. --model chooses another.")
    log.info(f"Folds: {chosen}" + " --folds sets another number." * (folds is None))
    return Plan(split, recipe, goals, columns, why, trunk, chosen)


def finish(
    plan: Plan, out: Path, work: Path, devices: Devices, frozen: FrozenFeatures | None, trials: Sequence[Any] = ()
) -> None:
    recipe, split = plan.recipe, plan.split
    # A head on cached features trains in seconds, and faster alone.
    trained = train_model(recipe, split, work, devices if frozen is None else Devices(), frozen, plan.folds.number)
    account = dataclasses.replace(account_of(recipe, trained), trials=list(trials))
    account.facts["Model"] += f" It was chosen because {plan.why}." if plan.why else ""
    account.facts["Folds"] = str(plan.folds)

    log.info("Predicting held-out cases and fitting the policy.")
    predictor = Predictor(trained.model, recipe.draws, recipe.seed, frozen=frozen)
    members = [(dataclasses.replace(predictor, model=member), own.calibration) for member, own in trained.members]
    study = make_study(
        predictor, split, plan.goals, account, members=members * (plan.folds.number > 1), subgroups=plan.subgroups
    )
    log.info("Writing the study and its report.")
    save_study(study, split, out, work)
