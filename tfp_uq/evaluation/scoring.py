"""Classification metrics.

scikit-learn sorts and checks its input at every call, which a thousand resamples cannot afford. Here the
sorting is done once, and a resample is a set of case weights. The tests hold each metric to scikit-learn's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.calibration import BINS, confidence_bins
from tfp_uq.evaluation.selective import areas
from tfp_uq.predictions import Predictions


def metrics(results: Predictions | Decisions) -> dict[str, float]:
    """Every metric, by name. One that these cases cannot give is NaN.

    With two classes, `sensitivity`, `specificity`, `precision`, `npv`, `f1`, `auc` and `average_precision`
    are the positive class's. With more they are macro averages of each class against the rest, and are
    undefined if a class is absent. `brier` sums over classes, so with two it is twice the one-column score.
    `aurc` and `augrc` are the top probability's. Decisions add `kept`, `kept_error`, `missed`, `unfamiliar`,
    `set_coverage` and `set_size`, as far as their policy defines them.
    """
    cases = as_decisions(results)
    return Scorer(cases)(np.ones(len(cases)))


def confusion_matrix(results: Predictions | Decisions) -> pd.DataFrame:
    """Counts, with true classes as rows and decided ones as columns."""
    cases = as_decisions(results)
    names = list(cases.class_names)
    counts = np.bincount(cases.labels * len(names) + cases.prediction, minlength=len(names) ** 2)
    return pd.DataFrame(counts.reshape(len(names), -1), pd.Index(names, name="true"), pd.Index(names, name="decided"))


def net_benefit(results: Predictions | Decisions, thresholds: Any = None) -> pd.DataFrame:
    """The decision curve (Vickers and Elkin, 2006): the model's net benefit and that of treating all."""
    cases = as_decisions(results)
    if cases.roles.healthy is None:
        raise InputError("Net benefit needs to know the class without disease: give the policy a `healthy_class`.")
    thresholds = np.linspace(0.01, 0.99, 99) if thresholds is None else np.asarray(thresholds, dtype=float)
    diseased = cases.labels != cases.roles.healthy
    risk = np.delete(cases.probabilities, cases.roles.healthy, axis=1).sum(axis=1)
    true, false = (
        len(group) - np.searchsorted(np.sort(group), thresholds) for group in (risk[diseased], risk[~diseased])
    )
    odds = thresholds / (1 - thresholds)
    benefits = {"model": true - odds * false, "treat_all": diseased.sum() - odds * (~diseased).sum()}
    return pd.DataFrame(benefits, pd.Index(thresholds, name="threshold")) / len(cases)


class Scorer:
    """`metrics` as a function of case weights."""

    def __init__(self, cases: Decisions) -> None:
        if not len(cases):
            raise InputError("There are no cases to evaluate.")
        labels, probabilities, healthy = cases.labels, cases.probabilities, cases.roles.healthy
        self.classes = len(cases.class_names)
        self.ordered = cases.roles.ordered
        self.judged = [1 - (healthy or 0)] if self.classes == 2 else list(range(self.classes))
        self.cell = labels * self.classes + cases.prediction
        self.rankings = [_Ranking(-probabilities[:, at], labels == at) for at in self.judged]
        wrong = cases.prediction != labels
        self.by_doubt = _Ranking(cases.score("top_probability"), wrong)
        self.bin, confidence, right = confidence_bins(probabilities, labels, BINS)
        self.gap = right - confidence

        rows, everyone = np.arange(len(cases)), np.ones(len(cases))
        ratios = {
            "nll": (-np.log(np.maximum(probabilities[rows, labels], 1e-12)), everyone),
            "brier": (np.square(probabilities - np.eye(self.classes)[labels]).sum(axis=1), everyone),
        }
        if cases.refer is not None:
            ratios |= {"kept": (~cases.refer, everyone), "kept_error": (wrong & ~cases.refer, ~cases.refer)}
            if healthy is not None:
                ratios["missed"] = (wrong & (cases.prediction == healthy) & ~cases.refer, labels != healthy)
        if cases.unfamiliar is not None:
            ratios["unfamiliar"] = (cases.unfamiliar, everyone)
        if cases.prediction_set is not None:
            ratios["set_coverage"] = (cases.prediction_set[rows, labels], everyone)
            ratios["set_size"] = (cases.prediction_set.sum(axis=1), everyone)
        self.ratio_names = list(ratios)
        self.ratio_terms = np.array(list(ratios.values()), dtype=float)

    @np.errstate(invalid="ignore", divide="ignore")
    def __call__(self, weights: np.ndarray) -> dict[str, float]:
        confusion = np.bincount(self.cell, weights, self.classes**2).reshape(self.classes, -1)
        auc, average_precision = np.mean([ranking.discrimination(weights) for ranking in self.rankings], axis=0)
        aurc, augrc = areas(*(counts.cumsum() for counts in self.by_doubt.counts(weights)))
        above, below = np.einsum("rtn,n->tr", self.ratio_terms, weights)
        values = {
            **self._from_confusion(confusion),
            "auc": auc,
            "average_precision": average_precision,
            "ece": np.abs(np.bincount(self.bin, weights * self.gap)).sum() / confusion.sum(),
            "aurc": aurc,
            "augrc": augrc,
            **dict(zip(self.ratio_names, above / below, strict=True)),
        }
        return {name: float(value) for name, value in values.items()}

    def _from_confusion(self, confusion: np.ndarray) -> dict[str, float]:
        total, true, decided, hits = (
            confusion.sum(),
            confusion.sum(axis=1),
            confusion.sum(axis=0),
            confusion.diagonal(),
        )
        rejections = total - true - decided + hits
        present = np.where(true > 0, 1.0, np.nan)
        # In a macro average, a class that is present but never decided has earned a precision of 0.
        precision = hits / decided if self.classes == 2 else np.nan_to_num(hits / decided) * present
        each = {
            "sensitivity": hits / true,
            "specificity": rejections / (total - true),
            "precision": precision,
            "npv": rejections / (total - decided),
            "f1": 2 * hits / (true + decided) * present,
        }
        chance = np.outer(true, decided) / total
        distance = np.subtract.outer(range(self.classes), range(self.classes))
        penalties = {"kappa": distance != 0} | ({"quadratic_kappa": distance**2} if self.ordered else {})
        spread = np.sqrt((total**2 - true @ true) * (total**2 - decided @ decided))
        return {
            "accuracy": hits.sum() / total,
            "balanced_accuracy": each["sensitivity"].mean(),
            **{name: values[self.judged].mean() for name, values in each.items()},
            "mcc": (hits.sum() * total - true @ decided) / spread if spread else np.nan,
            **{
                name: 1 - (penalty * confusion).sum() / (penalty * chance).sum() if (true > 0).sum() > 1 else np.nan
                for name, penalty in penalties.items()
            },
        }


class _Ranking:
    """Cases in rising order of a score, with ties together, and an event that some of them have."""

    def __init__(self, scores: np.ndarray, events: np.ndarray) -> None:
        self.rank = np.unique(scores, return_inverse=True)[1]
        self.events = events

    def counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.bincount(self.rank, weights), np.bincount(self.rank, weights * self.events)

    def discrimination(self, weights: np.ndarray) -> tuple[float, float]:
        """ROC-AUC and average precision, for events that should come first."""
        cases, events = self.counts(weights)
        seen, found = cases.cumsum(), events.cumsum()
        auc = (cases - events) @ (found - events / 2) / (found[-1] * (seen[-1] - found[-1]))
        return auc, events @ (found / np.maximum(seen, 1e-12)) / found[-1] if seen[-1] > found[-1] else np.nan
