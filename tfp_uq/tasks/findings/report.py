"""What a report says of several labels: a row for each, their curves, and its opening sentences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.errors import listing
from tfp_uq.evaluation.calibration import BINS, calibration_of
from tfp_uq.io.names import SEPARATOR
from tfp_uq.plots.probabilities import Risks
from tfp_uq.policy import Policy
from tfp_uq.predictions import patient_numbers
from tfp_uq.report import figures, shares
from tfp_uq.report.page import Table, chance
from tfp_uq.report.sections import metrics_table
from tfp_uq.report.statistics import Statistics
from tfp_uq.tasks.classes.report import Reporter

FEWEST_TO_JUDGE = 20  # patients with a finding
_MOST_NAMED = 14

_TITLES = {
    "accuracy": "Cases with every finding right",
    "kept_error": "Kept cases with a wrong finding",
    "missed": "Findings missed and not referred",
    "set_coverage": "True findings not ruled out",
    "set_size": "Findings left open in a case",
}


class FindingsReporter(Reporter):
    outputs: ClassVar[str] = "findings, of which a case can have several"
    has_slide_maps: ClassVar[bool] = False  # a map has one colour for a patch
    legend: ClassVar[str] = (
        "p is the probability of the least settled finding's outcome, and any map is of the likeliest finding. A and E "
        "are aleatoric and epistemic uncertainty."
    )
    meanings: ClassVar[str] = (
        "With several labels, accuracy is the share of cases with every finding right. Sensitivity, specificity, "
        "precision and NPV are of any finding against none. The other figures of a class, and the Brier score, are "
        "means over findings, and NLL is their sum."
    )

    def by_class(self, cases: Decisions) -> pd.DataFrame:
        """A row for each label: its counts, and each figure with its `_low` and `_high`."""
        labels, patients = cases.labels, patient_numbers(cases.calibrated)
        table = pd.DataFrame(
            {"cases": (labels == 1).sum(axis=0), "unknown": (labels < 0).sum(axis=0)}, list(cases.class_names)
        )
        table["too_few"] = [len(np.unique(patients[own])) < FEWEST_TO_JUDGE for own in labels.T == 1]
        for name, found in evaluation.by_label(cases).groupby(level="figure", sort=False):
            table[[name, f"{name}_low", f"{name}_high"]] = found.to_numpy()
        with np.errstate(invalid="ignore"):
            table["ece_noise_floor"] = [
                calibration_of(stated[own >= 0], own[own >= 0] == 1, BINS, "").noise_floor
                if (own >= 0).any()
                else np.nan
                for stated, own in zip(cases.probabilities.T, labels.T, strict=True)
            ]
        details = cases.task.details({"draws": cases.calibrated.draw_probabilities, "in_doubt": cases.in_doubt})
        return table.assign(**{name: values.mean(axis=0) for name, values in details.items() if values is not None})

    def sentences(
        self, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
    ) -> list[str]:
        table = statistics.own["by_class"]
        task, labels, judged = cases.task, cases.labels, table.dropna(subset="auc")
        lines = [
            f"On {of}, the mean ROC-AUC over {len(judged)} findings is {figure('auc', '.3f')}, and all of a case's "
            f"findings are right in {figure('accuracy')}. Ranges are 95% intervals."
        ]
        if len(judged):
            lowest = (f"{name!r} {auc:.3f}" for name, auc in judged.auc.sort_values(kind="stable").items())
            lines.append(f"ROC-AUC, the lowest first: {listing(lowest, _MOST_NAMED)}.")
        if unknown := int(table.unknown.sum()):
            lines.append(f"{unknown:,} of these cases' labels are unknown, and count in no figure.")
        findings, missed = task.findings(labels).sum(), task.missed(cases.prediction, labels)
        if cases.refer is None or cases.refer.all():
            opening = (
                "No referral rule applies here, so nothing is promised."
                if cases.refer is None
                else "Every case goes to a person."
            )
            lines.append(f"{opening} Without review, {missed.sum():,} of {findings:,} true findings would be missed.")
        else:
            lines.append(
                f"{cases.refer.sum():,} cases ({cases.refer.mean():.1%}) go to a person. Of the other "
                f"{(~cases.refer).sum():,}, {figure('kept_error')} have a wrong finding. "
                f"{missed[~cases.refer].sum():,} of {findings:,} true findings would be missed and not referred: "
                f"{figure('missed')}."
            )
        if "ruled_out" in table and (table.ruled_out > 0).any():
            each = (
                f"{name!r} in {row.ruled_out:.0%} of cases ({_missed(row)} missed)"
                for name, row in table[table.ruled_out > 0].sort_values("ruled_out", ascending=False).iterrows()
            )
            lines.append(f"Ruled out: {listing(each, _MOST_NAMED)}.")
        return lines

    def cautions(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
        def named(rows: pd.DataFrame) -> str:
            return listing(map(repr, rows.index), 30)

        said, table = [], statistics.own["by_class"]
        if len(few := table[table.too_few]):
            counts = listing((f"{name!r} ({count:,})" for name, count in few.cases.items()), 30)
            said.append(
                f"Too few of these patients, under {FEWEST_TO_JUDGE}, have these findings to judge them: {counts}."
            )
        if len(undefined := table[table.auc.isna()]):
            said.append(
                f"These cases have only one outcome of {named(undefined)}, so means over findings leave that out."
            )
        if len(weak := table[~table.too_few & (table.auc_low <= 0.5)]):
            said.append(f"For {named(weak)}, the model is not clearly better than chance.")
        if policy.rule_out_bound is not None and len(over := table[table.missed > policy.rule_out_bound.target]):
            counts = listing((f"{name!r} ({_missed(row)})" for name, row in over.iterrows()), 30)
            why = (
                "That is more than chance explains, so these patients may differ from the calibration patients."
                if (over.missed_low > policy.rule_out_bound.target).any()
                else "With this few true cases, that can be chance."
            )
            said.append(f"Rule-out missed over {100 * policy.rule_out_bound.target:g}% here for {counts}. {why}")
        return said

    def shares(self, cases: Decisions) -> shares.Rows:
        rows = {}
        for at, (name, truth, decided) in enumerate(
            zip(self.task.names, cases.labels.T, cases.prediction.T, strict=True)
        ):
            rows[name] = {"Sensitivity": (decided == 1, truth == 1), "Specificity": (decided == 0, truth == 0)}
            if cases.refer is not None:
                rows[name]["Missed and not referred"] = (decided == 0) & ~cases.refer, truth == 1
            if cases.prediction_set is not None:
                rows[name]["Wrongly ruled out"] = ~cases.prediction_set[:, at], truth == 1
        return rows

    def performance(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        table = statistics.own["by_class"]
        caption = "Each finding at its own threshold. Sensitivity and specificity are before any referral."
        return [
            _findings(table, policy),
            shares.table(statistics.shares, statistics.sources, "Finding", caption),
            _doubts(table),
            _kept_outcomes(cases),
            figures.curves(cases, has_benefit=False),
            metrics_table(cases, statistics, f"{self.meanings} {self.of_metrics(cases)}", _TITLES),
        ]

    def stated_risks(self, cases: Decisions) -> Risks:
        return {name: (cases.probabilities[:, at], cases.labels[:, at]) for at, name in enumerate(self.task.names)}

    def card(self, row: Mapping[str, Any], urgency: float) -> dict[str, str]:
        def listed(column: str) -> str:
            names = filter(None, str(row[column] or "").split(SEPARATOR))
            return ", ".join(f"{name} ({chance(row[f'p_{name}'])})" for name in names) or "nothing"

        return {"Found": listed("prediction"), "In doubt": listed("in_doubt")}


def _missed(row: pd.Series) -> str:
    return f"{round(row.missed * row.cases) if row.cases else 0:,} of {row.cases:,.0f}"


def _cell(row: pd.Series, name: str, style: str) -> str:
    value, low, high = (row[name + end] for end in ("", "_low", "_high"))
    if np.isnan(value):
        return "undefined"
    return f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}}\u00a0to\u00a0{high:{style}})")


def _findings(table: pd.DataFrame, policy: Policy) -> Table:
    header = ["Finding", "True cases", "ROC-AUC", "Average precision", "ECE (noise alone)"]
    rows = [
        [
            f"{name}{' (too few to judge)' * row.too_few}",
            f"{row.cases:,}" + (f" ({row.unknown:,} unknown)" if row.unknown else ""),
            _cell(row, "auc", ".3f"),
            _cell(row, "average_precision", ".3f"),
            "undefined" if np.isnan(row.ece) else f"{row.ece:.3f} ({row.ece_noise_floor:.3f})",
        ]
        for name, row in table.iterrows()
    ]
    if "ruled_out" in table:
        header += ["Ruled out", "Missed by that"]
        certified = policy.rule_out_bound.upper if policy.rule_out_bound else [1.0] * len(table)
        for cells, (_, row), upper in zip(rows, table.iterrows(), certified, strict=True):
            cells += (
                [_cell(row, "ruled_out", ".0%"), f"{_missed(row)}: {_cell(row, 'missed', '.0%')}"]
                if upper
                else ["not certified", ""]
            )
    caption = (
        "Each finding, with 95% intervals, over the cases where its truth is known. ECE is that of its probability, in "
        f"{BINS} equal-width bins, beside what a perfectly calibrated model would score on as many cases."
    )
    return Table(header, rows, caption)


def _doubts(table: pd.DataFrame) -> Table:
    means = {
        "in_doubt": ("In doubt", ".0%"),
        "aleatoric": ("Mean aleatoric", ".2g"),
        "epistemic": ("Mean epistemic", ".2g"),
    }
    shown = {name: look for name, look in means.items() if name in table and table[name].notna().any()}
    rows = [[name, *(f"{row[at]:{style}}" for at, (_, style) in shown.items())] for name, row in table.iterrows()]
    caption = "Each finding's uncertainty."
    caption += " In doubt is the share of cases whose referral names it." * ("in_doubt" in shown)
    return Table(["Finding", *(title for title, _ in shown.values())], rows, caption)


def _kept_outcomes(cases: Decisions) -> Table | None:
    if cases.refer is None or cases.refer.all():
        return None
    counts = evaluation.confusion_matrix(cases[~cases.refer])
    header = ["Finding", *(name.replace("_", " ").capitalize() for name in counts)]
    rows = [[name, *(f"{count:,}" for count in row)] for name, row in counts.iterrows()]
    return Table(header, rows, "The outcomes of each finding after referral, among the kept cases.")
