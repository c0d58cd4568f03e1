"""Certifying a referral threshold, by fixed-sequence testing (Angelopoulos et al., Learn then Test)."""

from __future__ import annotations

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.policy.bounds import exact_upper, patient_upper
from tfp_uq.policy.rule import KEEP_ALL, Bound
from tfp_uq.predictions import patient_numbers

_CANDIDATES = 200
# An exact limit is lowest just before a lucky run of right answers ends, so the walk starts a little earlier.
_EARLY_START = 1.15


def certify(
    validation: Decisions, calibration: Decisions, score: str, risk: str, target: float, confidence: float
) -> tuple[float | None, Bound]:
    """The most lenient threshold whose risk is under `target`, if there is one.

    Thresholds are tested from strict to lenient and testing stops at the first failure, which spends the
    error rate only once. Too few cases pass the strictest to certify anything, so the walk starts where
    the validation cases give the lowest limit. Calibration cases choose neither the thresholds nor the start.
    """
    thresholds = between_values(validation.score(score), np.linspace(0, 1, _CANDIDATES + 1)[1:])
    patients = int(patient_numbers(calibration.calibrated).max()) + 1
    start = 0
    if risk == "max_error":
        expected = _limits(validation, score, risk, thresholds, confidence)
        start = int(np.argmax(expected <= expected.min() * (_EARLY_START if patients == len(calibration) else 1)))
    limits = _limits(calibration, score, risk, thresholds, confidence)[start:]
    passed = int(np.cumprod(limits <= target).sum())
    upper = float(limits[passed - 1]) if passed else None
    bound = Bound(patients == len(calibration), len(calibration), patients, upper, float(limits[0]))
    return (float(thresholds[start + passed - 1]) if passed else None), bound


def between_values(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Thresholds that keep `shares` of `scores`, midway between neighbours so that rounding flips no tie."""
    distinct = np.unique(scores)
    midpoints = np.append((distinct[:-1] + distinct[1:]) / 2, KEEP_ALL)
    return np.unique(midpoints[np.searchsorted(distinct, np.quantile(scores, shares, method="inverted_cdf"))])


def _limits(cases: Decisions, score: str, risk: str, thresholds: np.ndarray, confidence: float) -> np.ndarray:
    patients = patient_numbers(cases.calibrated)
    independent = patients.max() + 1 == len(cases)
    units = np.zeros_like(patients) if independent else patients
    kept_from = np.searchsorted(thresholds, cases.score(score))
    if cases.unfamiliar is not None:
        kept_from[cases.unfamiliar] = len(thresholds)

    def count(which: np.ndarray, first_threshold: np.ndarray) -> np.ndarray:
        counts = np.zeros((units.max() + 1, len(thresholds) + 1))
        np.add.at(counts, (units, first_threshold), which)
        return counts.cumsum(axis=1)[:, :-1]

    if risk == "max_error":
        events, totals = (count(cases.prediction != cases.labels, kept_from), count(np.ones(len(cases)), kept_from))
    else:
        diseased = cases.labels != cases.roles.healthy
        events = count(diseased & (cases.prediction == cases.roles.healthy), kept_from)
        totals = count(diseased, np.zeros_like(kept_from))
    return exact_upper(events[0], totals[0], confidence) if independent else patient_upper(events, totals, confidence)
