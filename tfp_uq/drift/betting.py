"""Evidence that a risk is over its limit, which may be looked at after every verdict.

Each audited patient is a bet that multiplies a stake by `1 + size * weight * (rate / limit - 1)`, where `rate` is the
share of the patient's audited cases that were harmed. While the promise holds, that factor's mean is at most 1, so the
stake ever grows twentyfold with a chance of at most 1 in 20 (Ville's inequality). It is spread over sizes of bet, and
over the patients at which a change might begin.

The stake never falls when a factor rises. So where a verdict is missing, the least factor that it could give will do,
and it does not matter which verdicts are missing, or in what order they come.
"""

from __future__ import annotations

import numpy as np
from scipy.special import logsumexp

_SIZES = 0.5 ** np.arange(1, 7)  # the best is (risk - limit) / (1 - limit), and half or twice that does nearly as well
_HORIZON = 1000  # patients, within which half of the stake on late changes is spent


def patient_weights(cases: np.ndarray, cap: int, share: float) -> np.ndarray:
    """From 0 to 1: the promise's weight for a patient with so many cases, over the chance that any is audited."""

    def weight(count: np.ndarray | int) -> np.ndarray:
        return np.minimum(count, cap) / (1 - (1 - share) ** count)

    return weight(cases) / weight(cap)


def least_gains(
    rates: np.ndarray, limit: float, fewest: np.ndarray, most: np.ndarray, cap: int, share: float
) -> np.ndarray:
    """Each patient's `weight * (rate / limit - 1)`, at its least for any number of cases from `fewest` to `most`."""
    possible = np.stack([fewest, most, np.clip(cap, fewest, most)])
    return (patient_weights(possible, cap, share) * (rates / limit - 1)).min(axis=0)


def strongest_evidence(gains: np.ndarray, steps: np.ndarray) -> tuple[float, int]:
    """The log of the highest that the stake has been, and the bet at which the change most probably began.

    `steps` rise. The bets of one step are settled together, so their order does not matter.
    """
    if not len(gains):
        return -np.inf, 0
    edges = np.flatnonzero(np.r_[True, steps[1:] != steps[:-1], True])
    totals = np.vstack([0 * _SIZES, np.log1p(gains[:, None] * _SIZES).cumsum(axis=0)])[edges]
    unspent = np.r_[1, 0.5 / (1 + edges[:-1] / _HORIZON)]  # half is on a promise that never held
    starts = np.log(-np.diff(unspent))[:, None] - totals[:-1]
    evidence = logsumexp(np.logaddexp.accumulate(starts) + totals[1:], axis=1) - np.log(len(_SIZES))
    end = int(evidence.argmax())
    return float(evidence[end]), int(edges[(starts[: end + 1] + totals[end + 1]).max(axis=1).argmax()])
