"""Classification metrics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.measures import Sample
from tfp_uq.predictions import Predictions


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
    return cases.task.metrics.confusion(cases)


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


class Scorer:
    """`metrics` as a function of the weights of units: by default, of cases."""

    def __init__(self, cases: Decisions, units: np.ndarray | None = None) -> None:
        sample = Sample(cases, np.arange(len(cases)) if units is None else units)
        measures = sample.task.metrics.measures(sample)
        self.measures = {name: measure for name, measure in measures.items() if measure is not None}

    @np.errstate(invalid="ignore", divide="ignore")
    def __call__(self, weights: np.ndarray) -> dict[str, float]:
        return {name: float(measure.value(weights[:, None])[0]) for name, measure in self.measures.items()}
