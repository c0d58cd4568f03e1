"""The probability from which a disease is decided."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from tfp_uq.policy.step import Outcome, Parts, Step
from tfp_uq.policy.wording import percent
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy


@dataclasses.dataclass(frozen=True)
class OperatingPoint(Step):
    name = "operating_point"
    point: float | tuple[float, ...]

    @classmethod
    def fit(cls, parts: Parts) -> OperatingPoint | None:
        cases = parts.validation
        point = parts.task.operating_point(cases.probabilities, cases.labels, parts.goals.sensitivity)
        return None if point is None else cls(point)

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        return {"prediction": task.decide(outcome["probabilities"], self.point, xp)}

    def describe(self, policy: Policy) -> dict[str, str]:
        sensitivity = policy.goals.sensitivity if policy.goals else None
        return policy.task.describe_point(self.point, f"{percent(sensitivity)} sensitivity" if sensitivity else None)
