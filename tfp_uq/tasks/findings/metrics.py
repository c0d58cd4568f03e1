"""The metrics of several labels. A label that is unknown for a case counts in none of them."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy

from tfp_uq.decisions import Decisions
from tfp_uq.evaluation.calibration import BINS, confidence_bins
from tfp_uq.evaluation.measures import AreaUnderRoc, BinnedGap, Mean, MeanPrecision, Measure, Sample, Undefined, Units
from tfp_uq.evaluation.table import METRICS, ranks_of
from tfp_uq.predictions import Predictions
from tfp_uq.tasks.classes.metrics import Metrics

_AS_FOR_CLASSES = ("accuracy", "aurc", "augrc", "kept", "kept_error", "unfamiliar", "set_size")
_OF_ANY_FINDING = ("sensitivity", "specificity", "precision", "npv")
_DISCRIMINATION = ("sensitivity", "specificity", "macro_precision", "f1", "auc", "average_precision")
_OF_ONE_LABEL = ("auc", "average_precision", "sensitivity", "specificity")


def judged_labels(labels: np.ndarray) -> list[int]:
    """Those that are both present and absent among these cases."""
    return np.flatnonzero((labels == 1).any(axis=0) & (labels == 0).any(axis=0)).tolist()


class FindingsMetrics(Metrics):
    calibration = "all labels pooled, equal-width bins"

    def measures(self, sample: Sample) -> dict[str, Measure | None]:
        """Those of `METRICS` that apply, in its order."""
        cases, labels = sample.cases, sample.cases.labels
        known, findings = labels >= 0, sample.truth.sum(axis=1)
        losses = -np.log(np.maximum([sample.probabilities, 1 - sample.probabilities], 1e-12)) * known
        squares = np.square(sample.probabilities - sample.truth) * known

        def share_of_findings(counts: np.ndarray) -> Measure:
            return Mean(sample, counts / np.maximum(findings, 1), findings)

        measures: dict[str, Measure | None] = {**_discrimination(sample, labels, judged_labels(labels))}
        measures |= {name: METRICS[name].measure(sample) for name in (*_AS_FOR_CLASSES, *_OF_ANY_FINDING)}
        measures["ece"] = _ece(sample, known)
        # The worst unit has typical predictions, and the labels that they thought least likely.
        measures["nll"] = Mean(
            sample, np.where(sample.truth, *losses).sum(axis=1), most=losses.max(axis=0).sum(axis=1).mean(), least=0
        )
        measures["brier"] = Mean(sample, squares.sum(axis=1) / known.sum(axis=1), known.sum(axis=1), most=1)
        if cases.refer is not None:
            measures["missed"] = share_of_findings(sample.task.missed(cases.prediction, labels) * ~cases.refer)
        if cases.prediction_set is not None:
            measures["set_coverage"] = share_of_findings((cases.prediction_set & sample.truth).sum(axis=1))
        return {name: measures[name] for name in METRICS if name in measures}

    def of_one_label(self, sample: Sample, at: int) -> dict[str, Measure]:
        labels, sets = sample.cases.labels, sample.cases.prediction_set
        each = _discrimination(sample, labels, [at] * (at in judged_labels(labels)))
        measures = {name: each[name] for name in _OF_ONE_LABEL}
        measures["ece"] = _ece(sample, (labels >= 0) & (np.arange(sample.classes) == at))
        if sets is not None:
            measures |= {
                "ruled_out": Mean(sample, ~sets[:, at]),
                "missed": Mean(sample, ~sets[:, at], sample.truth[:, at]),
            }
        return measures

    def claims(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each known label's probability."""
        known = labels >= 0
        return np.nonzero(known)[0], probabilities[known], labels[known] == 1

    def confusion(self, cases: Decisions) -> pd.DataFrame:
        outcomes = {
            "true_positive": (1, 1),
            "false_negative": (1, 0),
            "false_positive": (0, 1),
            "true_negative": (0, 0),
        }
        counts = {
            name: ((cases.labels == true) & (cases.prediction == made)).sum(axis=0)
            for name, (true, made) in outcomes.items()
        }
        return pd.DataFrame(counts, pd.Index(self.task.names, name="label"))

    def swapped(self, validation: Predictions) -> str | None:
        labels, ranks = validation.labels, scipy.stats.rankdata(validation.probabilities, axis=0) / len(validation)
        present, absent = ((labels == mark) / np.maximum((labels == mark).sum(axis=0), 1) for mark in (1, 0))
        gaps = (
            ranks.T @ (present - absent) * (present.any(axis=0) & absent.any(axis=0))
        )  # [output, label]: AUC less a half
        order = scipy.optimize.linear_sum_assignment(gaps + 0.05 * np.eye(len(gaps)), maximize=True)[1]
        moved = np.flatnonzero(order != np.arange(len(gaps)))
        if not len(moved) or np.mean(gaps[moved, order[moved]] - gaps[moved, moved]) < 0.25:
            return None
        better = ",".join(self.task.names[at] for at in order)
        return f"The order of the labels looks wrong. Validation cases fit far better with `--classes {better}`."


def _discrimination(sample: Sample, labels: np.ndarray, judged: list[int]) -> dict[str, Measure]:
    if not judged:
        return dict.fromkeys(_DISCRIMINATION, Undefined())
    truth, decided, known = (part[:, judged] for part in (sample.truth, sample.decided, labels >= 0))
    right, ranks = truth == decided, ranks_of(sample, judged)
    smaller_side = known & (truth ^ (truth.sum(axis=0) > known.sum(axis=0) / 2))
    return {
        "sensitivity": Mean(sample, right, truth),
        "specificity": Mean(sample, right, known & ~truth),
        "macro_precision": Mean(sample, right, known & decided, empty=0),
        "f1": Mean(sample, right, known & (truth | decided), then=lambda jaccard: 2 * jaccard / (1 + jaccard)),
        "auc": AreaUnderRoc(sample, ranks, truth, smaller_side, known),
        "average_precision": MeanPrecision(sample, ranks, truth, known),
    }


def _ece(sample: Sample, counted: np.ndarray) -> Measure:
    if not counted.any():
        return Undefined()
    stated, units = sample.probabilities[counted], Units(sample.numbers[np.nonzero(counted)[0]], sample.count)
    return BinnedGap(units, confidence_bins(stated, BINS), sample.truth[counted] - stated)
