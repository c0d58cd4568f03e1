"""The softmax, and the loss of one class for each case."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_uq import formulas
from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.io.threads import one_blas_thread
from tfp_uq.tasks.task import Link

_SUM_TOLERANCE = 0.02  # leaves room for probabilities rounded to two decimals


class Softmax(Link):
    name = "softmax"

    def check_ending(self, activation: str, units: int | None) -> None:
        """Refuse a model whose last activation gives other probabilities."""
        if activation == "softmax" and units == 1:
            raise InputError(
                "The model ends in a softmax over one unit, which always gives 1. One unit needs a sigmoid."
            )
        if activation == "sigmoid" and units != 1:
            raise InputError(
                f"The model ends in a sigmoid for each of its {units} outputs, so they are probabilities of "
                "separate findings and do not sum to 1. One class for each case needs logits, a softmax, or a "
                "sigmoid of one unit. For several labels, give --multi-label."
            )

    def free_outputs(self, outputs: int) -> int:
        return outputs - 1

    def probabilities(self, logits: Array, xp: Any = np) -> Array:
        return formulas.softmax(logits, xp)

    def logits_of(self, probabilities: Array, xp: Any = np) -> Array:
        return xp.log(xp.maximum(probabilities, 1e-12))

    def are_probabilities(self, values: np.ndarray) -> np.ndarray:
        """For each row of numbers from 0 to 1."""
        return np.abs(values.sum(axis=-1) - 1) <= max(_SUM_TOLERANCE, 0.005 * values.shape[-1])

    def evidence(self, logits: Array, xp: Any = np) -> Array:
        """The part of the logits that the link heeds. A softmax ignores what all share."""
        return logits - xp.mean(logits, axis=-1, keepdims=True)

    def score(self, name: str, draws: Array, xp: Any = np) -> Array:
        return formulas.SCORES[name](draws, xp)

    def covariance(self, draws: np.ndarray) -> np.ndarray:
        """`[case, class, class]`: that of the outcome within a draw, averaged over draws."""
        diagonal = draws.mean(axis=0)[:, :, None] * np.eye(draws.shape[-1])
        return diagonal - np.einsum("dni,dnj->nij", draws, draws) / len(draws)

    def distribution(self, logits: np.ndarray, tfd: Any) -> Any:
        return tfd.Categorical(logits=logits)

    def likelihood(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's loss, and its gradient in the logits."""
        probabilities, truth = self.probabilities(logits), np.eye(logits.shape[1], dtype=bool)[labels]
        return -np.log(np.maximum(probabilities[truth], 1e-300)), probabilities - truth

    def curvature(self, logits: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Each case's Hessian of the loss in the logits."""
        return self.covariance(self.probabilities(logits)[None])

    def soft_nll(self, probabilities: np.ndarray, labels: np.ndarray) -> float:
        """Against Platt's soft targets: with no error among the cases, hard ones would sharpen logits without end."""
        doubt, classes = 1 / (len(labels) + 2), probabilities.shape[1]
        targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
        return float(-np.mean(np.sum(targets * np.log(np.maximum(probabilities, 1e-300)), axis=1)))

    def intercepts(self, features: np.ndarray, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Those of a logistic regression on standardised features. A class with no case gets the lowest."""
        from sklearn.linear_model import LogisticRegression

        if len(np.unique(labels)) < 2:
            return np.zeros(outputs)
        with one_blas_thread(), warnings.catch_warnings(action="ignore"):  # a start need not have converged
            fitted = LogisticRegression(C=0.01, max_iter=200).fit(features, labels)
        seen = fitted.intercept_ if len(fitted.classes_) > 2 else fitted.intercept_ * [-0.5, 0.5]
        intercepts = np.full(outputs, seen.min())
        intercepts[fitted.classes_] = seen
        return intercepts

    def loss(self, labels: Array, logits: Array, ops: Any) -> Array:
        """Each case's, in training. `ops` is `keras.ops`."""
        return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def balanced_loss(self, labels: np.ndarray, outputs: int, ops: Any) -> Callable[[Array, Array], Array]:
        """Each case's loss, with all classes weighing alike.

        Weighting a class multiplies its odds. Doing so inside the loss too leaves the logits calibrated.
        """
        counts = np.maximum(np.bincount(labels, minlength=outputs), 1)
        weights = (counts.mean() / counts).astype(np.float32)

        def loss(labels: Array, logits: Array) -> Array:
            labels = ops.cast(ops.reshape(labels, (-1,)), "int32")
            return ops.take(weights, labels) * self.loss(labels, ops.cast(logits, "float32") + np.log(weights), ops)

        return loss
