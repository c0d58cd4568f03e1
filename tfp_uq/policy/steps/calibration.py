"""Making probabilities as sure as the model deserves."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from tfp_uq.formulas import Array
from tfp_uq.policy.recalibration import fit_temperature
from tfp_uq.policy.step import Parts, Step

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_PRIOR_STDDEVS = np.array([0.5, 2.0])  # of a slope's logarithm, and of an offset


@dataclasses.dataclass(frozen=True)
class Temperature(Step):
    name = "temperature"
    temperature: float

    @classmethod
    def fit(cls, parts: Parts) -> Temperature:
        return cls(fit_temperature(parts.validation.calibrated, parts.task))

    def calibrate(self, logits: Array, xp: Any = np) -> Array:
        return logits / self.temperature

    def describe(self, policy: Policy) -> dict[str, str]:
        return {"Temperature": f"{self.temperature:.3g}, which minimises NLL on validation cases."}


@dataclasses.dataclass(frozen=True)
class Scaling(Step):
    """Platt's scaling: a slope and an offset for each label's logit, after the temperature that all share."""

    name, is_for_every_task = "scaling", False
    slopes: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def fit(cls, parts: Parts) -> Scaling:
        """A prior holds a label with few cases near the logits that it is given."""
        task, logits, labels = parts.task, parts.validation.calibrated.logits, parts.validation.labels

        def loss(values: np.ndarray, at: int) -> float:
            draws = task.link.probabilities(np.exp(values[0]) * logits[..., [at]] + values[1])
            nll = task.link.soft_nll(draws.mean(axis=0), labels[:, [at]])
            return len(labels) * nll + np.square(values / _PRIOR_STDDEVS).sum() / 2

        limits = [(-5, 5), (-20, 20)]
        best = np.array([scipy.optimize.minimize(loss, [0, 0], at, bounds=limits).x for at in range(labels.shape[1])])
        return cls(tuple(np.exp(best[:, 0]).tolist()), tuple(best[:, 1].tolist()))

    def calibrate(self, logits: Array, xp: Any = np) -> Array:
        return logits * xp.array(self.slopes, dtype=logits.dtype) + xp.array(self.offsets, dtype=logits.dtype)

    def describe(self, policy: Policy) -> dict[str, str]:
        return {
            "Calibration": "After the temperature, each label's logit gets a slope and an offset from validation cases."
        }
