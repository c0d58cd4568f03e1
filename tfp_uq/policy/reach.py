"""How many patients a target takes: before any model is trained, and after one has failed to certify it."""

from __future__ import annotations

import math

import numpy as np
import scipy

from tfp_uq.decisions import Decisions
from tfp_uq.policy.bounds import Tally, lowest_in_reach, patients_needed, upper_limits
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.goals import Goals, flag
from tfp_uq.policy.wording import percent, rounded_up
from tfp_uq.tasks import Task
from tfp_uq.tasks.risks import MAX_ERROR, Risk, claim


def patients_by_risk(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals) -> dict[Risk, int]:
    return {
        risk: len(np.unique(patients if risk.about is None else patients[risk.about(labels)]))
        for risk in task.risks()
        if risk.goal in goals.bounded
    }


def has_little_room(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals) -> bool:
    """Where a bound's own margin takes over half of its target, hardly any real model fits into the rest."""
    counts = [(risk.goal, count) for risk, count in patients_by_risk(labels, patients, task, goals).items()]
    if not task.counts_errors and MAX_ERROR in goals.bounded:  # a tolerance may be given later
        counts.append((MAX_ERROR, len(np.unique(patients))))
    return any(2 * lowest_in_reach(count, goals.confidence) > goals.bounded[goal] for goal, count in counts)


def out_of_reach(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals, unit: str) -> list[str]:
    """A warning for each target that no model could certify. A rare disease has none: it earns a limit of its own."""
    warnings = []
    for risk, count in patients_by_risk(labels, patients, task, goals).items():
        target, lowest = goals.bounded[risk.goal], rounded_up(lowest_in_reach(count, goals.confidence))
        if risk.about is None and lowest_in_reach(count, goals.confidence) > target:
            advice = f" The lowest target in reach is {percent(lowest)} (`{flag(risk.goal)} {lowest:g}`)"
            warnings.append(
                f"The target ({claim(risk.fate, risk.subject, percent(target))}) is out of reach for any model, so "
                f"every case will be referred. It takes at least {patients_needed(target, goals.confidence):,} {unit} "
                "to certify, and "
                f"{count:,} can be used for that." + f"{advice}, for a model that makes no error." * (lowest < 1)
            )
    return warnings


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
