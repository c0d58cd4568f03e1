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
from tfp_uq.evaluation.calibration import CalibrationError
from tfp_uq.evaluation.resampling import aurc_intervals, groups
from tfp_uq.io.numbers import read_numbers
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions
from tfp_uq.report import calibration
from tfp_uq.report.background import Background
from tfp_uq.report.referral_figures import Curves, ranked_curves

_MOST_SUBGROUPS = 60
_SUBGROUP_RESAMPLES = 400


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    scores: pd.DataFrame
    before: CalibrationError
    after: CalibrationError
    curves: Curves
    aurc: pd.DataFrame
    lines: dict[str, pd.DataFrame]
    classes: pd.DataFrame
    patients: pd.DataFrame | None
    subgroups: dict[str, dict[str, tuple[int, pd.DataFrame]]]
    shifts: dict[str, dict[str, float]]

    @classmethod
    def of(
        cls, raw: Predictions, cases: Decisions, policy: Policy, subgroups: Sequence[str], background: Background
    ) -> Statistics:
        by_subgroup = {column: _by_subgroup(cases, column) for column in subgroups}
        patients, curves = cases.calibrated.columns.get("patient"), ranked_curves(cases)
        return cls(
            evaluation.intervals(cases),
            evaluation.calibration_error(raw),
            evaluation.calibration_error(cases),
            curves,
            aurc_intervals(cases, list(curves)),
            calibration.lines_of(cases),
            cases.task.reporter.by_class(cases),
            None if patients is None else means_by(cases, patients).drop(columns="set_coverage", errors="ignore"),
            by_subgroup,
            {
                change: _under_shift(for_lone_images(policy).apply(shifted))
                for change, shifted in background.shifts.items()
            },
        )

    def to_dict(self) -> dict[str, Any]:
        def ece(error: CalibrationError) -> dict[str, Any]:
            return {name: getattr(error, name) for name in ("value", "variant", "bins", "cases", "noise_floor")}

        return {
            "metrics": self.scores.to_dict("index"),
            "calibration_error": {"before": ece(self.before), "after": ece(self.after)},
            "calibration_line": {name: line.to_dict("index") for name, line in self.lines.items()},
            "risk_coverage": {
                name: {
                    "aurc": curve.aurc,
                    "aurc_low": self.aurc.low[name],
                    "aurc_high": self.aurc.high[name],
                    "augrc": curve.augrc,
                }
                for name, curve in self.curves.items()
            },
            "by_class": self.classes.to_dict("index"),
            "by_patient": None if self.patients is None else self.patients.to_dict("index"),
            "by_subgroup": {
                column: {value: {"cases": count, **scores.to_dict("index")} for value, (count, scores) in found.items()}
                for column, found in self.subgroups.items()
            },
            "shifts": self.shifts,
        }


def means_by(cases: Decisions, by: np.ndarray) -> pd.DataFrame:
    """The metrics that are plain means, by group: quick for any number of groups."""
    right, task = ~cases.wrong, cases.task
    columns = {"accuracy": task.coding.is_exact(cases.prediction, cases.labels)}
    if cases.refer is not None:
        columns |= {"kept": ~cases.refer, "kept_error": np.where(cases.refer, np.nan, ~right)}
        if task.knows_disease:
            cleared = ~cases.refer & (task.missed(cases.prediction, cases.labels) > 0)
            columns["missed"] = np.where(task.diseased(cases.labels), cleared, np.nan)
    if cases.unfamiliar is not None:
        columns["unfamiliar"] = cases.unfamiliar
    if cases.prediction_set is not None:
        columns["set_coverage"] = (cases.prediction_set >= task.coding.present(cases.labels)).all(axis=1)
    grouped = pd.DataFrame(columns, dtype=float).groupby(by)
    return pd.concat([grouped.size().rename("cases"), grouped.mean()], axis=1)


def subgroup_rows(column: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """The rows of each value or, where there are many numbers, of each quartile."""
    found = groups(column)
    if len(found) <= _MOST_SUBGROUPS:
        return found
    values = pd.Series(read_numbers(column, name))
    if values.notna().mean() < 0.5 or name in ("patient", "file"):
        raise InputError(f"Column '{name}' has {len(found):,} values; a subgroup may have {_MOST_SUBGROUPS}.")
    quartiles = values.groupby(pd.qcut(values, 4, duplicates="drop"), observed=True)
    found = {f"{part.min():g} to {part.max():g}": part.index.to_numpy() for _, part in quartiles}
    return found | ({"": np.flatnonzero(values.isna())} if values.hasnans else {})


def _by_subgroup(cases: Decisions, column: str) -> dict[str, tuple[int, pd.DataFrame]]:
    return {
        value: (len(rows), evaluation.intervals(cases[rows], resamples=_SUBGROUP_RESAMPLES))
        for value, rows in subgroup_rows(cases.calibrated.columns[column], column).items()
    }


def _under_shift(cases: Decisions) -> dict[str, float]:
    found = {"cases": len(cases), "aleatoric": cases.aleatoric.mean(), "epistemic": cases.epistemic.mean()}
    if cases.refer is not None:
        found["kept"] = 1 - cases.refer.mean()
    if cases.unfamiliar is not None:
        found["unfamiliar"] = cases.unfamiliar.mean()
    if "label" in cases.calibrated.columns:
        scores = evaluation.metrics(cases)
        found |= {name: scores[name] for name in ("accuracy", "kept_error") if name in scores}
    return found
