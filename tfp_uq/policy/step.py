"""What a policy asks of each of its steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.formulas import Array
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

Outcome = dict[str, Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """The parts of a split, each as the steps so far decide it. Only `validation` may make a choice."""

    task: Task
    goals: Goals
    decided: Callable[[str], Decisions | None]

    @functools.cached_property
    def validation(self) -> Decisions:
        cases = self.decided("validation")
        assert cases is not None
        return cases

    @functools.cached_property
    def calibration(self) -> Decisions | None:
        return self.decided("calibration")

    @functools.cached_property
    def training(self) -> Decisions | None:
        return self.decided("training")


class Step:
    """A frozen dataclass of plain values, stored under its `name`. It overrides the stages that it takes part in.

    All steps `prepare` the cases, then all `calibrate` the logits, then all `decide`. The last two take `xp`, which is
    NumPy or `keras.ops`, and so also run in an export.
    """

    name: ClassVar[str]
    is_for_every_task: ClassVar[bool] = True  # otherwise for those that list it in their `steps`
    only_calibrates: ClassVar[bool] = False  # so it also suits a case whose unit is not known

    @classmethod
    def suits(cls, task: Task) -> bool:
        return cls.name in task.steps or (cls.is_for_every_task and cls.name not in task.skipped_steps)

    @classmethod
    def fit(cls, parts: Parts) -> Self | None:
        """None where the goals or the cases have no use for it."""
        return None

    def completed(self, task: Task) -> Task:
        """With whatever the goals left open, and this step has chosen."""
        return task

    def prepare(self, raw: Predictions, task: Task) -> Predictions:
        return raw

    def calibrate(self, logits: Array, xp: Any = np) -> Array:
        return logits

    def decide(self, outcome: Outcome, task: Task, xp: Any = np) -> Outcome:
        """What to add to the outcome so far, or to replace in it."""
        return {}

    def describe(self, policy: Policy) -> dict[str, str]:
        """Its sentences, by topic."""
        return {}

    def promise(self, policy: Policy) -> str | None:
        return None

    def caveat(self, policy: Policy) -> str | None:
        """Why it does less than was asked of it, if it does, and what to ask for instead."""
        return None
