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
from tfp_uq.errors import InputError
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_settings, unfinished_work
from tfp_uq.io.startup import before_keras
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.goals import Goals
from tfp_uq.training.cross_fitting import Folds, check_fold, choose_folds
from tfp_uq.training.recipes import Recipe, check_folds, sort_settings
from tfp_uq.workflows.planning import announce, check_class_weights, check_plan, loaded, reading_options
from tfp_uq.workflows.saving import check_destination, data_fingerprint
from tfp_uq.workflows.study import Study


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is settled before any long work."""

    split: Split
    recipe: Recipe
    goals: Goals
    subgroups: list[str]
    why: str | None  # the model was chosen, if it was not named
    folds: Folds

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        train = self.split.train
        data = {"data": data_fingerprint(*self.split), "classes": train.class_names, "augmentation": train.augment}
        data |= {"the input": str(train.preprocessing)} if train.preprocessing.grouping else {}  # it names its trunk
        return {**dataclasses.asdict(self.recipe), **train.preprocessing.options, **data, "folds": self.folds.number}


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
        settings: The recipe (`epochs`, `seed`, `posterior`, `options`, ...), `Policy.fit`'s goals, and
            `data.load`'s options.

    Returns:
        The study; None with `fold`, and on the workers of a cluster other than its chief.
    """
    out = Path(out)
    is_chief = strategy is None or strategy.extended.should_checkpoint
    plan = make_plan(data, out if is_chief else None, model, subgroups, overwrite, settings, folds)
    check_fold(fold, plan.folds)

    before_keras()
    from tfp_uq.inference.frozen import weights_digest
    from tfp_uq.training.devices import Devices, visible_devices
    from tfp_uq.training.members import train_fold, train_model
    from tfp_uq.workflows.choosing import with_best_model
    from tfp_uq.workflows.fitting import checked_trunk, features_of, finish

    devices = visible_devices() if strategy is None else Devices(strategy)
    if fold is not None and devices.workers > 1:
        raise InputError("--fold trains its member on one machine. Unset TF_CONFIG.")
    trunk = checked_trunk(plan)
    # The file behind --model or --weights may change between two parts of a run.
    begun = plan.settings() | ({} if trunk is None else {"trunk_weights": weights_digest(trunk)})
    unfinished = unfinished_work(out, begun, overwrite, part=fold)
    with unfinished if devices.is_chief else contextlib.nullcontext(out) as work:
        plan = with_best_model(plan, work if devices.is_chief else None)
        if fold is not None:
            frozen = features_of(plan, trunk, work)
            train_fold(
                plan.recipe, plan.split, work, devices if frozen is None else Devices(), frozen, plan.folds.number, fold
            )
        elif devices.is_chief:
            finish(plan, out, work, devices, features_of(plan, trunk, work))
        elif trunk is None:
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
    """`out` is None on a worker, which writes nothing."""
    reading = reading_options(settings)
    # The data may choose another model, whose own options must wait. The rest is checked now.
    recipe, goals = sort_settings(model or "resnet18", settings | ({} if model else {"options": {}}))
    check_folds(1 if folds is None else folds)
    if out is not None:
        check_destination(out, overwrite)
    cases = loaded(data, reading, goals)
    is_trunk = isinstance(cases, Cases) and recipe.is_frozen and recipe.is_backbone
    if is_trunk and (rule := cases.preprocessing.embedded_by(model, recipe.weights, settings.get("pixels"))):
        cases, model = dataclasses.replace(cases, preprocessing=rule), None
        settings = {name: value for name, value in settings.items() if name not in ("weights", "pixels")}
    split = kept_apart(cases) if isinstance(cases, Split) else cases.split(recipe.seed)
    if out is not None:
        check_destination(out, overwrite, *split)
    name, why = (model, None) if model else split.train.preprocessing.default_model(len(split.train))
    recipe, columns = sort_settings(name, settings)[0], check_plan(split, goals, subgroups)
    check_class_weights(split.train, recipe.class_weights)

    earlier = None if out is None or overwrite else unfinished_settings(out)
    if earlier is not None and "augmentation" in earlier and "folds" not in earlier:
        # The first release began this run, so its defaults finish it.
        folds = folds or 1
        if (earlier["augmentation"], split.train.augment) == ("flips", "stain"):
            split = split._replace(train=dataclasses.replace(split.train, augment="flips"))
    else:
        recipe = recipe.for_augmentation(split.train.augment)
    chosen = choose_folds(folds, split, recipe, goals)
    announce(split, goals, certifying(split, chosen.number))
    if why:
        log.info(f"Model: {recipe.model}, because {why}. --model chooses another.")
    log.info(f"Folds: {chosen}" + " --folds sets another number." * (folds is None))
    return Plan(split, recipe, goals, columns, why, chosen)
