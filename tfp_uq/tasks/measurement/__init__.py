"""A number for each case. A model gives its mean and spread, and an error is being more than a tolerance off."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.tasks.measurement.coding import Numbers, rounded
from tfp_uq.tasks.measurement.link import Logistic, chance_above
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED, Risk
from tfp_uq.tasks.roles import Roles
from tfp_uq.tasks.task import Link, Task

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals

_OF_CLASSES = (MAX_MISSED, "sensitivity", "per_class_sets", "positive_class", "healthy_class", "grades", "refer_from")


class Measurement(Task):
    """Its two `names` are those of the model's outputs: the label's heading, and that of its spread."""

    kind: ClassVar[str] = "measurement"
    link: ClassVar[Link] = Logistic()
    steps: ClassVar[tuple[str, ...]] = ("spread", "intervals")
    skipped_steps: ClassVar[tuple[str, ...]] = ("temperature",)
    figure: ClassVar[str] = "mae"
    topic: ClassVar[str] = "Measurement"
    unit_label: ClassVar[str] = "the mean"
    parts: ClassVar[Mapping[str, str]] = {
        "labels": "tfp_uq.tasks.measurement.reading:NumberReader",
        "table": "tfp_uq.tasks.measurement.table:NumberTable",
        "metrics": "tfp_uq.tasks.measurement.metrics:MeasurementMetrics",
        "report": "tfp_uq.tasks.measurement.report:MeasurementReporter",
    }

    @property
    def coding(self) -> Numbers:
        return Numbers(self.names)

    def under(self, goals: Goals | None = None) -> Task:
        if goals is None:
            return self
        lifted = dataclasses.replace(goals, max_missed=None) if goals.max_missed == 1 else goals
        lifted.refuse([*_OF_CLASSES, "rule_out"], "is for classes, and with --continuous the label is a number")
        if (tolerance := goals.tolerance) is None:
            goals.refuse([MAX_ERROR, "within"], "needs --tolerance T, which makes being more than T off the error")
        elif not (isinstance(tolerance, numbers.Real) and 0 < tolerance < math.inf):
            raise InputError(f"--tolerance must be a positive number in the label's unit, not {tolerance}.")
        elif goals.within is not None and MAX_ERROR not in goals.bounded:
            raise InputError("--within certifies a limit in each group, and --max-error 1 lifts it.")
        return self.with_roles(Roles(tolerance=float(tolerance or 0)))

    def describe(self, goals: Goals | None) -> str:
        if goals is not None and goals.tolerance is None:
            return f"The label is {self.coding}. With no --tolerance, only unfamiliar cases are referred."
        return f"The label is {self.coding}. {self.what_is_an_error}".strip()

    @property
    def counts_errors(self) -> bool:
        return bool(self.roles.tolerance) and not self.roles.only_suggests

    @property
    def what_is_an_error(self) -> str:
        return f"An error is a prediction that is more than {self.roles.tolerance:g} off." * self.counts_errors

    def risks(self) -> list[Risk]:
        return [Risk(MAX_ERROR, "the error among kept cases", self.wrong)] * self.counts_errors

    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        return probabilities[..., 0]

    def figures(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return xp.abs(decided - labels)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.figures(decided, labels) > self.roles.tolerance

    def doubt(self, probabilities: Array, decided: Array, xp: Any = np, weights: Any = None) -> Array:
        return 2 * chance_above(self.roles.tolerance, probabilities[..., 1], xp)

    def referral_scores(self, defined: Sequence[str]) -> Sequence[str]:
        return ("decision",)

    def unit_labels(self, labels: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known = np.bincount(units, ~np.isnan(labels))
        return np.bincount(units, np.nan_to_num(labels)) / np.where(known, known, np.nan), np.zeros(len(known), bool)

    def likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return np.zeros(len(probabilities), int)

    def explained(self, probabilities: np.ndarray, decided: np.ndarray) -> np.ndarray:
        return self.likeliest(probabilities)

    def stated(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": probabilities[:, 0]}

    def served(self, outcome: Mapping[str, Array]) -> dict[str, Array]:
        number, interval = outcome["prediction"], outcome.get("interval")
        low, high = (number * math.nan if interval is None else interval[:, end] for end in (0, 1))
        return {"prediction": number, "low": low, "high": high}

    def caption(self, row: Mapping[str, Any], explained: int = 0) -> str:
        number, low, high = np.array([row["prediction"], row["low"], row["high"]], float)
        return rounded(number) + ("" if np.isnan(low) else f" ({rounded(low)} to {rounded(high)})")

    @property
    def mix_names(self) -> Sequence[str]:
        return [f"{part} values" for part in ("low", "middle", "high")]

    def mix(self, probabilities: np.ndarray, decided: np.ndarray, reference: np.ndarray) -> tuple[Array, Array]:
        edges = np.quantile(reference, [1 / 3, 2 / 3])
        above = chance_above(edges - probabilities[:, :1], probabilities[:, 1:])
        return -np.diff(above, prepend=1, append=0), np.digitize(decided, edges)[:, None] == np.arange(3)
