"""What a report and a worklist say of a measurement."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq import plots
from tfp_uq.decisions import Decisions
from tfp_uq.plots.style import significant
from tfp_uq.policy import Policy
from tfp_uq.policy.steps.spread import Spread
from tfp_uq.policy.wording import percent
from tfp_uq.predictions import Predictions
from tfp_uq.report import shares
from tfp_uq.report.reporter import Reporter
from tfp_uq.report.sections import metrics_table
from tfp_uq.report.statistics import Statistics
from tfp_uq.report.style import Planned
from tfp_uq.tasks.measurement.agreement import is_covered, limits_of_agreement, ranges_of
from tfp_uq.tasks.measurement.coding import rounded


class MeasurementReporter(Reporter):
    headline = ("mae", "bias", "interval_coverage", "interval_width")
    legend = "In brackets is the interval. A and E are the aleatoric and epistemic variances."

    @property
    def counts_errors(self) -> bool:
        return self.task.counts_errors

    def sentences(
        self, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
    ) -> list[str]:
        def amount(name: str) -> str:
            value, low, high = statistics.scores.loc[name]
            return rounded(value) + ("" if np.isnan(low) else f" ({rounded(low)} to {rounded(high)})")

        lines = [
            f"On {of}, the mean absolute error is {amount('mae')}, where always answering their median would give "
            f"{rounded(_without_a_model(cases))}. The bias, predicted minus true, is {amount('bias')}. Ranges are 95% "
            "intervals."
        ]
        if cases.interval is not None:
            ends = [is_covered(cases)[rows].mean() for rows in ranges_of(cases.labels)]
            lines.append(
                f"The intervals hold the true value in {figure('interval_coverage')} of cases: in {ends[0]:.0%} of the "
                f"lowest tenth of true values, and {ends[-1]:.0%} of the highest. Their mean width is "
                f"{amount('interval_width')}."
            )
        return lines + self._of_referral(cases, policy, figure)

    def _of_referral(self, cases: Decisions, policy: Policy, figure: Callable[..., str]) -> list[str]:
        spread, goals = policy.step(Spread), policy.goals
        if cases.refer is None:
            return ["No referral rule applies here, so nothing is promised about how far off a prediction is."]
        lines = ["Every case goes to a person."]
        if not cases.refer.all():
            lines = [f"{cases.refer.sum():,} cases ({cases.refer.mean():.1%}) go to a person."]
        if self.counts_errors and not cases.refer.all():
            off = f"{figure('kept_error')} are more than {self.task.roles.tolerance:g} off"
            lines[0] += f" Of the other {(~cases.refer).sum():,}, {off}."
        if spread is None or goals is None or not goals.bounded:
            return lines
        suggestion = (
            f"Validation cases suggest a tolerance of {spread.suggested:g}: `tfp-uq policy STUDY --tolerance "
            f"{spread.suggested:g}` tries to certify it, without training again."
        )
        if goals.tolerance is None:
            return [*lines, f"With no --tolerance, only unfamiliar cases are referred. {suggestion}"]
        return lines + [suggestion] * (bool(cases.refer.all()) and spread.suggested > goals.tolerance)

    def cautions(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
        cautions, scores = [], statistics.scores
        if scores.value["mae"] >= 0.98 * _without_a_model(cases) > 0:
            cautions.append("The model may have collapsed: it is no better than one answer for all cases.")
        if policy.goals and scores.high.get("interval_coverage", 1) < policy.goals.coverage:
            cautions.append(
                f"The intervals cover fewer than {percent(policy.goals.coverage)} of these cases, by more than chance "
                "explains, so do not rely on them for such patients. `tfp-uq adapt` sets intervals for them."
            )
        return cautions

    def numbers(self, raw: Predictions, cases: Decisions) -> dict[str, Any]:
        return {"limits_of_agreement": limits_of_agreement(cases)[1:]}

    def of_each_case(self, cases: Decisions) -> dict[str, np.ndarray]:
        covered = {} if cases.interval is None else {"interval_coverage": is_covered(cases)}
        return {"mae": self.task.figures(cases.prediction, cases.labels), **covered, **super().of_each_case(cases)}

    def shares(self, cases: Decisions) -> shares.Rows:
        values, places = self.of_each_case(cases), np.arange(len(cases))
        titles = {"interval_coverage": "Covered", "kept": "Kept", "kept_error": "Error among kept"}
        return {
            f"{name} {rounded(own[rows].min())} to {rounded(own[rows].max())}": {
                title: (values[metric] == 1, np.isin(places, rows) & ~np.isnan(values[metric]))
                for metric, title in titles.items()
                if metric in values
            }
            for name, own in (("True", cases.labels), ("Predicted", cases.prediction))
            for rows in ranges_of(own)
        }

    def performance(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        band = f" The grey band is the tolerance of {self.task.roles.tolerance:g}." * self.counts_errors
        return [
            metrics_table(cases, statistics, "For a number, that one is as extreme as any case that was seen."),
            Planned(
                "agreement",
                [partial(plots.predicted_against_true, cases), partial(plots.bland_altman, cases)],
                f"Predicted against true, and a Bland-Altman plot.{band} The limits of agreement lie 1.96 standard "
                "deviations of the error from the bias, and hold about 95% of errors.",
                "A cloud that is flatter than the diagonal shows regression to the mean: low values are predicted too "
                "high, and high ones too low.",
                height=4,
            ),
        ]

    def calibration(self, raw: Predictions, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        coverage, source = policy.goals.coverage if policy.goals else None, next(iter(statistics.shares))
        reported = shares.Sources({source: cases})
        return [
            Planned(
                "coverage",
                [partial(plots.coverage_by_range, cases, by_truth, coverage) for by_truth in (True, False)],
                "Coverage in the lowest and the highest tenth and in three ranges between, with 95% intervals.",
                "A range whose whole interval lies under the dotted line is covered less often than was asked.",
            ),
            shares.table({source: statistics.shares[source]}, reported, "Range", "By range of each value."),
        ]

    def captions(self, cases: Decisions) -> list[str]:
        return [
            f"True: {rounded(row['label'])}\nPredicted: {self.task.caption(row, 0)}\nA {significant(row['aleatoric'])}"
            + ("" if np.isnan(row["epistemic"]) else f"  E {significant(row['epistemic'])}")
            for row in cases.to_frame().to_dict("records")
        ]

    def kinds(self, cases: Decisions) -> dict[str, np.ndarray]:
        middle = float(np.median(cases.labels))
        return {f"Up to {rounded(middle)}": cases.labels <= middle, f"Over {rounded(middle)}": cases.labels > middle}

    def describe_task(self) -> str:
        return f"The task was to predict {self.task.coding}."

    def methods(self, policy: Policy) -> list[str]:
        correction = spread.caveat(policy) if (spread := policy.step(Spread)) else None
        return [
            "The predicted standard deviation was recalibrated on the validation cases.",
            *filter(None, [correction]),
        ]

    @property
    def verdicts(self) -> tuple[str, str]:
        return f"answered, and at most {self.task.roles.tolerance:g} off", "answered, and further off"

    def urgency(self, table: pd.DataFrame) -> np.ndarray:
        return table[["aleatoric", "epistemic"]].astype(float).sum(axis=1).to_numpy()

    @property
    def order(self) -> str:
        return "by doubt, the greatest first"

    def card(self, row: Mapping[str, Any], urgency: float) -> dict[str, str]:
        return {"Prediction": self.task.caption(row, 0)}


def _without_a_model(cases: Decisions) -> float:
    return float(np.abs(cases.labels - np.median(cases.labels)).mean())
