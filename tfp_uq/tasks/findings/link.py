"""A sigmoid for each finding, and their loss. A label of -1 is unknown, and never counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_uq import formulas
from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.tasks.classes.link import Softmax
from tfp_uq.tasks.task import Link


class Sigmoids(Link):
    name = "sigmoid"

    def check_ending(self, activation: str, units: int | None) -> None:
        if activation == "softmax" or units == 1:
            raise InputError("Several labels need a logit or a sigmoid for each, but the model gives one class.")

    def free_outputs(self, outputs: int) -> int:
        return outputs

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
        return formulas.SCORES[name](draws if is_a_variance else xp.concatenate([draws, 1 - draws], axis=-1), xp)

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

    def balanced_loss(self, labels: np.ndarray, outputs: int, ops: Any) -> Callable[[Array, Array], Array]:
        present, absent = (np.maximum((labels == mark).sum(axis=0), 1) for mark in (1, 0))
        if_present, if_absent = (((present + absent) / (2 * count)).astype(np.float32) for count in (present, absent))

        def loss(labels: Array, logits: Array) -> Array:
            losses = self._each_loss(labels, ops.cast(logits, "float32") + np.log(if_present / if_absent), ops)
            return ops.sum(ops.where(ops.equal(labels, 1), if_present, if_absent) * losses, axis=-1)

        return loss

    def intercepts(self, features: np.ndarray, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Each label's own, as that of two classes. One with a single outcome gets its log odds."""

        def of(own: np.ndarray) -> float:
            if 0 in own and 1 in own:
                return np.diff(Softmax().intercepts(features[own >= 0], own[own >= 0], 2))[0]
            return np.log(((own == 1).sum() + 0.5) / ((own == 0).sum() + 0.5))

        return np.array([of(own) for own in labels.T])

    @staticmethod
    def _each_loss(labels: Array, logits: Array, ops: Any) -> Array:
        labels = ops.cast(labels, logits.dtype)
        return ops.where(labels < 0, 0.0, ops.softplus(logits) - labels * logits)
