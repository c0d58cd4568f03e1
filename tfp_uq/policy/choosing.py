"""Choosing on validation cases what to refer by, how to weigh patients, and where testing starts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tfp_uq.decisions import WEIGHTED, Decisions
from tfp_uq.policy.bounds import upper_limits
from tfp_uq.policy.certifier import Bound, Evidence, Trial, thresholds_on
from tfp_uq.policy.foresight import Foresight
from tfp_uq.policy.goals import Goals
from tfp_uq.tasks.risks import Risk

_MISS_WEIGHTS = (0.3, 1.0, 3.0, 10.0)
_CAPS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 500, 1000)
_TYPICAL_SHARE = 0.4  # kept
_LITTLE_MORE, _LITTLE_OF_A_LIMIT = 1.15, 0.25
_LUCKY_PATIENTS = 10


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A score's name. For the weighted doubt, `weights` say how much more missing each class weighs."""

    score: str
    weights: tuple[float, ...] | None = None

    def of(self, cases: Decisions) -> np.ndarray:
        if self.weights is None:
            return cases.score(self.score)
        return cases.task.doubt(cases.probabilities, cases.prediction, np, self.weights)


def weighted_doubts(validation: Evidence, risks: Sequence[Risk]) -> list[Doubt]:
    """A disease weighs by the inverse root of its prevalence, since each of a rare one's cases counts for more."""
    weights = np.zeros(len(validation.cases.class_names))
    for risk in risks:
        weights[list(risk.classes)] = np.sqrt(len(validation.cases) / (validation.about(risk).sum() + 1))
    return [Doubt(WEIGHTED, tuple((times * weights).tolist())) for times in _MISS_WEIGHTS if weights.any()]


def cap_for(validation: Evidence, patients: int, risks: Sequence[Risk], doubt: Doubt, goals: Goals) -> int:
    """The largest cap that costs little, which is nearest to a promise about cases. It heeds sizes alone, not errors.

    A bound allows for one patient who fills the cap, which costs where the `patients` who certify are few and smaller.
    """
    if "patient" not in validation.cases.calibrated.columns:
        return 1
    doubts = doubt.of(validation.cases)
    tallies = validation.tallies(risks, doubts, thresholds_on(doubts, np.array([_TYPICAL_SHARE])))

    def lowest(cap: int) -> np.ndarray:
        harmless = (tally.without_events().times(patients / validation.count) for tally in tallies)
        return np.concatenate([upper_limits(tally, goals.confidence, cap) for tally in harmless])

    allowed = np.maximum(_LITTLE_MORE * lowest(1), [_LITTLE_OF_A_LIMIT * goals.bounded[risk.goal] for risk in risks])
    largest = np.bincount(validation.patients).max()
    return next(cap for cap in _CAPS[::-1] if cap <= largest and (lowest(cap) <= allowed).all())


@dataclasses.dataclass(frozen=True, eq=False)
class Walk:
    """One sequence of thresholds. Calibration cases choose neither it nor its start."""

    doubt: Doubt
    cap: int
    thresholds: np.ndarray
    foresight: Foresight
    choosers: int  # validation patients
    calibration: Evidence
    confidence: float

    @functools.cached_property
    def trial(self) -> Trial:
        risks, cases = self.foresight.risks, self.calibration
        tallies = cases.tallies(risks, self.doubt.of(cases.cases), self.thresholds)
        return Trial(cases, risks, tallies, self.confidence, self.cap)

    def threshold(self, targets: Mapping[str, float]) -> float | None:
        passed = self.trial.passed(targets, self.foresight.start(targets))
        return None if passed is None else float(self.thresholds[passed])

    def bounds(self, targets: Mapping[str, float]) -> tuple[Bound, ...]:
        start = self.foresight.start(targets)
        return self.trial.bounds(targets, start, self.trial.passed(targets, start))

    def share_kept(self, targets: Mapping[str, float]) -> float:
        """Of the calibration cases."""
        threshold, cases = self.threshold(targets), self.calibration
        return 0.0 if threshold is None else _shares(cases, self.doubt.of(cases.cases), np.array([threshold]))[0]


def walks(
    validation: Evidence,
    calibration: Evidence,
    risks: Sequence[Risk],
    doubts: Sequence[Doubt],
    cap: int,
    confidence: float,
) -> list[Walk]:
    def walk(doubt: Doubt) -> Walk:
        thresholds = thresholds_on(values := doubt.of(validation.cases))
        tallies, shares = validation.tallies(risks, values, thresholds), _shares(validation, values, thresholds)
        foresight = Foresight.of(risks, tallies, shares, calibration.count / validation.count, confidence, cap)
        return Walk(doubt, cap, thresholds, foresight, validation.count, calibration, confidence)

    return list(map(walk, doubts))


def best(options: Sequence[Walk], targets: Mapping[str, float]) -> Walk:
    """The first is the plainest, and another must beat it by more than so few validation patients give by luck."""
    promises = np.array([walk.foresight.promise(targets) for walk in options])
    return options[
        int(promises.argmax()) if promises.max() > promises[0] + _LUCKY_PATIENTS / options[0].choosers else 0
    ]


def certified(options: Sequence[Walk], targets: Mapping[str, float]) -> tuple[Walk, tuple[Bound, ...]]:
    """The best walk and its bounds. If it fails, their `lowest` are targets under which the same procedure passes."""
    walk = best(options, targets)
    bounds = walk.bounds(targets)
    if walk.threshold(targets) is None:
        lowest = _lowest_targets(options, targets, bounds)
        bounds = tuple(dataclasses.replace(bound, lowest=lowest[bound.goal]) for bound in bounds)
    return walk, bounds


def _lowest_targets(options: Sequence[Walk], targets: Mapping[str, float], bounds: Sequence[Bound]) -> dict[str, float]:
    """Each target that fails is raised to what the walk's start showed, until none does."""
    raised = dict(targets)
    while max(raised.values()) < 1 and bounds[0].upper is None:
        for bound in bounds:
            if bound.lowest > bound.limit:
                raised[bound.goal] = max(raised[bound.goal], float(np.ceil(1000 * bound.lowest) / 1000))
        bounds = best(options, raised).bounds(raised)
    return raised


def _shares(cases: Evidence, doubts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.bincount(cases.kept_from(doubts, thresholds), minlength=len(thresholds) + 1).cumsum()[:-1] / len(doubts)
