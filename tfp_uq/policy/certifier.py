"""Certifying any list of risks along one sequence of rules (Angelopoulos et al., Learn then Test).

Rules are tested from strict to lenient, and testing stops at the first under which any risk fails. That spends the
chance of a false promise once, however many rules and risks there are.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_uq.data.splitting import linked_groups
from tfp_uq.decisions import Decisions
from tfp_uq.policy.bounds import Tally, upper_limits
from tfp_uq.predictions import count_folds
from tfp_uq.tasks.risks import Risk

KEEP_ALL = 1e30  # a threshold above every score, which JSON and float32 can both hold
_RULES = 200


@dataclasses.dataclass(frozen=True)
class Bound:
    """What the calibration cases showed of one risk.

    Attributes:
        goal, fate, subject: The risk's.
        limit: What is promised. It is over the goal's target where a disease has too few cases to show that.
        cases, patients: Those that the risk is about.
        exact: Whether cases were independent, and predicted by the very model that the policy is for.
        upper: The risk's upper confidence limit at the stored threshold; None if none was certified.
        lowest: Its limit at the strictest threshold tested or, if none was certified, a target that can be.
        folds: How many members of a cross-fitted study predicted the cases.
        knows_patients: If not, `patients` counts the groups of copies.
    """

    goal: str
    fate: str
    subject: str
    limit: float
    cases: int
    patients: int
    exact: bool
    upper: float | None
    lowest: float
    folds: int = 1
    knows_patients: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """Labelled decisions, each with its patient's number. A copy of an image is no new evidence."""

    cases: Decisions
    patients: np.ndarray

    @classmethod
    def of(cls, cases: Decisions) -> Evidence:
        table = pd.DataFrame(dict(cases.calibrated.columns))
        patients = linked_groups(table)
        # Copies with different labels all stay, as one patient's, so that their order decides nothing.
        is_repeat = (
            table.duplicated(["digest", "label"]).to_numpy() if "digest" in table else np.zeros(len(table), bool)
        )
        return cls(cases, patients)[~is_repeat]

    def __getitem__(self, rows: np.ndarray) -> Evidence:
        return (
            self if rows.all() else Evidence(self.cases[rows], np.unique(self.patients[rows], return_inverse=True)[1])
        )

    @property
    def count(self) -> int:
        return int(self.patients.max(initial=-1)) + 1

    def about(self, risk: Risk) -> np.ndarray:
        return np.ones(len(self.cases), bool) if risk.about is None else risk.about(self.labels)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.cases.labels

    def kept_from(self, doubts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The first threshold that keeps each case."""
        first = np.searchsorted(thresholds, doubts)
        return first if self.cases.unfamiliar is None else np.where(self.cases.unfamiliar, len(thresholds), first)

    def tallies(self, risks: Sequence[Risk], doubts: np.ndarray, thresholds: np.ndarray) -> list[Tally]:
        kept_from, never, tallies = self.kept_from(doubts, thresholds), len(thresholds), []
        for risk in risks:
            rows = self.about(risk)
            harmed_from = np.where(risk.harm(self.cases.prediction[rows], self.labels[rows]), kept_from[rows], never)
            counted_from = kept_from[rows] * (risk.about is None)
            tallies.append(Tally.of(self.patients[rows], harmed_from, counted_from, never))
        return tallies


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """Calibration cases under each of some thresholds, which they did not choose."""

    evidence: Evidence
    risks: Sequence[Risk]
    tallies: Sequence[Tally]
    confidence: float
    cap: int

    @functools.cached_property
    def uppers(self) -> np.ndarray:
        """`[risk, threshold]`."""
        return np.array([upper_limits(tally, self.confidence, self.cap) for tally in self.tallies])

    @functools.cached_property
    def _earned(self) -> np.ndarray:
        """For each disease, the limit that its cases give if none of them is harmed."""
        return np.array(
            [
                0 if risk.about is None else upper_limits(tally[:1].without_events(), self.confidence, self.cap)[0]
                for risk, tally in zip(self.risks, self.tallies, strict=True)
            ]
        )

    def passed(self, targets: Mapping[str, float], start: int) -> int | None:
        """The last threshold of the walk from `start` under which every risk passes."""
        wanted = np.array([targets[risk.goal] for risk in self.risks])[:, None]
        is_harmless = np.array([tally.sum(tally.events) == 0 for tally in self.tallies])
        passes = np.where(self._earned[:, None] > wanted, is_harmless, self.uppers <= wanted)
        steps = int(np.cumprod(passes[:, start:].all(axis=0)).sum())
        return start + steps - 1 if steps else None

    def bounds(self, targets: Mapping[str, float], start: int, passed: int | None) -> tuple[Bound, ...]:
        folds, bounds = count_folds(self.evidence.cases.calibrated), []
        is_known = "patient" in self.evidence.cases.calibrated.columns
        for risk, uppers, earned in zip(self.risks, self.uppers.tolist(), self._earned.tolist(), strict=True):
            patients = self.evidence.patients[self.evidence.about(risk)]
            cases, count = len(patients), len(np.unique(patients))
            shown = (
                cases == count and folds == self.cap == 1,
                None if passed is None else uppers[passed],
                uppers[start],
            )
            limit = max(targets[risk.goal], earned)
            bounds.append(Bound(risk.goal, risk.fate, risk.subject, limit, cases, count, *shown, folds, is_known))
        return tuple(bounds)


def thresholds_on(doubts: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
    """Thresholds that keep `shares` of `doubts`, midway between neighbours so that rounding flips no tie."""
    shares = np.linspace(0, 1, _RULES + 1)[1:] if shares is None else shares
    distinct = np.unique(doubts)
    midpoints = np.append((distinct[:-1] + distinct[1:]) / 2, KEEP_ALL)
    return np.unique(midpoints[np.searchsorted(distinct, np.quantile(doubts, shares, method="inverted_cdf"))])
