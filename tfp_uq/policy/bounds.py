"""Upper confidence limits on a pooled rate: events over totals, each `[unit, threshold]`."""

from __future__ import annotations

import numpy as np
from scipy import stats

# How much worse than the pooled rate the imagined patient is. Set by simulation (docs/referral.md).
_UNSEEN_EXCESS = 0.17


def exact_upper(events: np.ndarray, totals: np.ndarray, confidence: float) -> np.ndarray:
    """Clopper and Pearson's limit for independent cases. Counts may be fractional."""
    with np.errstate(invalid="ignore"):
        return np.where(events < totals, stats.beta.ppf(confidence, events + 1, totals - events), 1.0)


def patient_upper(events: np.ndarray, totals: np.ndarray, confidence: float) -> np.ndarray:
    """An approximate limit where each unit is a patient with several cases.

    Korn and Graubard's: the exact limit at an effective sample size, here from a jackknife over patients.
    Errors gather in a few patients whom a small sample tends to miss, so one large, bad patient is imagined.
    """
    seen = np.maximum(totals.sum(axis=0), 1)
    rate = events.sum(axis=0) / seen
    typical_size = np.maximum(np.square(totals).sum(axis=0) / seen, 1)
    all_totals = np.vstack([totals, typical_size])
    all_events = np.vstack([events, typical_size * (rate + _UNSEEN_EXCESS * (1 - rate))])

    total, count = all_totals.sum(axis=0), all_events.sum(axis=0)
    pooled = count / total
    without_each = (count - all_events) / np.maximum(total - all_totals, 1e-9)
    patients = (all_totals > 0).sum(axis=0)
    variance = (patients - 1) / patients * np.square(without_each - pooled).sum(axis=0)
    freedom = np.maximum(total**2 / np.square(all_totals).sum(axis=0) - 1, 1)
    effective = np.minimum(pooled * (1 - pooled) / np.maximum(variance, 1e-15), total)
    effective = effective * (stats.norm.ppf(confidence) / stats.t.ppf(confidence, freedom)) ** 2
    independent = exact_upper(events.sum(axis=0), totals.sum(axis=0), confidence)
    return np.maximum(exact_upper(pooled * effective, effective, confidence), independent)
