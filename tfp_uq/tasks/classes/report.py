"""What a report and a worklist say of one class for each case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.errors import listing
from tfp_uq.evaluation.resampling import calibration_line
from tfp_uq.plots.probabilities import Risks, commonest_risks, judged_risks
from tfp_uq.plots.style import short, significant
from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions, patient_numbers
from tfp_uq.report import figures, reporter, shares
from tfp_uq.report.page import Table, chance
from tfp_uq.report.sections import metrics_table
from tfp_uq.report.statistics import Statistics, means_by

_MOST_CLASSES_NAMED = 12


class Reporter(reporter.Reporter):
    outputs: ClassVar[str] = "classes"  # as a paper calls the task's names
    headline: ClassVar[tuple[str, ...]] = ("accuracy", "sensitivity", "specificity", "auc")
    legend: ClassVar[str] = "p is the decided class's probability; A and E are aleatoric and epistemic uncertainty."
    has_slide_maps: ClassVar[bool] = True

    def sentences(
        self, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
    ) -> list[str]:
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
            for name, own in list(statistics.sources.cases.items())[1:] if policy.bounds or policy.groups else ():
                lines[-1] += (
                    f" Of the {name} cases, which certified the rule: {listing(_cleared(own), _MOST_CLASSES_NAMED)}."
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

    def numbers(self, raw: Predictions, cases: Decisions) -> dict[str, Any]:
        def ece(results: Predictions | Decisions) -> dict[str, Any]:
            error = evaluation.calibration_error(results)
            return {name: getattr(error, name) for name in ("value", "variant", "bins", "cases", "noise_floor")}

        patients, stated, lines = patient_numbers(cases.calibrated), self.stated_risks(cases), {}
        for name, risk in commonest_risks(cases).items() if judged_risks(cases) else ():
            lines[name] = calibration_line(*risk, patients[stated[name][1] >= 0]).to_dict("index")
        kept = None if cases.refer is None or cases.refer.all() else cases[~cases.refer]
        return {
            "calibration_error": {"before": ece(raw), "after": ece(cases)},
            "calibration_line": lines,
            "by_class": self.by_class(cases),
            "confusion_matrix": evaluation.confusion_matrix(cases).to_numpy(),
            "confusion_matrix_kept": kept and evaluation.confusion_matrix(kept).to_numpy(),
        }

    def of_each_case(self, cases: Decisions) -> dict[str, np.ndarray]:
        task, labels = self.task, cases.labels
        found = {"accuracy": task.coding.is_exact(cases.prediction, labels), **super().of_each_case(cases)}
        if cases.refer is not None and task.knows_disease:
            cleared = ~cases.refer & (task.missed(cases.prediction, labels) > 0)
            found["missed"] = np.where(task.diseased(labels), cleared, np.nan)
        if cases.prediction_set is not None:
            found["set_coverage"] = (cases.prediction_set >= task.coding.present(labels)).all(axis=1)
        return found

    def shares(self, cases: Decisions) -> shares.Rows:
        values = self.of_each_case(cases)
        counted = {
            evaluation.METRICS[name].title: (values[name] == 1, ~np.isnan(values[name]))
            for name in ("accuracy", "kept", "kept_error", "missed", "set_coverage")
            if name in values
        }
        if cases.refer is not None and not self.task.knows_disease:  # which is then what the promise is about
            counted["Kept and wrong"] = ~cases.refer & cases.wrong, np.ones(len(cases), bool)
        return {
            name: {title: (events, among & own) for title, (events, among) in counted.items()}
            for name, own in zip(self.task.names, self.task.coding.present(cases.labels).T, strict=True)
        }

    def performance(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        note = (
            "Sensitivity, specificity, precision and NPV are of disease against no disease. F1, ROC-AUC and average "
            "precision are means over the classes. "
        ) * (len(cases.class_names) > 2)
        caption = (
            "Each true class. The error among a class's few kept cases can be high even where only a small "
            "share of all its cases is kept and wrong."
        )
        return [
            metrics_table(cases, statistics, f"{note}The Brier score sums over classes. {self.of_metrics(cases)}"),
            shares.table(statistics.shares, statistics.sources, "True class", caption),
            figures.confusion(cases),
            figures.curves(cases, self.task.knows_disease),
        ]

    def of_metrics(self, cases: Decisions) -> str:
        return f"AURC and AUGRC are the top probability's. ECE is {evaluation.calibration_error(cases)}."

    def calibration(self, raw: Predictions, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        lines = statistics.own["calibration_line"]
        curves = [figures.calibration(cases, list(lines)), _lines(lines)] if lines else []
        return [*curves, figures.reliability(raw, cases, policy.temperature != 1)]

    def stated_risks(self, cases: Decisions) -> Risks:
        task = self.task
        are_called_so = all(name.casefold().startswith("class") for name in task.names)
        named = {
            "Class " * (not are_called_so) + name: (cases.probabilities[:, at], cases.labels == at)
            for at, name in enumerate(task.names)
        }
        if len(named) == 2:
            return dict([list(named.items())[task.thresholded]])
        if not task.knows_disease:
            return named
        return {"Any disease": (task.risk(cases.probabilities), task.diseased(cases.labels)), **named}

    def captions(self, cases: Decisions) -> list[str]:
        texts = (self.task.coding.texts(labels) for labels in (cases.labels, cases.prediction))
        return [
            f"True: {short(true or 'nothing', 22)}\nDecided: {short(decided or 'nothing', 22)}\n"
            f"p {'>0.99' if doubt < 0.005 else format(1 - doubt, '.2f')}  A {significant(aleatoric)}"
            + ("" if np.isnan(epistemic) else f"  E {significant(epistemic)}")
            for true, decided, doubt, aleatoric, epistemic in zip(
                *texts, cases.score("decision"), cases.aleatoric, cases.epistemic, strict=True
            )
        ]

    def kinds(self, cases: Decisions) -> dict[str, np.ndarray]:
        present: Any = self.task.coding.present(cases.labels)
        named = {f" {short(name)}": own for name, own in zip(self.task.names, present.T, strict=True)}
        return ({} if present.any(axis=1).all() else {"No finding": ~present.any(axis=1)}) | named

    def describe_task(self) -> str:
        return f"The task had {len(self.task.names)} {self.outputs} ({listing(self.task.names, 40)})."

    def methods(self, policy: Policy) -> list[str]:
        task = self.task
        scaling = "temperature scaling" + " and a logistic correction for each finding" * (policy.scaling is not None)
        sentences = [f"Probabilities were calibrated on the validation cases by {scaling}."]
        if policy.scaling is None and policy.operating_point is not None:
            sentences.append(
                f"'{task.names[task.thresholded]}' was decided from a probability of {policy.operating_point:.3g}, "
                "which was set on the validation cases."
            )
        is_nearest = task.distances is not None and not task.roles.decides_likeliest
        return sentences + ["The grade nearest the expected grade was decided."] * is_nearest

    def dots(self) -> str:
        task, off = self.task, self.task.roles.tolerance
        text = f" A decision counts as right if it is off by at most {off} in grade." * bool(off)
        is_by_grade = task.knows_disease and task.distances is not None and not task.roles.screens
        return text + " A disease is missed when it is given a healthy grade." * is_by_grade

    def urgency(self, table: pd.DataFrame) -> np.ndarray:
        probabilities = table[[f"p_{name}" for name in self.task.names]].to_numpy(float)
        return self.task.risk(probabilities) if self.task.knows_disease else 1 - probabilities.max(axis=1)

    @property
    def order(self) -> str:
        if self.task.knows_disease:
            return "by probability of disease, the highest first"
        return "by doubt, the greatest first, since the study does not say which classes are disease"

    def card(self, row: Mapping[str, Any], urgency: float) -> dict[str, str]:
        own = row[f"p_{row['prediction']}"]
        is_likeliest = own >= max(row[f"p_{name}"] for name in self.task.names)  # not so under an operating point
        likely = {"Likely class" if is_likeliest else "Called": f"{row['prediction']} ({chance(own)})"}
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
    each = _cleared(cases)
    return f" By disease: {listing(each, _MOST_CLASSES_NAMED)}." * (len(each) > 1)


def _cleared(cases: Decisions) -> list[str]:
    assert cases.refer is not None
    each, labels = [], cases.labels
    for risk in cases.task.risks():
        if risk.about is not None and (own := risk.about(labels)).any():
            cleared = own & ~cases.refer & risk.harm(cases.prediction, labels)
            each.append((-cleared.sum() / own.sum(), f"{risk.subject} {cleared.sum():,} of {own.sum():,}"))
    return [text for _, text in sorted(each)]


def _lines(lines: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Table:
    def cell(value: float, low: float, high: float) -> str:
        span = "" if np.isnan(low) else f" ({low:z.2f}\u00a0to\u00a0{high:z.2f})"
        return "undefined" if np.isnan(value) else f"{value:z.2f}{span}"

    rows = [[name, *(cell(**part) for part in line.values())] for name, line in lines.items()]
    caption = (
        "With 95% intervals. A well calibrated risk has a slope of 1 and an intercept of 0. A slope under 1 means that "
        "the risks are too extreme, and an intercept over 0 that they are too low on the whole."
    )
    return Table(["Risk of", "Calibration slope", "Calibration intercept"], rows, caption)
