"""Making a measurement's spread as wide as its errors, and suggesting a tolerance."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from tfp_uq.formulas import Array
from tfp_uq.policy.step import Parts, Step
from tfp_uq.predictions import patient_numbers
from tfp_uq.tasks import Roles, Task
from tfp_uq.tasks.measurement.link import LARGEST_LOG

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_FEWEST_FOR_A_LINE, _CLEARLY_BETTER = 10, 16.0  # patients; twice a log likelihood ratio, which chance gives 1 in 3,000
_FARTHEST = 2.0  # deviations of the prediction, beyond which its effect on the spread is not extrapolated
# Of the level, the power, the two terms of the trend, and the logarithm of the draws' factor. Errors show only the
# sum of the two variances, so without a prior on the level a few patients could give all of it to the draws.
_PRIOR_MEANS, _PRIOR_STDDEVS = np.array([0, 1, 0, 0, 0]), np.array([0.5, 0.5, 0.3, 0.15, 0.7])
_LIMITS = [(-20, 20), (0, 2), (-1, 1), (-0.5, 0.5), (-8, 2)]


@dataclasses.dataclass(frozen=True)
class Spread(Step):
    """All of it is chosen on validation cases.

    Attributes:
        line: The intercept and slope that correct the mean, if it is clearly off.
        suggested: A tolerance that few enough predictions exceed for most cases to be kept.
        floor: The least that can be predicted: 0, if no label is negative.
        level, power, trend: The logarithm of the deviation is `level`, plus `power` times the model's own, plus a
            parabola in the prediction, which is standardised by `usual`.
        draws: Multiplies how far the draws lie apart.
    """

    name, is_for_every_task, only_calibrates = "spread", False, True
    line: tuple[float, float]
    suggested: float
    floor: float | None
    usual: tuple[float, float]
    level: float = 0.0
    power: float = 1.0
    trend: tuple[float, float] = (0.0, 0.0)
    draws: float = 1.0

    @classmethod
    def fit(cls, parts: Parts) -> Spread:
        cases, link = parts.validation, parts.task.link
        labels, logits, patients = cases.labels, cases.calibrated.logits, patient_numbers(cases.calibrated)
        votes = 1 / np.bincount(patients)[patients]
        line, floor = _line(cases.prediction, labels, votes), 0.0 if labels.min() >= 0 else None
        means = (line[0] + line[1] * cases.prediction).clip(floor)
        errors = np.maximum(np.abs(means - labels), 1e-6 * (labels.std() or 1))
        beyond = parts.goals.bounded.get("max_error", 0.05) / 2
        suggested = _rounded_up(np.quantile(errors, 1 - beyond, method="higher"))
        blank = cls(line, suggested, floor, (float(means.mean()), float(means.std()) or 1.0))
        typical, own = math.log(errors.mean()), float(logits[..., 1].mean())

        def step(values: np.ndarray) -> Spread:
            level, power, *trend, draws = values.tolist()
            level += typical - power * own
            return dataclasses.replace(
                blank, level=level, power=power, trend=(trend[0], trend[1]), draws=math.exp(draws)
            )

        def loss(values: np.ndarray) -> float:
            moments = link.averaged(link.probabilities(step(values).calibrate(logits)))
            losses = link.likelihood(link.logits_of(moments), labels)[0] - typical
            return votes @ losses + np.square((values - _PRIOR_MEANS) / _PRIOR_STDDEVS).sum() / 2

        return step(scipy.optimize.minimize(loss, _PRIOR_MEANS, bounds=_LIMITS).x)

    def completed(self, task: Task) -> Task:
        return task if task.counts_errors else task.with_roles(Roles(tolerance=self.suggested, only_suggests=True))

    def calibrate(self, logits: Array, xp: Any = np) -> Array:
        means = self.line[0] + self.line[1] * logits[..., 0]
        centre = xp.mean(means, axis=0)
        mean = centre if self.floor is None else xp.maximum(centre, self.floor)
        place = xp.clip((mean - self.usual[0]) / self.usual[1], -_FARTHEST, _FARTHEST)
        logs = self.level + self.power * logits[..., 1] + self.trend[0] * place + self.trend[1] * (place * place - 1)
        return xp.stack([mean + self.draws * (means - centre), xp.clip(logs, -LARGEST_LOG, LARGEST_LOG)], axis=-1)

    def describe(self, policy: Policy) -> dict[str, str]:
        floor = " No prediction is under 0, since no label is." * (self.floor is not None)
        return {"Spread": f"Each case's spread is scaled to the errors of validation cases.{floor}"}

    def caveat(self, policy: Policy) -> str | None:
        if self.line == (0, 1):
            return None
        return (
            "The model's numbers were clearly off on validation cases, so each is corrected to "
            f"{self.line[0]:.4g} + {self.line[1]:.4g} times it."
        )


def _line(means: np.ndarray, labels: np.ndarray, votes: np.ndarray) -> tuple[float, float]:
    centre, level = (np.average(values, weights=votes) for values in (means, labels))
    slope = votes @ ((means - centre) * (labels - level)) / (votes @ np.square(means - centre) or 1)
    before, after = (votes @ np.abs(own - labels) for own in (means, level + slope * (means - centre)))
    is_better = votes.sum() >= _FEWEST_FOR_A_LINE and after < before * math.exp(-_CLEARLY_BETTER / (2 * votes.sum()))
    return (float(level - slope * centre), float(slope)) if is_better else (0.0, 1.0)


def _rounded_up(number: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / step) * step:.2g}")
