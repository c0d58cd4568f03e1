"""Counts with intervals, in the reported cases and in the many more that certified the rule."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.evaluation.resampling import share_interval
from tfp_uq.policy import Policy
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.wording import percent, rounded_up
from tfp_uq.predictions import count_folds, patient_numbers
from tfp_uq.report.page import Table

Rows = Mapping[str, Mapping[str, tuple[np.ndarray, np.ndarray]]]  # by row and column: events, and among which cases
Counted = dict[str, dict[str, dict[str, dict[str, Any]]]]  # by source, row and column
EMPTY = "(none or mixed)"  # a unit's cases can lie in several groups
_MOST_UNFOLDED = 40


@dataclasses.dataclass(frozen=True, eq=False)
class Sources:
    """The reported cases, and any that certified the rule, by name. `note` says how they differ."""

    cases: dict[str, Decisions]
    note: str = ""

    @classmethod
    def of(cls, name: str, cases: Decisions, policy: Policy, certifying: Decisions | None) -> Sources:
        if certifying is None:
            return cls({name: cases})
        own, note = "calibration", "The model never trained on the calibration cases."
        if count_folds(certifying.calibrated) > 1:
            own, note = "out-of-fold", "Each out-of-fold case was decided by the one member that had not trained on it."
        if any(rule.threshold is not None and rule.bounds for rule in (policy, *policy.groups)):
            note += (
                " The threshold was certified on those very cases, so they flatter the promise, and only the "
                f"{name} cases check it."
            )
        if policy.set_floors is not None:
            note += (
                f" The {own} cases also set what is {'ruled out' if policy.rule_out_bound else 'in a prediction set'}."
            )
        return cls({name: cases, own: Evidence.of(certifying).cases}, note)

    def count(self, rows: Mapping[str, Rows]) -> Counted:
        """`rows` are each source's."""
        patients = {name: patient_numbers(cases.calibrated) for name, cases in self.cases.items()}
        return {
            name: {
                row: {title: _share(events[among], patients[name][among]) for title, (events, among) in cells.items()}
                for row, cells in rows[name].items()
            }
            for name in self.cases
        }


def harms(cases: Decisions, groups: Mapping[str, np.ndarray]) -> Rows:
    """For each group's rows and each disease, the share that is kept and harmed."""
    if cases.refer is None:
        return {}
    labels, places = cases.labels, np.arange(len(cases))
    risks = {
        risk.subject: (~cases.refer & (risk.harm(cases.prediction, labels) > 0), risk.about(labels))
        for risk in cases.task.risks()
        if risk.about is not None
    }
    return {
        name: {subject: (harmed, about & np.isin(places, rows)) for subject, (harmed, about) in risks.items()}
        for name, rows in groups.items()
    }


def table(counted: Counted, sources: Sources, heading: str, caption: str) -> Table | None:
    """A row for each of a task's `shares` and each source."""
    lines = [
        (row, source, own[row])
        for row in dict.fromkeys(row for own in counted.values() for row in own)
        for source, own in counted.items()
        if row in own
    ]
    titles = list(dict.fromkeys(title for *_, cells in lines for title in cells))
    rows = [
        [row, source.replace("-", "\u2011"), *(_cell(cells.get(title), "\n") for title in titles)]
        for row, source, cells in lines
    ]
    return _table([heading, "Cases", *titles], rows, caption, sources)


def harms_table(counted: Counted, sources: Sources, column: str, fate: str) -> Table | None:
    rows = [
        [group or EMPTY, subject, *(_cell(own[group][subject], ", ") for own in counted.values())]
        for group, subjects in next(iter(counted.values())).items()
        for subject in subjects
        if any(own[group][subject]["cases"] for own in counted.values())
    ]
    header = [column, "Of", *(f"{fate.capitalize()}: {source}" for source in counted)]
    return _table(header, rows, f"The share of each kind of case that is {fate}, by {column}.", sources)


def over_the_limit(counted: Counted, policy: Policy) -> Iterator[str]:
    """The groups whose whole interval lies over a disease's promised limit."""
    limits = {bound.subject: bound for bound in policy.bounds if bound.upper is not None}
    for source, groups in counted.items():
        for group, subjects in groups.items():
            for subject, share in subjects.items():
                if subject in limits and share["low"] > (bound := limits[subject]).limit:
                    yield (
                        f"in '{group or EMPTY}', {share['events']:,} of {share['cases']:,} {source} cases of {subject} "
                        f"are {bound.fate} (limit {percent(rounded_up(bound.limit))})"
                    )


def _share(events: np.ndarray, patients: np.ndarray) -> dict[str, Any]:
    low, high = share_interval(events, None, patients)
    value = events.mean() if len(events) else np.nan
    return {"events": int(events.sum()), "cases": len(events), "value": value, "low": low, "high": high}


def _cell(share: Mapping[str, Any] | None, between: str) -> str:
    if share is None or not share["cases"]:
        return ""
    style = ".1%" if 0 < share["value"] < 0.1 or share["high"] < 0.1 else ".0%"
    span = "" if np.isnan(share["low"]) else f"{between}{share['low']:{style}} to {share['high']:{style}}"
    return f"{share['value']:{style}} ({share['events']:,}/{share['cases']:,}){span}"


def _table(header: list[str], rows: list[list[str]], caption: str, sources: Sources) -> Table | None:
    for above, row in reversed(list(itertools.pairwise(rows))):
        row[0] = "" if row[0] == above[0] else row[0]
    by = "patients" if "patient" in next(iter(sources.cases.values())).calibrated.columns else "cases"
    caption = f"{caption} Ranges are 95% intervals over {by}, and an empty cell has no cases. {sources.note}".strip()
    return Table(header, rows, caption, folded=len(rows) > _MOST_UNFOLDED, is_text=True) if rows else None
