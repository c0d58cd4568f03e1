"""Several findings for each case, each with a sigmoid of its own.

`labels` and decisions are `[case, label]`: 1 or 0, and for an unknown label -1, which never counts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq import formulas
from tfp_uq.data.codings import SeveralLabels
from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.tasks.classes import Classes, sensitive_point
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED, Risk

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals

_SETTLED = 0.05  # the doubt that names a label where no threshold was certified


class Labels(Classes):
    link: ClassVar[str] = "sigmoid"
    steps: ClassVar[tuple[str, ...]] = ("scaling", "rule_out")

    @property
    def coding(self) -> SeveralLabels:
        return SeveralLabels(self.names)

    def check_one_class(self, what: str) -> None:
        raise InputError(f"{what} needs one class for each image, and here an image can have several labels.")

    def check_goals(self, goals: Goals) -> None:
        if goals.score not in (None, "decision", "weighted_doubt") or goals.normalised is not None:
            raise InputError(
                "With several labels, a case is referred for its least settled one. Leave out --score and --normalised."
            )
        if not goals.per_class_sets or goals.coverage != type(goals).coverage:
            raise InputError("With several labels, --rule-out takes the place of --coverage and --no-per-class-sets.")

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

    def probabilities(self, logits: Array, xp: Any = np) -> Array:
        return formulas.sigmoid(logits, xp)

    def logits_of(self, probabilities: Array, xp: Any = np) -> Array:
        return xp.log(xp.maximum(probabilities, 1e-12)) - xp.log(xp.maximum(1 - probabilities, 1e-7))

    def are_probabilities(self, values: np.ndarray) -> np.ndarray:
        return np.ones(values.shape[:-1], bool)

    def evidence(self, logits: Array, xp: Any = np) -> Array:
        return logits

    def score(self, name: str, draws: Array, xp: Any = np) -> Array:
        """The sum over labels, but for `top_probability`, which is that of the least sure label."""
        if name == "top_probability":
            return xp.max(0.5 - xp.abs(xp.mean(draws, axis=0) - 0.5), axis=-1)
        is_a_variance = name in ("aleatoric", "epistemic")
        return super().score(name, draws if is_a_variance else xp.concatenate([draws, 1 - draws], axis=-1), xp)

    def referral_scores(self, defined: Sequence[str]) -> Sequence[str]:
        """Only under this one does a kept case have every finding settled."""
        return ("decision",)

    def covariance(self, draws: np.ndarray) -> np.ndarray:
        return np.mean(draws * (1 - draws), axis=0)[:, :, None] * np.eye(draws.shape[-1])

    def distribution(self, logits: np.ndarray, tfd: Any) -> Any:
        return tfd.Independent(tfd.Bernoulli(logits=logits), 1)

    def soft_nll(self, probabilities: np.ndarray, labels: np.ndarray) -> float:
        doubt = 1 / (len(labels) + 2)
        targets = np.where(labels == 1, 1 - doubt, doubt)
        logs = np.log(np.maximum([probabilities, 1 - probabilities], 1e-300))
        return float(-np.sum((targets * logs[0] + (1 - targets) * logs[1])[labels >= 0]) / len(labels))

    def likelihood(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
        return (losses * (labels >= 0)).sum(axis=1), (self.probabilities(logits) - labels) * (labels >= 0)

    def curvature(self, logits: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        return self.covariance((self.probabilities(logits) * (1 if labels is None else labels >= 0))[None])

    def loss(self, labels: Array, logits: Array, ops: Any) -> Array:
        return ops.sum(self._each_loss(labels, logits, ops), axis=-1)

    def balanced_loss(self, training_labels: np.ndarray, ops: Any) -> Callable[[Array, Array], Array]:
        present, absent = (np.maximum((training_labels == mark).sum(axis=0), 1) for mark in (1, 0))
        if_present, if_absent = (((present + absent) / (2 * count)).astype(np.float32) for count in (present, absent))

        def loss(labels: Array, logits: Array) -> Array:
            losses = self._each_loss(labels, ops.cast(logits, "float32") + np.log(if_present / if_absent), ops)
            return ops.sum(ops.where(ops.equal(labels, 1), if_present, if_absent) * losses, axis=-1)

        return loss

    def intercepts(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each label's own, as that of two classes. One with a single outcome gets its log odds."""
        pair = Classes(("absent", "present"), self.roles)

        def of(own: np.ndarray) -> float:
            if 0 in own and 1 in own:
                return np.diff(pair.intercepts(features[own >= 0], own[own >= 0]))[0]
            return np.log(((own == 1).sum() + 0.5) / ((own == 0).sum() + 0.5))

        return np.array([of(own) for own in labels.T])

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

    def decision_texts(self, decided: np.ndarray) -> np.ndarray:
        return self.coding.joined(decided)

    def indices(self, decided: Array, xp: Any = np) -> Array:
        """Each label's own index where it was found, and otherwise that past the last."""
        return xp.where(decided > 0, np.arange(len(self.names), dtype=np.int32), len(self.names))

    def explained(self, probabilities: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """The likeliest of the findings that were made or, with none, of all."""
        return np.argmax(probabilities + (decided == 1), axis=-1)

    def is_exact(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return xp.all(xp.logical_or(xp.equal(decided, labels), labels < 0), axis=-1)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ~self.is_exact(decided, labels)

    def claims(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each known label's probability."""
        known = labels >= 0
        return np.nonzero(known)[0], probabilities[known], labels[known] == 1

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

    @staticmethod
    def _each_loss(labels: Array, logits: Array, ops: Any) -> Array:
        labels = ops.cast(labels, logits.dtype)
        return ops.where(labels < 0, 0.0, ops.softplus(logits) - labels * logits)


def best_f1_point(probabilities: np.ndarray) -> float:
    """Half the best F1 that calibrated probabilities expect (Lipton et al., 2014). No label's noise enters it."""
    falling = np.sort(probabilities)[::-1]
    return float(np.max(falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())))
