"""Classes in a stated order, where a near miss costs less than a far one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq.formulas import Array
from tfp_uq.tasks.classes import Classes
from tfp_uq.tasks.roles import Roles
from tfp_uq.tasks.task import Task

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals


class Grades(Classes):
    kind: ClassVar[str] = "grades"

    def with_roles(self, roles: Roles) -> Task:
        return (Classes if roles.ranks is None else Grades)(self.names, roles)

    @property
    def severities(self) -> np.ndarray:
        return np.array(self.roles.ranks or range(len(self.names)))

    @property
    def distances(self) -> np.ndarray:
        return np.abs(np.subtract.outer(self.severities, self.severities))

    @property
    def what_is_an_error(self) -> str:
        off = self.roles.tolerance
        return f"An error is a decision that is more than {off} grade{'s' * (off > 1)} off." if off else ""

    def describe(self, goals: Goals | None, inferred_from: str = "the order of the grades") -> str:
        order = ", ".join(self.names[at] for at in np.argsort(self.severities))
        nearest = " The grade nearest the expected one is decided." * (not self.roles.decides_likeliest)
        text = f"{super().describe(goals, inferred_from)} The grades run {order}.{nearest} {self.what_is_an_error}"
        return text.strip()

    def diseases(self) -> dict[str, tuple[int, ...]]:
        grades = sum(super().diseases().values(), ())
        lowest = self.names[min(grades, key=self.severities.__getitem__)]
        return {f"'{lowest}' or worse": grades} if self.roles.screens else super().diseases()

    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        """The grade of least expected squared distance from the truth."""
        if operating_point is not None or self.roles.decides_likeliest:
            return super().decide(probabilities, operating_point, xp)
        costs = xp.array(np.square(self.distances), dtype=probabilities.dtype)
        return xp.argmin(xp.matmul(probabilities, costs), axis=-1)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.distances[decided, labels] > self.roles.tolerance

    def set_scores(self, probabilities: Array, xp: Any = np) -> Array:
        """Each dip between two peaks is filled, so that the grades above any floor are neighbours."""
        if self.roles.decides_likeliest:
            return probabilities
        at_most = np.greater_equal.outer(self.severities, self.severities).astype(float)
        below, above = (
            xp.max(probabilities[:, None, :] * xp.array(side, dtype=probabilities.dtype), axis=-1)
            for side in (at_most, at_most.T)
        )
        return xp.minimum(below, above)

    def prediction_sets(self, probabilities: Array, floors: Array, decided: Array, xp: Any = np) -> Array:
        """Runs of neighbouring grades, which hold the decided one."""
        is_in = super().prediction_sets(probabilities, floors, decided, xp)
        return self.set_scores(xp.where(is_in, xp.ones_like(probabilities), xp.zeros_like(probabilities)), xp) > 0
