"""About how many patients a target would take, judged from those that failed to certify it."""

from __future__ import annotations

import math

import numpy as np
import scipy

from tfp_uq.decisions import Decisions
from tfp_uq.policy.bounds import Tally, upper_limits
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.goals import Goals

_KEPT_SHARES = np.arange(1, 11) / 10  # a rule that keeps less than a tenth is of little use
_FACTORS = 1.2 ** np.arange(1, 27)
_CLEARLY = 0.9


def times_as_many(cases: Decisions, score: str, goals: Goals, cap: int = 1) -> float:
    """How many times these patients would give about an even chance of certifying the goals, for this same model.

    Infinite if each threshold's risk is clearly over its target. NaN if the risk is too near it to tell.
    """
    evidence, risks = Evidence.of(cases), [risk for risk in cases.task.risks() if risk.goal in goals.bounded]
    doubts, targets = evidence.cases.score(score), [goals.bounded[risk.goal] for risk in risks]
    tallies = evidence.tallies(risks, doubts, np.quantile(doubts, _KEPT_SHARES, method="inverted_cdf"))
    if np.any(list(map(_is_clearly_over, tallies, targets)), axis=0).all():
        return math.inf

    def would_do(factor: float) -> bool:
        passes = [
            (upper_limits(_with_half_an_error(tally, cap).times(factor), goals.confidence, cap) <= target)
            | ((risk.about is not None) & (tally.sum(tally.events) == 0))  # a rare disease need only be unharmed
            for risk, tally, target in zip(risks, tallies, targets, strict=True)
        ]
        return bool(np.all(passes, axis=0).any())

    return next((float(factor) for factor in _FACTORS if would_do(factor)), math.nan)


def _is_clearly_over(tally: Tally, target: float) -> np.ndarray:
    """Counting each patient as one case, which errs toward doubt."""
    alike = tally.capped(1)
    return scipy.stats.binom.cdf(np.floor(alike.sum(alike.events) + 1e-9) - 1, alike.sum(1), target) > _CLEARLY


def _with_half_an_error(tally: Tally, cap: int) -> Tally:
    """Jeffreys's correction. The best of several thresholds is lucky, and a lucky run would not go on."""
    worst = np.full_like(tally.events[:1], cap)
    return Tally(
        np.vstack([tally.events, worst]), np.vstack([tally.totals, worst]), np.vstack([tally.patients, worst / cap / 2])
    )
