"""What can be checked and said about a study before any long work."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_uq.data.cases import Cases, Split, check_classes, counts_of
from tfp_uq.data.loading import load
from tfp_uq.data.marks import check_whole_sample
from tfp_uq.data.splitting import linked_groups
from tfp_uq.data.units import check_not_the_label, check_units_whole, with_units
from tfp_uq.errors import InputError, InputWarning, listing
from tfp_uq.io.progress import log
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.groups import group_column, group_names
from tfp_uq.policy.reach import out_of_reach
from tfp_uq.policy.steps.units import check_labels
from tfp_uq.report.statistics import subgroup_rows
from tfp_uq.report.writing import subgroup_columns
from tfp_uq.tasks.kinds import flags, take_kind
from tfp_uq.tasks.roles import as_list


def reading_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are for `load`, taken out of `settings`."""
    names = [*inspect.signature(load).parameters, *flags()]
    of_goals = ("healthy_class", *["per"] * (not settings.get("bags")))  # bags are decided whole already
    return {name: settings.pop(name) for name in names if name in settings and name not in ("data", *of_goals)}


def loaded(data: Any, reading: dict[str, Any], goals: Goals) -> Any:
    """A `Split` as it is. Anything else as `Cases` that can meet the goals."""
    if not isinstance(data, Cases | Split):
        reading = {"keep_labels": [*as_list(goals.grades), *as_list(goals.positive_class)]} | reading
        data = with_units(load(data, healthy_class=goals.healthy_class, **reading), goals.per)
        log.info(data.audit)
    else:
        left, own = dict(reading), (data.test if isinstance(data, Split) else data).task
        if take_kind(left) not in (None, own.kind) or left:
            raise InputError(f"These cases are loaded already. Give {listing(reading)} to `data.load`.")
    if isinstance(data, Cases):
        check_classes(data := with_units(data, goals.per))
        check_columns(data, goals)
        if goals.within is not None:
            check_not_the_label(group_column(data.table, goals.within), data.table.label, goals.within)
    return data


def check_columns(cases: Cases, goals: Goals) -> None:
    """That the cases have the classes, units and groups which the goals speak of."""
    task = cases.task.under(goals)
    if goals.per is not None:
        check_labels(cases.table, task, goals.per)
    if goals.within is not None:
        group_names(group_column(cases.table, goals.within), goals.within)


def check_class_weights(cases: Cases, are_wanted: bool) -> None:
    """A task without classes refuses them, and should before the trunk has run."""
    if are_wanted:
        cases.task.link.balanced_loss(cases.labels, len(cases.class_names), np)


def check_plan(split: Split, goals: Goals, subgroups: Sequence[str]) -> list[str]:
    """Refuse now what would fail at the end. Returns the subgroups' columns."""
    if goals.bounded:
        check_whole_sample(split.calibration.audit)
    for part in split[1:]:
        check_columns(part, goals)
    if goals.per is not None:
        check_units_whole(split, goals.per)
    columns = subgroup_columns(list(split.test.table), subgroups)
    for column in columns:
        subgroup_rows(split.test.table[column].to_numpy(), column)
    return columns


def announce(split: Split, goals: Goals, certifying: Cases, first_part: str = "Train") -> None:
    """Print the split and the classes' roles, and warn of a target that `certifying` are too few for."""
    noun = split.test.preprocessing.noun
    for name, part in zip([first_part, "Validation", "Calibration", "Test"], split, strict=True):
        patients = counts_of(part)["patients"]
        log.info(f"{name:<12}{len(part):>8,} {noun}s" + (f" of {patients:,} patients" if patients else ""))
    if split.test.preprocessing.has_pictures:
        log.info(f"{noun.capitalize()}s are {split.test.preprocessing}.")
    task = split.test.task.under(goals)
    log.info(f"{task.topic}: {task.describe(goals)}")
    unit = f"distinct {noun}s" if certifying.patients is None else "patients"
    for message in out_of_reach(certifying.labels, linked_groups(certifying.table), task, goals, unit):
        warnings.warn(message, InputWarning, stacklevel=4)
