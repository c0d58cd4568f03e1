"""Every number in a report."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.resampling import aurc_intervals, groups
from tfp_uq.evaluation.selective import RiskCoverage
from tfp_uq.io.numbers import read_numbers
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions
from tfp_uq.report.background import Background
from tfp_uq.report.shares import Counted, Sources, harms

_MOST_SUBGROUPS = 60
_SUBGROUP_RESAMPLES = 400


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    scores: pd.DataFrame
    own: dict[str, Any]  # the task's
    curves: dict[str, RiskCoverage]
    aurc: pd.DataFrame | None
    sources: Sources
    shares: Counted
    harms: dict[str, Counted]  # by the subgroups' column
    patients: pd.DataFrame | None
    subgroups: dict[str, dict[str, tuple[int, pd.DataFrame]]]
    shifts: dict[str, dict[str, float]]

    @classmethod
    def of(
        cls, raw: Predictions, cases: Decisions, policy: Policy, subgroups: Sequence[str], background: Background
    ) -> Statistics:
        reporter, patients = cases.task.reporter, cases.calibrated.columns.get("patient")
        curves = _ranked_curves(cases) if reporter.counts_errors else {}
        certifying = None if background.certifying is None else policy.apply(background.certifying)
        sources = Sources.of(background.cases_are, cases, policy, certifying)
        return cls(
            evaluation.intervals(cases),
            reporter.numbers(raw, cases),
            curves,
            aurc_intervals(cases, list(curves)) if curves else None,
            sources,
            sources.count({name: reporter.shares(own) for name, own in sources.cases.items()}),
            {column: _harms_by(sources, column) for column in subgroups},
            None if patients is None else means_by(cases, patients).drop(columns="set_coverage", errors="ignore"),
            {column: _by_subgroup(sources, column) for column in subgroups},
            {
                change: _under_shift(for_lone_images(policy).apply(shifted))
                for change, shifted in background.shifts.items()
            },
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "metrics": self.scores.to_dict("index"),
            **{name: own.to_dict("index") if isinstance(own, pd.DataFrame) else own for name, own in self.own.items()},
            "risk_coverage": {
                name: {"aurc": self.curves[name].aurc, "aurc_low": low, "aurc_high": high}
                | {"augrc": self.curves[name].augrc}
                for name, (_, low, high) in (() if self.aurc is None else self.aurc.iterrows())
            },
            "shares": self.shares,
            "by_patient": None if self.patients is None else self.patients.to_dict("index"),
            "by_subgroup": {
                column: {value: {"cases": count, **scores.to_dict("index")} for value, (count, scores) in found.items()}
                for column, found in self.subgroups.items()
            },
            "missed_by_subgroup": self.harms,
            "shifts": self.shifts,
        }


def means_by(cases: Decisions, by: np.ndarray) -> pd.DataFrame:
    """The metrics that are plain means, by group: quick for any number of groups."""
    grouped = pd.DataFrame(cases.task.reporter.of_each_case(cases), dtype=float).groupby(by)
    return pd.concat([grouped.size().rename("cases"), grouped.mean()], axis=1)


def subgroup_rows(column: np.ndarray, name: str, reported: int | None = None) -> dict[str, np.ndarray]:
    """The rows of each value or, where there are many numbers, of each quartile.

    Only the first rows, which are `reported`, count towards the limit.
    """
    if len(found := groups(column[:reported])) <= _MOST_SUBGROUPS:
        return groups(column)
    values = pd.Series(read_numbers(column, name))
    if values.notna().mean() < 0.5 or name in ("patient", "file"):
        raise InputError(f"Column '{name}' has {len(found):,} values; a subgroup may have {_MOST_SUBGROUPS}.")
    quartiles = values.groupby(pd.qcut(values, 4, duplicates="drop"), observed=True)
    found = {f"{part.min():g} to {part.max():g}": part.index.to_numpy() for _, part in quartiles}
    return found | ({"": np.flatnonzero(values.isna())} if values.hasnans else {})


def _ranked_curves(cases: Decisions) -> dict[str, RiskCoverage]:
    """Of the scores worth one. Deciding for the most probable class makes `decision` the baseline again."""
    names = list(cases.score_names)
    if "top_probability" in names and np.allclose(cases.score("decision"), cases.score("top_probability"), 0, 1e-12):
        names.remove("decision")
    return {name: evaluation.risk_coverage(cases, name) for name in names}


def _groups_in(sources: Sources, column: str) -> dict[str, dict[str, np.ndarray]]:
    """Each source's rows in each group. The groups are made of all sources together, so that they agree."""
    values = [
        np.array(cases.calibrated.columns.get(column, [""] * len(cases)), object) for cases in sources.cases.values()
    ]
    ends = np.cumsum([0, *map(len, values)])
    found = subgroup_rows(np.concatenate(values), column, ends[1])
    return {
        source: {name: rows[(start <= rows) & (rows < end)] - start for name, rows in found.items()}
        for source, start, end in zip(sources.cases, ends, ends[1:], strict=False)
    }


def _harms_by(sources: Sources, column: str) -> Counted:
    return sources.count({name: harms(sources.cases[name], own) for name, own in _groups_in(sources, column).items()})


def _by_subgroup(sources: Sources, column: str) -> dict[str, tuple[int, pd.DataFrame]]:
    name, cases = next(iter(sources.cases.items()))
    return {
        value: (len(rows), evaluation.intervals(cases[rows], resamples=_SUBGROUP_RESAMPLES))
        for value, rows in _groups_in(sources, column)[name].items()
        if len(rows)
    }


def _under_shift(cases: Decisions) -> dict[str, float]:
    found = {"cases": len(cases), "aleatoric": cases.aleatoric.mean(), "epistemic": cases.epistemic.mean()}
    if cases.refer is not None:
        found["kept"] = 1 - cases.refer.mean()
    if cases.unfamiliar is not None:
        found["unfamiliar"] = cases.unfamiliar.mean()
    if "label" in cases.calibrated.columns:
        scores = evaluation.metrics(cases)
        found |= {name: scores[name] for name in (cases.task.reporter.headline[0], "kept_error") if name in scores}
    return found
