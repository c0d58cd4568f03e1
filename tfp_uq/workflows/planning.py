"""What can be checked and said about a study before any long work."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from tfp_uq.data.cases import Cases, Split, counts_of
from tfp_uq.data.loading import load
from tfp_uq.data.marks import check_whole_sample
from tfp_uq.data.splitting import linked_groups
from tfp_uq.data.units import check_units_whole
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.io.progress import log
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.groups import group_column, group_names
from tfp_uq.policy.reach import out_of_reach
from tfp_uq.policy.steps.units import check_labels
from tfp_uq.policy.wording import class_roles
from tfp_uq.report.statistics import subgroup_rows
from tfp_uq.report.writing import subgroup_columns
from tfp_uq.tasks import Task, task_for


def loaded(data: Any, settings: dict[str, Any]) -> Any:
    """`Cases` or a `Split` as it is, and anything else as `load` reads it. `multi_label` is taken out of `settings`."""
    multi_label = settings.pop("multi_label", False)
    if not isinstance(data, Cases | Split):
        return load(data, multi_label=multi_label, healthy_class=settings.get("healthy_class"))
    if multi_label and not task_for((data.test if isinstance(data, Split) else data).class_names).roles.multi_label:
        raise InputError("These cases were loaded with one class each. Give `multi_label=True` to `data.load`.")
    return data


def task_of(cases: Cases, goals: Goals) -> Task:
    return task_for(cases.class_names, goals.roles_among(cases.class_names))


def check_columns(cases: Cases, goals: Goals) -> None:
    """That the cases have the classes, units and groups which the goals speak of."""
    task = task_of(cases, goals)
    if goals.per is not None:
        check_labels(cases.table, task, goals.per)
    if goals.within is not None:
        group_names(group_column(cases.table, goals.within), goals.within)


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
    for name, part in zip([first_part, "Validation", "Calibration", "Test"], split, strict=True):
        patients = counts_of(part)["patients"]
        log.info(f"{name:<12}{len(part):>8,} images" + (f" of {patients:,} patients" if patients else ""))
    task = task_of(split.test, goals)
    log.info(f"Class roles: {class_roles(task, goals)}")
    unit = "distinct images" if certifying.patients is None else "patients"
    for message in out_of_reach(certifying.labels, linked_groups(certifying.table), task, goals, unit):
        warnings.warn(message, InputWarning, stacklevel=4)
