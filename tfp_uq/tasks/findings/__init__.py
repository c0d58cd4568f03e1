"""Several findings for each case, each with a sigmoid of its own.

`labels` and decisions are `[case, label]`: 1 or 0, and for an unknown label -1, which never counts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq import formulas
from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.io.names import same_form
from tfp_uq.tasks.classes import sensitive_point
from tfp_uq.tasks.findings.coding import Marks
from tfp_uq.tasks.findings.link import Sigmoids
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED, Risk
from tfp_uq.tasks.roles import as_list
from tfp_uq.tasks.task import Link, Task

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals

_SETTLED = 0.05  # the doubt that names a label where no threshold was certified


class Findings(Task):
    kind: ClassVar[str] = "findings"
    link: ClassVar[Link] = Sigmoids()
    steps: ClassVar[tuple[str, ...]] = ("scaling", "rule_out")
    parts: ClassVar[Mapping[str, str]] = {
        "labels": "tfp_uq.tasks.findings.reading:FindingsReader",
        "table": "tfp_uq.tasks.findings.table:FindingsTable",
        "metrics": "tfp_uq.tasks.findings.metrics:FindingsMetrics",
        "report": "tfp_uq.tasks.findings.report:FindingsReporter",
    }

    @property
    def coding(self) -> Marks:
        return Marks(self.names)

    def under(self, goals: Goals | None = None) -> Task:
        if goals is None:
            return self
        goals.refuse(["cover_ends"], "is for --continuous")
        if (goals.positive_class, goals.grades, goals.tolerance, goals.refer_from) != (None,) * 4:
            raise InputError("--positive-class and --grades are for one class for each case, not --multi-label.")
        if taken := [name for name in as_list(goals.healthy_class) if same_form(name) in map(same_form, self.names)]:
            raise InputError(
                f"'{taken[0]}' was read as a finding. To have it mean none, name it as the healthy class when the data "
                "is loaded."
            )
        if goals.score not in (None, "decision", "weighted_doubt") or goals.normalised is not None:
            raise InputError(
                "With several labels, a case is referred for its least settled one. Leave out --score and --normalised."
            )
        if not goals.per_class_sets or goals.coverage != type(goals).coverage:
            raise InputError("With several labels, --rule-out takes the place of --coverage and --no-per-class-sets.")
        return self

    def describe(self, goals: Goals | None) -> str:
        names = listing((f"'{name}'" for name in self.names), 30)
        return f"Each of {names} is a finding, and a case can have several or none."

    @property
    def what_is_an_error(self) -> str:
        return "A finding whose truth is unknown counts as neither right nor wrong."

    def risks(self) -> list[Risk]:
        def of_finding(at: int) -> Risk:
            return Risk(
                MAX_MISSED,
                "missed and not referred",
                lambda decided, labels: decided[:, at] == 0,
                lambda labels: labels[:, at] == 1,
                f"'{self.names[at]}'",
                (at,),
            )

        error = Risk(MAX_ERROR, "the share of kept cases with any wrong finding", self.wrong)
        return [error, *map(of_finding, range(len(self.names)))]

    def referral_scores(self, defined: Sequence[str]) -> Sequence[str]:
        """Only under this one does a kept case have every finding settled."""
        return ("decision",)

    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        points = xp.array(0.5 if operating_point is None else operating_point, dtype=probabilities.dtype)
        return xp.where(probabilities >= points, 1, 0)

    def operating_point(self, probabilities: np.ndarray, labels: np.ndarray, sensitivity: float | None) -> Any:
        def point(risk: np.ndarray, positive: np.ndarray) -> float:
            if not positive.any():
                return 0.5
            return best_f1_point(risk) if sensitivity is None else sensitive_point(risk, positive, sensitivity)

        return tuple(map(point, probabilities.T, labels.T == 1))

    def describe_point(self, point: Any, aim: str | None) -> dict[str, str]:
        points = ", ".join(f"'{name}' {at:.3g}" for name, at in zip(self.names, point, strict=True))
        aim = aim or "the best expected F1"
        return {"Thresholds": f"A finding is made from the probability that gives {aim} on validation cases: {points}."}

    def doubt(
        self, probabilities: Array, decided: Array, xp: Any = np, weights: Sequence[float] | None = None
    ) -> Array:
        """That of the label which is most in doubt."""
        return xp.max(self._doubts(probabilities, decided, weights, xp), axis=-1)

    def prediction_sets(self, probabilities: Array, floors: Array, decided: Array, xp: Any = np) -> Array:
        """The findings that are not ruled out."""
        return xp.logical_or(probabilities >= floors, decided > 0)

    def doubted(self, outcome: Mapping[str, Array], limits: Array, weights: Any, xp: Any = np) -> dict[str, Array]:
        """The labels `in_doubt`. Of an unfamiliar image, all are."""
        doubts = self._doubts(outcome["probabilities"], outcome["prediction"], weights, xp)
        limits = xp.where(limits < 0, _SETTLED, limits)[:, None]
        named = xp.logical_or(doubts > limits, doubts >= xp.max(doubts, axis=-1, keepdims=True))
        if "unfamiliar" in outcome:
            named = xp.logical_or(named, outcome["unfamiliar"][:, None])
        return {"in_doubt": xp.logical_and(named, outcome["reason"][:, None] > 0)}

    def details(self, outcome: Mapping[str, Array], xp: Any = np) -> dict[str, Array]:
        draws, sets = outcome["draws"], outcome.get("prediction_set")
        spread = formulas.epistemic(draws[..., None], xp)
        return {
            "in_doubt": outcome.get("in_doubt"),
            "ruled_out": None if sets is None else xp.logical_not(sets),
            "aleatoric": formulas.aleatoric(draws[..., None], xp),
            "epistemic": spread if draws.shape[0] > 1 else spread * np.nan,
        }

    def explained(self, probabilities: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """The likeliest of the findings that were made or, with none, of all."""
        return np.argmax(probabilities + (decided == 1), axis=-1)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ~self.coding.is_exact(decided, labels)

    @property
    def knows_disease(self) -> bool:
        return True

    def severity(self, probabilities: Array, xp: Any = np) -> Array:
        """Each finding has a worst image of its own."""
        return probabilities

    def unit_labels(self, labels: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A unit has a finding if any image has, and lacks it if all are known to."""
        ranks = np.zeros((units.max() + 1, len(self.names)), int)
        np.maximum.at(ranks, units, np.array([0, 2, 1])[labels])
        return np.array([0, -1, 1])[ranks], np.zeros(len(ranks), bool)

    def findings(self, labels: np.ndarray) -> np.ndarray:
        return (labels == 1).sum(axis=-1)

    def diseased(self, classes: np.ndarray) -> np.ndarray:
        return self.findings(classes) > 0

    def missed(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ((labels == 1) & (decided == 0)).sum(axis=-1)

    def false_alarms(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ((labels == 0) & (decided == 1)).sum(axis=-1)

    def risk(self, probabilities: np.ndarray) -> np.ndarray:
        """Taking the findings as independent."""
        return 1 - np.prod(1 - probabilities, axis=-1)

    @staticmethod
    def _doubts(probabilities: Array, decided: Array, weights: Sequence[float] | None, xp: Any) -> Array:
        of_a_miss = xp.array(1 + np.asarray(weights or 0.0), dtype=probabilities.dtype)
        return xp.where(decided > 0, 1 - probabilities, of_a_miss * probabilities)


def best_f1_point(probabilities: np.ndarray) -> float:
    """Half the best F1 that calibrated probabilities expect (Lipton et al., 2014). No label's noise enters it."""
    falling = np.sort(probabilities)[::-1]
    return float(np.max(falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())))
