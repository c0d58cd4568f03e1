"""Every metric. To add one, add an entry to `METRICS`: reports, intervals and the coverage test follow.

scikit-learn sorts and checks its input at every call, which a thousand resamples cannot afford. The tests hold
each metric to scikit-learn's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfp_uq.evaluation import selective
from tfp_uq.evaluation.calibration import BINS, confidence_bins
from tfp_uq.evaluation.measures import (
    AreaUnderRoc,
    BinnedGap,
    Formula,
    Limits,
    Mean,
    MeanPrecision,
    Measure,
    OfConfusion,
    Ranked,
    Sample,
    Undefined,
)

_SMALLEST = 1e-12


class Metric(NamedTuple):
    """One metric.

    Attributes:
        title: Its name on a page.
        is_share: Whether it reads as a percentage.
        limits: The least and the most that it can be.
        measure: How it is computed and its interval made; it gives None where the metric does not apply.
    """

    title: str
    is_share: bool
    higher_is_better: bool
    limits: Limits
    measure: Callable[[Sample], Measure | None] = lambda sample: None


def _judged(sample: Sample) -> list[int] | None:
    """The classes that are each set against the rest: all of several, or the disease of two, if it is known."""
    if sample.classes > 2:
        return list(range(sample.classes))
    return None if sample.task.positive is None else [sample.task.positive]


def _of_disease(among: Formula) -> Callable[[Sample], Measure]:
    """How often truth and decision agree on whether there is any disease, among `among(truth, decided)`."""

    def measure(sample: Sample) -> Measure:
        task, labels = sample.task, sample.cases.labels
        if not task.knows_disease:
            return Undefined()
        truth, decided = task.diseased(labels), task.diseased(sample.cases.prediction)
        is_known = truth | task.coding.known(labels).all(axis=1)
        return Mean(sample, truth == decided, among(truth, decided) & is_known)

    return measure


def _macro_precision(sample: Sample) -> Measure | None:
    """A class that is present but never decided has earned a precision of 0."""
    if sample.classes == 2:
        return None
    return Mean(sample, sample.truth, sample.decided, empty=0) if sample.truth.any(axis=0).all() else Undefined()


def _f1(sample: Sample) -> Measure:
    if (judged := _judged(sample)) is None or not sample.truth[:, judged].any(axis=0).all():
        return Undefined()
    truth, decided = sample.truth[:, judged], sample.decided[:, judged]
    return Mean(sample, truth == decided, truth | decided, then=lambda jaccard: 2 * jaccard / (1 + jaccard))


def _mcc(confusion: np.ndarray) -> np.ndarray:
    true, decided = confusion.sum(axis=2), confusion.sum(axis=1)
    square = true.sum(axis=1) ** 2
    agreement = np.einsum("rcc->r", confusion) * true.sum(axis=1) - (true * decided).sum(axis=1)
    spread = np.sqrt((square - np.square(true).sum(axis=1)) * (square - np.square(decided).sum(axis=1)))
    return np.where(spread > 0, agreement / spread, np.nan)


def _kappa(sample: Sample, penalty: np.ndarray) -> Measure:
    def formula(confusion: np.ndarray) -> np.ndarray:
        true, decided = confusion.sum(axis=2), confusion.sum(axis=1)
        by_chance = (true @ penalty * decided).sum(axis=1) / true.sum(axis=1)
        return 1 - (penalty * confusion).sum(axis=(1, 2)) / by_chance

    return OfConfusion(sample, formula) if sample.truth.any(axis=0).sum() > 1 else Undefined()


def _quadratic_kappa(sample: Sample) -> Measure | None:
    return None if sample.task.distances is None else _kappa(sample, sample.task.distances**2)


def ranks_of(sample: Sample, judged: list[int]) -> np.ndarray:
    """Each case's place by falling probability. Cases between two of the class's own are tied, to save time."""

    def rank(at: int) -> np.ndarray:
        scores = -sample.probabilities[:, at]
        own = np.unique(scores[sample.truth[:, at]])
        return np.searchsorted(own, scores, "left") + np.searchsorted(own, scores, "right")

    return np.transpose([rank(at) for at in judged])


def _auc(sample: Sample) -> Measure:
    judged = _judged(sample) or [1]  # of two classes, either gives the same
    truth = sample.truth[:, judged]
    smaller_side = truth ^ (truth.mean(axis=0) > 0.5)
    return AreaUnderRoc(sample, ranks_of(sample, judged), truth, smaller_side)


def _average_precision(sample: Sample) -> Measure:
    if (judged := _judged(sample)) is None or sample.truth[:, judged].all(axis=0).any():
        return Undefined()
    return MeanPrecision(sample, ranks_of(sample, judged), sample.truth[:, judged])


def _ece(sample: Sample) -> Measure:
    _, confidence, right = sample.task.metrics.claims(sample.probabilities, sample.cases.labels)
    return BinnedGap(sample, confidence_bins(confidence, BINS), right - confidence)


def by_doubt(sample: Sample, area: Formula, score: str = "top_probability") -> Measure:
    doubt = sample.cases.score(score)[:, None]
    return Ranked(sample, area, doubt, sample.wrong[:, None], np.ones_like(doubt))


def _nll(sample: Sample) -> Measure:
    losses = -np.log(np.maximum(sample.probabilities, _SMALLEST))
    # The loss has no top, so the worst unit has typical predictions, and the labels that they thought least likely.
    return Mean(sample, losses[sample.truth], most=losses.max(axis=1).mean(), least=0)


def _brier(sample: Sample) -> Measure:
    return Mean(sample, np.square(sample.probabilities - sample.truth).sum(axis=1))


def _within_tolerance(sample: Sample) -> Measure | None:
    return Mean(sample, ~sample.wrong) if sample.task.roles.tolerance else None


def _kept(sample: Sample) -> Measure | None:
    return None if sample.cases.refer is None else Mean(sample, ~sample.cases.refer)


def _kept_error(sample: Sample) -> Measure | None:
    return None if sample.cases.refer is None else Mean(sample, sample.wrong, ~sample.cases.refer)


def _missed(sample: Sample) -> Measure | None:
    cases, task = sample.cases, sample.task
    if cases.refer is None or not task.knows_disease:
        return None
    return Mean(sample, task.missed(cases.prediction, cases.labels) & ~cases.refer, task.diseased(cases.labels))


def _unfamiliar(sample: Sample) -> Measure | None:
    return None if sample.cases.unfamiliar is None else Mean(sample, sample.cases.unfamiliar)


def _set_coverage(sample: Sample) -> Measure | None:
    sets = sample.cases.prediction_set
    return None if sets is None else Mean(sample, sets[sample.truth])


def _set_size(sample: Sample) -> Measure | None:
    sets = sample.cases.prediction_set
    return None if sets is None else Mean(sample, sets.sum(axis=1), most=sample.classes)


SHARE, NUMBER = True, False
HIGHER, LOWER = True, False

METRICS: dict[str, Metric] = {
    "accuracy": Metric("Accuracy", SHARE, HIGHER, (0, 1), lambda sample: Mean(sample, sample.is_exact)),
    "within_tolerance": Metric("Within the tolerance", SHARE, HIGHER, (0, 1), _within_tolerance),
    "balanced_accuracy": Metric(
        "Balanced accuracy", SHARE, HIGHER, (0, 1), lambda sample: Mean(sample, sample.decided, sample.truth)
    ),
    "sensitivity": Metric("Sensitivity", SHARE, HIGHER, (0, 1), _of_disease(lambda truth, decided: truth)),
    "specificity": Metric("Specificity", SHARE, HIGHER, (0, 1), _of_disease(lambda truth, decided: ~truth)),
    "precision": Metric("Precision (PPV)", SHARE, HIGHER, (0, 1), _of_disease(lambda truth, decided: decided)),
    "npv": Metric("NPV", SHARE, HIGHER, (0, 1), _of_disease(lambda truth, decided: ~decided)),
    "macro_precision": Metric("Mean precision of the classes", SHARE, HIGHER, (0, 1), _macro_precision),
    "f1": Metric("F1", NUMBER, HIGHER, (0, 1), _f1),
    "mcc": Metric("MCC", NUMBER, HIGHER, (-1, 1), lambda sample: OfConfusion(sample, _mcc)),
    "kappa": Metric("Kappa", NUMBER, HIGHER, (-1, 1), lambda sample: _kappa(sample, 1 - np.eye(sample.classes))),
    "quadratic_kappa": Metric("Quadratic kappa", NUMBER, HIGHER, (-1, 1), _quadratic_kappa),
    "auc": Metric("ROC-AUC", NUMBER, HIGHER, (0, 1), _auc),
    "average_precision": Metric("Average precision", NUMBER, HIGHER, (0, 1), _average_precision),
    "ece": Metric("ECE", NUMBER, LOWER, (0, 1), _ece),
    "aurc": Metric("AURC", NUMBER, LOWER, (0, 1), lambda sample: by_doubt(sample, selective.aurc)),
    "augrc": Metric("AUGRC", NUMBER, LOWER, (0, 0.5), lambda sample: by_doubt(sample, selective.augrc)),
    "nll": Metric("NLL", NUMBER, LOWER, (-np.inf, np.inf), _nll),
    "brier": Metric("Brier score", NUMBER, LOWER, (0, 2), _brier),
    "kept": Metric("Share kept", SHARE, HIGHER, (0, 1), _kept),
    "kept_error": Metric("Error among kept", SHARE, LOWER, (0, 1), _kept_error),
    "missed": Metric("Diseased and cleared", SHARE, LOWER, (0, 1), _missed),
    "unfamiliar": Metric("Flagged unfamiliar", SHARE, LOWER, (0, 1), _unfamiliar),
    "set_coverage": Metric("Set coverage", SHARE, HIGHER, (0, 1), _set_coverage),
    "set_size": Metric("Mean set size", NUMBER, LOWER, (0, np.inf), _set_size),
    # A task that has these measures them itself.
    "mae": Metric("Mean absolute error", NUMBER, LOWER, (0, np.inf)),
    "rmse": Metric("Root mean squared error", NUMBER, LOWER, (0, np.inf)),
    "bias": Metric("Bias", NUMBER, LOWER, (-np.inf, np.inf)),
    "interval_coverage": Metric("Interval coverage", SHARE, HIGHER, (0, 1)),
    "interval_width": Metric("Mean interval width", NUMBER, LOWER, (0, np.inf)),
}
