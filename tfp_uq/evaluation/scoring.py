"""Classification metrics."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.labels import label_measures
from tfp_uq.evaluation.measures import Measure, Sample
from tfp_uq.evaluation.table import METRICS
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Labels, Task


def metrics(results: Predictions | Decisions) -> dict[str, float]:
    """Every metric, by name. One that these cases cannot give is NaN.

    `sensitivity`, `specificity`, `precision` (the positive predictive value) and `npv` are of any disease against
    none, and are undefined unless a class is known to be healthy. With two classes, `f1`, `auc` and `average_precision`
    are the disease's. With more, they and `macro_precision` are macro averages: means of each class against the rest,
    which are undefined if a class is absent. `brier` sums over classes, so with two it is twice
    the one-column score. `aurc` and `augrc` are the top probability's. Decisions add `kept`, `kept_error`,
    `missed`, `unfamiliar`, `set_coverage` and `set_size`, as far as their policy defines them.

    With several labels, `accuracy` is the share of cases with every finding right, `missed` and `set_coverage` count
    findings, and the macro averages are over the labels that are both present and absent among these cases.
    """
    cases = as_decisions(results)
    return Scorer(cases)(np.ones(len(cases)))


def confusion_matrix(results: Predictions | Decisions) -> pd.DataFrame:
    """Counts, with true classes as rows and decided ones as columns. With several labels, each one's four outcomes."""
    cases = as_decisions(results)
    return _confusion(cases.task, cases)


@functools.singledispatch
def _confusion(task: Task, cases: Decisions) -> pd.DataFrame:
    names = list(cases.class_names)
    counts = np.bincount(cases.labels * len(names) + cases.prediction, minlength=len(names) ** 2)
    return pd.DataFrame(counts.reshape(len(names), -1), pd.Index(names, name="true"), pd.Index(names, name="decided"))


@_confusion.register
def _confusion_of_labels(task: Labels, cases: Decisions) -> pd.DataFrame:
    outcomes = {"true_positive": (1, 1), "false_negative": (1, 0), "false_positive": (0, 1), "true_negative": (0, 0)}
    counts = {
        name: ((cases.labels == true) & (cases.prediction == made)).sum(axis=0)
        for name, (true, made) in outcomes.items()
    }
    return pd.DataFrame(counts, pd.Index(task.names, name="label"))


def net_benefit(results: Predictions | Decisions, thresholds: Any = None) -> pd.DataFrame:
    """The decision curve (Vickers and Elkin, 2006): the model's net benefit and that of treating all."""
    cases = as_decisions(results)
    cases.task.check_one_class("Net benefit")
    if not cases.task.knows_disease:
        raise InputError("Net benefit needs to know the class without disease: give the policy a `healthy_class`.")
    thresholds = np.linspace(0.01, 0.99, 99) if thresholds is None else np.asarray(thresholds, dtype=float)
    diseased, risk = cases.task.diseased(cases.labels), cases.task.risk(cases.probabilities)
    true, false = (
        len(group) - np.searchsorted(np.sort(group), thresholds) for group in (risk[diseased], risk[~diseased])
    )
    odds = thresholds / (1 - thresholds)
    benefits = {"model": true - odds * false, "treat_all": diseased.sum() - odds * (~diseased).sum()}
    return pd.DataFrame(benefits, pd.Index(thresholds, name="threshold")) / len(cases)


@functools.singledispatch
def _measures(task: Task, sample: Sample) -> dict[str, Measure | None]:
    return {name: metric.measure(sample) for name, metric in METRICS.items()}


@_measures.register
def _measures_of_labels(task: Labels, sample: Sample) -> dict[str, Measure | None]:
    return label_measures(sample)


class Scorer:
    """`metrics` as a function of the weights of units: by default, of cases."""

    def __init__(self, cases: Decisions, units: np.ndarray | None = None) -> None:
        sample = Sample(cases, np.arange(len(cases)) if units is None else units)
        measures = _measures(sample.task, sample)
        self.measures = {name: measure for name, measure in measures.items() if measure is not None}

    @np.errstate(invalid="ignore", divide="ignore")
    def __call__(self, weights: np.ndarray) -> dict[str, float]:
        return {name: float(measure.value(weights[:, None])[0]) for name, measure in self.measures.items()}
