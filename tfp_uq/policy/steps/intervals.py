"""A conformal interval around a measurement, in units of each case's own spread."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.formulas import Array, epistemic
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.step import Outcome, Parts, Step
from tfp_uq.policy.wording import cases_noun, percent
from tfp_uq.predictions import count_folds
from tfp_uq.tasks import Task
from tfp_uq.tasks.measurement.coding import rounded

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_FAR = 1e30
_LEAST_SHARED = 0.6  # of one member's variation in spread, lest a few validation cases flatten it
_STRONG = 0.5  # of the labels' variance, explained
_LUCK = 4.0  # over the root of the patients, about two standard errors of the unexplained share, relative to itself
# The share of cases in each end, and the calibration patients that it should then hold. The first is for true values
# alone, whose coverage falls off steeply.
_ENDS = ((0.1, 30), (0.2, 12))


@dataclasses.dataclass(frozen=True)
class Intervals(Step):
    """Each of three ranges has its own factor, and so its own coverage (Vovk's Mondrian conformal prediction).

    Validation cases choose the ranges, and calibration cases only set the factors. The referral rule reads neither, so
    its bound may rest on the same cases.

    Attributes:
        edges: Between the ranges. None where patients are too few for more than one.
        factors: How many deviations an interval reaches. None where patients are too few for any.
        by_truth: Whether the ranges are of the true value, or else of the prediction.
        usual: The central range of all labels, to which the interval of an unfamiliar case is widened.
        floor: 0, if no label is negative.
    """

    name, is_for_every_task = "intervals", False
    edges: tuple[float, ...]
    factors: tuple[float, ...]
    by_truth: bool
    usual: tuple[float, float]
    floor: float | None
    exact: bool

    @classmethod
    def fit(cls, parts: Parts) -> Intervals | None:
        if parts.calibration is None:
            return None
        goals, choosing, held_out = parts.goals, parts.validation, Evidence.of(parts.calibration)
        cases, by_truth = held_out.cases, goals.cover_ends
        if by_truth is None:
            luck = 1 + _LUCK / math.sqrt(Evidence.of(choosing).count)
            by_truth = (
                luck * np.square(choosing.prediction - choosing.labels).mean() < (1 - _STRONG) * choosing.labels.var()
            )
        chosen, values = (each.labels if by_truth else each.prediction for each in (choosing, cases))
        is_exact = count_folds(cases.calibrated) == 1
        deviations = _deviations(cases.calibrated.logits) if is_exact else _as_all_members_would(cases, choosing)
        scores = np.abs(cases.labels - cases.prediction) / deviations
        shares = [share for share, least in _ENDS[not by_truth :] if share * held_out.count >= least]
        options = [np.quantile(chosen, [share, 1 - share]) for share in shares]
        for edges in (*options, np.zeros(0)):  # the first in whose every range enough patients lie
            ranges = (_range_of(values, edges.tolist()) == at for at in range(len(edges) + 1))
            factors = [conformal_quantile(scores, held_out.patients, goals.coverage, rows) for rows in ranges]
            if is_finite := max(factors) < math.inf:
                break
        labels = np.concatenate([choosing.labels, cases.labels])
        low, high = np.quantile(labels, [(1 - goals.coverage) / 2, (1 + goals.coverage) / 2]).tolist()
        return cls(
            tuple(edges.tolist()),
            tuple(factors) * is_finite,
            bool(by_truth) and len(edges) > 0,
            (low, high),
            0.0 if labels.min() >= 0 else None,
            is_exact,
        )

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        if not self.factors:
            return {}
        mean, deviation = outcome["prediction"], _deviations(outcome["logits"], xp)
        factors = xp.array(self.factors, dtype=mean.dtype)
        if self.by_truth:  # it spans each value that the factor of that value's own range would reach
            reach = deviation[:, None] * factors
            lows = xp.maximum(mean[:, None] - reach, xp.array([-_FAR, *self.edges], dtype=mean.dtype))
            highs = xp.minimum(mean[:, None] + reach, xp.array([*self.edges, _FAR], dtype=mean.dtype))
            low = xp.min(xp.where(lows <= highs, lows, mean[:, None]), axis=1)
            high = xp.max(xp.where(lows <= highs, highs, mean[:, None]), axis=1)
        else:
            reach = deviation * xp.take(factors, _range_of(mean, self.edges, xp))
            low, high = mean - reach, mean + reach
        low = low if self.floor is None else xp.maximum(low, self.floor)
        interval = xp.stack([low, high], axis=1)
        opened = xp.stack([xp.minimum(low, self.usual[0]), xp.maximum(high, self.usual[1])], axis=1)
        if "unfamiliar" in outcome:
            interval = xp.where(outcome["unfamiliar"][:, None], opened, interval)
        return {"interval": interval, "open_interval": opened}

    def describe(self, policy: Policy) -> dict[str, str]:
        unfamiliar = " That of an unfamiliar case is widened to the usual range of all labels."
        promise = self.promise(policy)
        return {"Intervals": promise + unfamiliar if promise else self.caveat(policy) or ""}

    def promise(self, policy: Policy) -> str | None:
        if not self.factors or policy.goals is None:
            return None
        text = (
            f"The intervals are conformal: on average they hold the true value for at least "
            f"{percent(policy.goals.coverage)} of the {cases_noun(policy)} of new patients "
            "who are like those of calibration"
        )
        text += f", over all groups of '{policy.goals.within}' together" * bool(policy.groups)
        if self.edges:
            low, high = map(rounded, self.edges)
            text += f", and as often where the {'true value' if self.by_truth else 'prediction'} is up to {low}, "
            text += f"and where it is from {high} up"
        text += "." if self.exact else ". With folds, that rate is approximate."
        if not self.by_truth:
            text += " Very low and very high true values are covered less often, since predictions lean to the middle."
            text += " `--cover-ends` widens the intervals to cover them too." * bool(self.edges)
        return text

    def caveat(self, policy: Policy) -> str | None:
        if policy.goals is not None and not self.factors:
            needed = math.ceil(policy.goals.coverage / (1 - policy.goals.coverage) - 1e-9)
            return (
                f"There are no intervals: a coverage of {percent(policy.goals.coverage)} takes at least {needed:,} "
                "calibration patients. Give a lower --coverage."
            )
        if policy.goals is not None and policy.goals.cover_ends and not self.by_truth:
            return "The calibration patients are too few for --cover-ends, so the intervals hold only on average."
        return None


def conformal_quantile(scores: np.ndarray, patients: np.ndarray, coverage: float, rows: Any = slice(None)) -> float:
    """Of some `rows`, with room for one more patient, who is what is exchangeable. Infinite if they are too few.

    It is the higher of two: with each patient counting the same (Lee, Barber and Willett's hierarchical conformal
    prediction), and with each case doing so.
    """
    votes = 1 / np.bincount(patients)[patients][rows]
    if not len(votes) or (level := coverage * (1 + 1 / votes.sum()) - 1e-9) > 1:
        return math.inf
    return max(float(np.quantile(scores[rows], level, weights=each, method="inverted_cdf")) for each in (votes, None))


def _deviations(logits: Array, xp: Any = np, added: float = 0.0) -> Array:
    """The draws' own deviations enter by their geometric mean, which is the same for one member as for several."""
    return xp.sqrt(xp.exp(2 * xp.mean(logits[..., 1], axis=0)) + epistemic(logits[..., :1], xp) + added)


def _as_all_members_would(held_out: Decisions, validation: Decisions) -> np.ndarray:
    """New cases are judged by all members, as validation cases are, and each of these by one. No label is read.

    One member's deviations lack the members' disagreement, and vary more by chance than their mean does.
    """
    own, whole = held_out.calibrated.logits, validation.calibrated.logits
    lacking = np.median(epistemic(whole[..., :1])) - np.median(epistemic(own[..., :1]))
    logs = np.log(_deviations(own, added=max(lacking, 0)))
    shared = np.clip(np.log(_deviations(whole)).var() / (logs.var() or 1), _LEAST_SHARED, 1)
    return np.exp(logs.mean() + shared * (logs - logs.mean()))


def _range_of(values: Any, edges: Any, xp: Any = np) -> Any:
    if not len(edges):
        return xp.zeros_like(values, dtype="int32")
    return xp.where(values <= edges[0], 0, xp.where(values < edges[1], 1, 2))
