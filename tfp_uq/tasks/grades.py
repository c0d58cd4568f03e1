"""Classes in a stated order, where a near miss costs less than a far one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfp_uq.formulas import Array
from tfp_uq.tasks.classes import Classes


class Grades(Classes):
    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        """The grade of least expected squared distance from the truth."""
        if operating_point is not None:
            return super().decide(probabilities, operating_point, xp)
        costs = xp.array(np.square(np.asarray(self.distances)), dtype=probabilities.dtype)
        return xp.argmin(xp.matmul(probabilities, costs), axis=-1)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._near[decided, labels] == 0

    def set_scores(self, probabilities: Array, xp: Any = np) -> Array:
        """Each dip between two peaks is filled, so that the grades above any floor are neighbours."""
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

    @property
    def _near(self) -> np.ndarray:
        return (np.asarray(self.distances) <= self.roles.tolerance).astype(float)
