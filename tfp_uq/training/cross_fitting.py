"""How many members a study gets."""

from __future__ import annotations

from typing import NamedTuple

from tfp_uq.data.cases import Split, source_of
from tfp_uq.data.folds import certifying
from tfp_uq.data.splitting import linked_groups
from tfp_uq.errors import InputError
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.reach import has_little_room
from tfp_uq.training.recipes import Recipe, check_folds

_USUAL = 5


class Folds(NamedTuple):
    number: int
    why: str

    def __str__(self) -> str:
        if self.number == 1:
            return f"1, {self.why}. One model is trained, and the calibration part certifies it."
        return (
            f"{self.number}, {self.why}. The train and calibration parts are pooled. Each of {self.number} members "
            "trains on all folds but one, which certifies it, and the study predicts with their mean."
        )


def check_fold(fold: int | None, folds: Folds) -> None:
    if fold is not None and folds.number == 1:
        raise InputError(f"--fold needs several folds, but there is 1, {folds.why}. Give --folds too.")
    if fold is not None and fold not in range(1, folds.number + 1):
        raise InputError(f"There is no fold {fold} of {folds.number}. Folds count from 1.")


def choose_folds(asked: int | None, split: Split, recipe: Recipe, goals: Goals) -> Folds:
    """Five where they are cheap or needed. An ensemble's members are its folds."""
    can_pool = source_of(split.train) is source_of(split.calibration)
    patients = int(linked_groups(certifying(split, _USUAL).table).max()) + 1 if can_pool else 1
    if asked is not None:
        check_folds(asked)
        if asked > 1 and not can_pool:
            raise InputError("Folds need the train and calibration parts to come from one call of `data.load`.")
        if asked > patients:
            raise InputError(f"--folds cannot exceed the {patients:,} training and calibration patients or cases.")
        if asked > 1 and recipe.route.is_ensemble and recipe.members not in (asked, Recipe.members):
            raise InputError("Each fold trains one member of an ensemble, so --members must equal --folds.")
        if asked > 1:
            goals.check_score_for_folds()
        return Folds(asked, "as asked")

    count = recipe.members if recipe.route.is_ensemble else _USUAL
    if patients < 2 * count:
        return Folds(1, "since the cases cannot be pooled into folds")
    if not goals.suits_folds:
        return Folds(1, "since the chosen score has another scale for a mean of members")
    if recipe.is_frozen:
        return Folds(count, "since heads on fixed features are cheap")
    if goals.within is not None:
        return Folds(count, "since each group needs all the patients that it has")
    groups = linked_groups(split.calibration.table)
    if has_little_room(split.calibration.labels, groups, split.train.task.under(goals), goals):
        unit = f"{split.train.preprocessing.noun}s" if split.calibration.patients is None else "patients"
        return Folds(count, f"since {groups.max() + 1:,} calibration {unit} are too few for the promise")
    return Folds(1, "since the calibration part is large enough" if goals.bounded else "since no bound is asked for")
