"""Flagging images that are unlike the training images."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from tfp_uq.policy.recalibration import familiar_limit
from tfp_uq.policy.step import Outcome, Parts, Step
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy


@dataclasses.dataclass(frozen=True)
class Unfamiliar(Step):
    name = "unfamiliar"
    above: float

    @classmethod
    def fit(cls, parts: Parts) -> Unfamiliar | None:
        if (limit := familiar_limit(parts.validation.calibrated)) is None:
            return None
        return cls(limit if parts.goals.per is None else 1.0)  # a pooled unit's score is relative to its own limit

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        """A case with no score is not known to be familiar."""
        score = outcome["scores"].get("unfamiliarity")
        score = outcome["probabilities"][:, 0] * np.nan if score is None else score
        return {"unfamiliar": xp.logical_not(score <= self.above), "unscored": xp.isnan(score)}

    def describe(self, policy: Policy) -> dict[str, str]:
        if policy.units is not None:
            return {}
        return {
            "Unfamiliar cases": f"Always referred above an unfamiliarity of {self.above:.3g}, the 98th percentile of "
            "validation cases. The score is fitted on no wrong input."
        }
