"""What a report and a worklist say of one class for each case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions
from tfp_uq.errors import listing
from tfp_uq.evaluation import METRICS
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import cases_noun
from tfp_uq.report import performance_figures
from tfp_uq.report.calibration import Risks
from tfp_uq.report.page import Table, chance, number
from tfp_uq.report.sections import metrics_table
from tfp_uq.report.statistics import Statistics, means_by
from tfp_uq.tasks.task import Task

_MOST_CLASSES_NAMED = 12


class Reporter:
    """
    Attributes:
        outputs: What the task's names are called in a paper.
        meanings: What must be said wherever its metrics are compared.
        legend: What a gallery's caption adds.
    """

    outputs: ClassVar[str] = "classes"
    meanings: ClassVar[str] = ""
    legend: ClassVar[str] = ""
    has_slide_maps: ClassVar[bool] = True

    def __init__(self, task: Task) -> None:
        self.task = task

    def sentences(
        self, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
    ) -> list[str]:
        """The summary. `figure` words a metric with its interval, and `of` the cases."""
        task = self.task
        lines = [
            f"On {of}, the model is right in {figure('accuracy')} of cases, "
            f"and its ROC-AUC is {figure('auc', '.3f')}. Ranges are 95% intervals."
        ]
        if "quadratic_kappa" in statistics.scores.index:
            lines.append(f"Its quadratic kappa is {figure('quadratic_kappa', '.3f')}. {task.what_is_an_error}".strip())
        if task.knows_disease:
            diseases = [risk.subject for risk in task.risks() if risk.subject]
            lines.append(
                f"Taking {'any of ' * (len(diseases) > 1)}{listing(diseases, _MOST_CLASSES_NAMED)} as the disease, its "
                f"sensitivity is {figure('sensitivity')} and its specificity {figure('specificity')}."
            )
        diseased, missed = task.diseased(cases.labels), task.missed(cases.prediction, cases.labels)
        if cases.refer is None:
            lines.append("No referral rule applies here, so nothing is promised about new patients.")
        elif cases.refer.all():
            lines.append("Every case goes to a person.")
        if cases.refer is None or cases.refer.all():
            if task.knows_disease:
                lines.append(f"Without review, {missed.sum():,} of {diseased.sum():,} diseased cases would be missed.")
            return lines
        lines.append(
            f"{cases.refer.sum():,} cases ({cases.refer.mean():.1%}) go to a person. Among the other "
            f"{(~cases.refer).sum():,}, the error is {figure('kept_error')}."
        )
        lines.append(_by_class(cases))
        if task.knows_disease:
            lines.append(
                f"{(missed & ~cases.refer).sum():,} of {diseased.sum():,} diseased cases would be missed, cleared "
                f"without review: {figure('missed')}.{_by_disease(cases)}"
            )
        return lines

    def cautions(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
        cautions, scores = [], statistics.scores
        if len(cases.class_names) == 2 and (advice := self.task.unknown_roles):
            cautions.append(advice)
        present = np.unique(cases.labels)
        if len(present) > 1 and len(np.unique(cases.prediction)) == 1:
            cautions.append(
                f"The model has collapsed: it answers '{cases.class_names[cases.prediction[0]]}' for every case."
            )
        elif scores.low["auc"] <= 0.5 and scores.value["auc"] < 0.65:
            cautions.append("The model may have collapsed: it is not clearly better than chance.")
        if absent := [name for at, name in enumerate(cases.class_names) if at not in present]:
            cautions.append(f"No case here is of class {listing(absent)}, so some figures are undefined.")
        return cautions

    def by_class(self, cases: Decisions) -> pd.DataFrame:
        return means_by(cases, self.task.coding.texts(cases.labels)).reindex(cases.class_names).fillna({"cases": 0})

    def performance(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        note = (
            "Sensitivity, specificity, precision and NPV are of disease against no disease. F1, ROC-AUC and average "
            "precision are means over the classes. "
        ) * (len(cases.class_names) > 2)
        return [
            metrics_table(cases, statistics, f"{note}The Brier score sums over classes."),
            _classes(statistics.classes, cases_noun(policy).capitalize()),
            performance_figures.confusion(cases),
            performance_figures.curves(cases),
        ]

    def stated_risks(self, cases: Decisions) -> Risks:
        task = self.task
        each = {name: (cases.probabilities[:, at], cases.labels == at) for at, name in enumerate(task.names)}
        if len(each) == 2:
            return {f"Class {task.names[task.thresholded]}": each[task.names[task.thresholded]]}
        named = {f"Class {name}": risk for name, risk in each.items()}
        if not task.knows_disease:
            return named
        return {"Any disease": (task.risk(cases.probabilities), task.diseased(cases.labels)), **named}

    def methods(self) -> list[str]:
        """What a paper should say of how a case was decided."""
        is_nearest = self.task.distances is not None and not self.task.roles.decides_likeliest
        return ["The grade nearest the expected grade was decided."] * is_nearest

    def dots(self) -> str:
        """What the caption of the thousand dots adds."""
        task, off = self.task, self.task.roles.tolerance
        text = f" A decision counts as right if it is off by at most {off} in grade." * bool(off)
        is_by_grade = task.knows_disease and task.distances is not None and not task.roles.screens
        return text + " A disease is missed when it is given a healthy grade." * is_by_grade

    def card(self, row: Mapping[str, Any], urgency: float) -> dict[str, str]:
        """What a worklist says of a row of the predictions table."""
        likely = {"Likely class": f"{row['prediction']} ({chance(row['p_' + str(row['prediction'])])})"}
        return likely | ({"Disease": chance(urgency)} if self.task.knows_disease else {})


def _kept_and_wrong(cases: Decisions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each true class, its cases, those kept, and the errors among those."""
    assert cases.refer is not None
    total, kept, wrong = (
        np.bincount(cases.labels, which, len(cases.class_names)).astype(int)
        for which in (None, ~cases.refer, ~cases.refer & cases.wrong)
    )
    return total, kept, wrong


def _by_class(cases: Decisions) -> str:
    total, kept, wrong = _kept_and_wrong(cases)
    shown = np.flatnonzero(total)
    opening = "By true class"
    if len(shown) > _MOST_CLASSES_NAMED:
        shown = np.argsort(-wrong / np.maximum(kept, 1), kind="stable")[:_MOST_CLASSES_NAMED]
        opening = f"For the {len(shown)} true classes with the highest error"
    parts = (
        f"'{cases.class_names[at]}' "
        + (f"{kept[at] / total[at]:.0%} kept, {wrong[at] / kept[at]:.1%} of those wrong" if kept[at] else "none kept")
        for at in shown.tolist()
    )
    return f"{opening}: {'; '.join(parts)}."


def _by_disease(cases: Decisions) -> str:
    assert cases.refer is not None
    each, labels = [], cases.labels
    for risk in cases.task.risks():
        if risk.about is not None and (own := risk.about(labels)).any():
            cleared = own & ~cases.refer & risk.harm(cases.prediction, labels)
            each.append((-cleared.sum() / own.sum(), f"{risk.subject} {cleared.sum():,} of {own.sum():,}"))
    return f" By disease: {listing((text for _, text in sorted(each)), _MOST_CLASSES_NAMED)}." * (len(each) > 1)


def _classes(classes: pd.DataFrame, noun: str) -> Table:
    names = list(classes.columns[1:])
    rows = [[name, f"{row.cases:,.0f}", *(number(at, row[at]) for at in names)] for name, row in classes.iterrows()]
    caption = (
        "Each true class. The error among a class's few kept cases can be high even where, as promised, only a small "
        "share of all its cases is kept and wrong."
    )
    return Table(["True class", noun, *(METRICS[name].title for name in names)], rows, caption)
