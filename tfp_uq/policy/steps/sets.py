"""What cannot be ruled out: conformal sets of classes, and certified floors for findings."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tfp_uq.errors import listing
from tfp_uq.policy.bounds import Tally, lowest_in_reach, patients_needed, upper_limits
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.step import Outcome, Parts, Step
from tfp_uq.policy.wording import cases_noun, percent
from tfp_uq.predictions import count_folds
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_FLOORS = 100
_TIE = 1 - 1e-9  # a score equal to its floor must stay above it after rounding


@dataclasses.dataclass(frozen=True)
class Floors(Step):
    """A class joins a case's set from its floor up. Of an unfamiliar image, nothing is ruled out."""

    is_for_every_task = False
    floors: tuple[float, ...]

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        probabilities = outcome["probabilities"]
        floors = xp.array(self.floors, dtype=probabilities.dtype)
        sets = task.prediction_sets(probabilities, floors, outcome["prediction"], xp)
        return {
            "prediction_set": xp.logical_or(sets, outcome["unfamiliar"][:, None]) if "unfamiliar" in outcome else sets
        }


@dataclasses.dataclass(frozen=True)
class Sets(Floors):
    """Split conformal sets, scored by the true class's probability (Sadinle et al., 2019)."""

    name = "sets"
    per_class: bool = True

    @classmethod
    def fit(cls, parts: Parts) -> Sets | None:
        if parts.calibration is None:
            return None
        held_out, goals = Evidence.of(parts.calibration), parts.goals
        labels = held_out.labels
        of_truth = parts.task.set_scores(held_out.cases.probabilities)[np.arange(len(labels)), labels]
        each = (labels == at if goals.per_class_sets else labels >= 0 for at in range(len(parts.task.names)))
        floors = (_conformal_floor(of_truth[rows], held_out.patients[rows], goals.coverage) for rows in each)
        return cls(tuple(floors), goals.per_class_sets)

    def describe(self, policy: Policy) -> dict[str, str]:
        assert policy.goals is not None
        cases = cases_noun(policy)
        return {
            "Prediction sets": "Conformal, from calibration cases: they hold the true class for at least "
            f"{percent(policy.goals.coverage)} of {f'the {cases} of each class' if self.per_class else f'all {cases}'} "
            f"on average. Where cases share a patient, the rate is approximate."
        }


@dataclasses.dataclass(frozen=True)
class RuleOut(Floors):
    """A finding is ruled out under its floor, which is 0 where none can be certified.

    Attributes:
        target: The most, of a finding's true cases, that may be ruled out.
        patients: For each label, how many had the finding.
        upper: For each label, the confidence limit of its share missed. None if it is never ruled out.
        needed: How many patients one more label would need to be certified beside the others.
        exact, cap: As for the referral rule.
    """

    name = "rule_out"
    target: float
    patients: tuple[int, ...]
    upper: tuple[float | None, ...]
    needed: int
    exact: bool
    cap: int | None = None

    @classmethod
    def fit(cls, parts: Parts) -> RuleOut | None:
        """The chance of a false promise is shared equally (Bonferroni) among the labels with enough patients to use it.

        Which those are follows from the labels alone, not from the model's answers.
        """
        if parts.calibration is None:
            return None
        held_out, target, doubt = Evidence.of(parts.calibration), parts.goals.rule_out_limit, 1 - parts.goals.confidence
        cases, present = held_out.cases, (held_out.labels == 1).T
        counts = [len(np.unique(held_out.patients[own])) for own in present]
        commonest = np.argsort(np.negative(counts), kind="stable").tolist()
        tested = [at for rank, at in enumerate(commonest, 1) if lowest_in_reach(counts[at], 1 - doubt / rank) <= target]

        can_go = (cases.prediction == 0) & (True if cases.unfamiliar is None else ~cases.unfamiliar[:, None])
        scores = np.where(can_go, cases.probabilities, 1).T
        fitted = [
            _certified_floor(scores[at, own], held_out.patients[own], target, 1 - doubt / len(tested))
            if at in tested
            else (0.0, None)
            for at, own in enumerate(present)
        ]
        floors, upper = zip(*fitted, strict=True)
        exact = held_out.count == len(cases) and count_folds(cases.calibrated) == 1
        return cls(
            floors, target, tuple(counts), upper, patients_needed(target, 1 - doubt / (len(tested) + 1)), exact, 1
        )

    def describe(self, policy: Policy) -> dict[str, str]:
        floors = ", ".join(f"'{name}' {at:.3g}" for name, at in zip(policy.class_names, self.floors, strict=True) if at)
        rule = floors and f"In a familiar case that was not given it, a finding is ruled out under: {floors}."
        return {"Rule-out": " ".join(filter(None, [rule, self.promise(policy), self.caveat(policy)]))}

    def promise(self, policy: Policy) -> str | None:
        if policy.goals is None or not any(self.upper):
            return None
        names = listing((f"'{name}'" for name, upper in zip(policy.class_names, self.upper, strict=True) if upper), 100)
        groups = f", not inside each '{policy.goals.within}'" if policy.groups else ""
        return (
            f"With {percent(policy.goals.confidence)} confidence for all of {names} together, at most "
            f"{percent(self.target)} of each one's true cases are ruled out "
            f"({'exact' if self.exact else 'approximate'} bounds, for the population that the calibration patients "
            f"come from{groups})."
        ) + " Every patient counts the same." * (self.cap == 1 and not self.exact)

    def caveat(self, policy: Policy) -> str | None:
        if all(self.upper):
            return None
        each = zip(policy.class_names, self.patients, self.upper, strict=True)
        names = listing((f"'{name}' ({count:,})" for name, count, upper in each if not upper), 100)
        return (
            f"Rule-out at {percent(self.target)} missed could not be certified for these findings, so they are "
            f"never ruled out: {names}. In brackets are the held-out patients who had each; one more finding would "
            f"take at least {self.needed:,}. A higher --rule-out takes fewer."
        )


def _conformal_floor(of_truth: np.ndarray, patients: np.ndarray, coverage: float) -> float:
    # The usual (n + 1) / n correction, with n counting patients: a new patient is what is exchangeable.
    units = len(np.unique(patients))
    rank = math.ceil(coverage * len(of_truth) * (units + 1) / max(units, 1) - 1e-9)
    return float(np.sort(of_truth)[-rank]) * _TIE if 0 < rank <= len(of_truth) else 0.0


def _certified_floor(
    scores: np.ndarray, patients: np.ndarray, target: float, confidence: float
) -> tuple[float, float | None]:
    """The highest of the true cases' scores at which those under it are few enough, and their share's limit.

    The share missed only rises with the floor, so trying many floors spends the error rate once.
    """
    floors = np.unique(np.quantile(scores, np.linspace(0, target, _FLOORS), method="lower"))
    tally = Tally.of(patients, np.searchsorted(floors, scores, "right"), 0 * patients, len(floors))
    limits = upper_limits(tally, confidence, cap=1)
    passed = int(np.cumprod(limits <= target).sum())
    return (float(floors[passed - 1]) * _TIE, float(limits[passed - 1])) if passed else (0.0, None)
