"""Which cases go to a person."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfp_uq.data.units import forms_of
from tfp_uq.decisions import REASONS, WEIGHTED
from tfp_uq.errors import InputError, did_you_mean
from tfp_uq.evaluation.selective import risk_coverage
from tfp_uq.formulas import OF_THE_MEAN, Array
from tfp_uq.policy import promises
from tfp_uq.policy.certifier import KEEP_ALL, Bound, Evidence, thresholds_on
from tfp_uq.policy.choosing import Doubt, Walk, best, cap_for, certified, walks, weighted_doubts
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.groups import Group, certify_groups, group_column
from tfp_uq.policy.step import Outcome, Parts, Step
from tfp_uq.predictions import Predictions, count_folds
from tfp_uq.tasks import Task
from tfp_uq.tasks.risks import MAX_MISSED

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy


@dataclasses.dataclass(frozen=True)
class IfHealthy:
    """Shares of the calibration cases: kept now, with the `commonest` class named healthy, and at best."""

    commonest: str
    now: float
    then: float
    at_best: float


@dataclasses.dataclass(frozen=True)
class Referral(Step):
    """A case is referred if its `score` is over the `threshold`, or over that of its group. None refers all.

    Attributes:
        weights: For the weighted doubt, how much more missing each class weighs.
        cap: The most cases that one patient counts for in the `bounds`. None in rules of format 2, which had none.
        names_patients: Whether the cap is worth stating.
    """

    name = "referral"
    score: str
    threshold: float | None = None
    bounds: tuple[Bound, ...] = ()
    groups: tuple[Group, ...] = ()
    weights: tuple[float, ...] | None = None
    cap: int | None = None
    names_patients: bool = False
    if_healthy: IfHealthy | None = None

    @classmethod
    def fit(cls, parts: Parts) -> Referral | None:
        goals, chosen = parts.goals, parts.validation
        if goals.bounded and not any(risk.goal in goals.bounded for risk in parts.task.risks()):
            return cls("decision", KEEP_ALL)
        if goals.bounded and parts.calibration is None:
            return None
        score = _plain_score(parts)
        if goals.keep is not None:
            familiar = chosen.score(score) if chosen.unfamiliar is None else chosen.score(score)[~chosen.unfamiliar]
            share = min(goals.keep * len(chosen) / len(familiar), 1)
            return cls(score, float(thresholds_on(familiar, np.array([share]))[0]))
        if goals.normalised is not None:
            scores = (chosen if parts.training is None else parts.training).score(score)
            return cls(score, float(scores.min() + goals.normalised * np.ptp(scores)))

        assert parts.calibration is not None
        validation, calibration = Evidence.of(chosen), Evidence.of(parts.calibration)
        options = _walks(validation, calibration, score, goals)
        walk, columns = best(options, goals.bounded), calibration.cases.calibrated.columns
        is_named = "patient" in columns and (goals.per is None or calibration.count < len(calibration.cases))
        blank = cls(walk.doubt.score, weights=walk.doubt.weights, cap=walk.cap, names_patients=is_named or walk.cap > 1)
        if goals.within is not None:
            return dataclasses.replace(blank, groups=tuple(certify_groups(validation, walk, goals)))
        return dataclasses.replace(
            blank,
            threshold=walk.threshold(goals.bounded),
            bounds=certified(options, goals.bounded)[1],
            if_healthy=_if_healthy(validation, walk, score, goals),
        )

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        probabilities, prediction = outcome["probabilities"], outcome["prediction"]
        if self.score in ("decision", WEIGHTED):
            score = task.doubt(probabilities, prediction, xp, self.weights)
        elif self.score in outcome["scores"]:
            score = outcome["scores"][self.score]
        else:
            score = task.link.score(self.score, outcome["draws"], xp)
        limit, cause = self._limits_and_causes(outcome.get("groups"), score, xp)
        reason = xp.where(score <= limit, 0, cause)
        if "unfamiliar" in outcome:
            reason = xp.where(outcome["unfamiliar"], REASONS.index("unfamiliar"), reason)
            reason = xp.where(outcome["unscored"], REASONS.index("no unfamiliarity score"), reason)
        added = {"reason": reason} | ({} if self.weights is None else {WEIGHTED: score})
        return added | task.doubted(outcome | added, limit, self.weights, xp)

    def groups_of(self, predictions: Predictions, column: str) -> np.ndarray:
        """Each case's index among the groups, or their number for a group that was never seen."""
        known = pd.Index(forms_of([group.name for group in self.groups]))
        return known.get_indexer(forms_of(group_column(predictions.columns, column))) % (len(known) + 1)

    def describe(self, policy: Policy) -> dict[str, str]:
        lines = {"Referral": promises.rule(self, policy), "Bound": self.promise(policy)}
        return {topic: text for topic, text in (lines | {"Healthy classes": promises.if_healthy(self)}).items() if text}

    def promise(self, policy: Policy) -> str | None:
        return promises.promise(self, policy)

    def caveat(self, policy: Policy) -> str | None:
        return promises.caveat(self, policy)

    def _limits_and_causes(self, groups: Array, score: Array, xp: Any) -> tuple[Array, Array]:
        """Each case's threshold, and its reason for being referred above that."""
        each: Sequence[Group | Referral] = self.groups or [self]
        limits = [-KEEP_ALL if own.threshold is None else own.threshold for own in each]
        causes = ["no certified threshold" if own.threshold is None else "uncertain" for own in each]
        causes = [
            cause if own.bounds or own is self else "group too small" for own, cause in zip(each, causes, strict=True)
        ]
        at = xp.zeros_like(score, dtype="int32") + len(self.groups) if groups is None else groups
        limit = xp.take(xp.array([*limits, -KEEP_ALL], dtype=score.dtype), at)
        return limit, xp.take(xp.array([REASONS.index(cause) for cause in (*causes, "group never seen")]), at)


def _plain_score(parts: Parts) -> str:
    """The user's, or else the one that ranks validation errors best."""
    goals, cases = parts.goals, parts.validation
    is_cross_fitted = parts.calibration is not None and count_folds(parts.calibration.calibrated) > 1
    usual = OF_THE_MEAN if is_cross_fitted else [name for name in cases.score_names if name != "unfamiliarity"]
    if goals.score == WEIGHTED and MAX_MISSED in goals.bounded:
        return "decision"
    if goals.score is None and goals.normalised is None:
        return min(parts.task.referral_scores(usual), key=lambda name: round(risk_coverage(cases, name).aurc, 4))
    score = goals.score or "aleatoric"
    if score not in cases.score_names:
        raise InputError(
            f"There is no score '{score}' to refer by. Choose from {', '.join(cases.score_names)}."
            + did_you_mean(score, cases.score_names)
        )
    if is_cross_fitted:
        goals.check_score_for_folds()
    return score


def _walks(validation: Evidence, calibration: Evidence, score: str, goals: Goals) -> list[Walk]:
    risks = [risk for risk in validation.cases.task.risks() if risk.goal in goals.bounded]
    doubts = [] if goals.score == WEIGHTED else [Doubt(score)]
    doubts += weighted_doubts(validation, risks) if goals.score in (None, WEIGHTED) else []
    cap = cap_for(validation, calibration.count, risks, Doubt(score), goals)
    return walks(validation, calibration, risks, doubts, cap, goals.confidence)


def _if_healthy(validation: Evidence, walk: Walk, score: str, goals: Goals) -> IfHealthy | None:
    """Which classes are healthy is unknown, so this tries the likeliest and gives the most that any could keep."""
    task = validation.cases.task
    if task.knows_disease or MAX_MISSED not in goals.bounded.keys() & {risk.goal for risk in task.risks()}:
        return None

    def kept(parts: Sequence[Evidence], wanted: Goals) -> float:
        return best(_walks(parts[0], parts[1], score, wanted), wanted.bounded).share_kept(wanted.bounded)

    commonest, parts = int(np.bincount(validation.labels).argmax()), (validation, walk.calibration)
    roles = dataclasses.replace(task.roles, healthy=(commonest,))
    named = [Evidence(dataclasses.replace(part.cases, roles=roles), part.patients) for part in parts]
    now, then = walk.share_kept(goals.bounded), kept(named, goals)
    lifted = kept(parts, goals.updated(max_missed=1, score=score)) if len(goals.bounded) > 1 else 1.0
    return IfHealthy(task.names[commonest], now, then, max(now, then, lifted))
