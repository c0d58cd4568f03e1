"""A distribution for each case. A model's two outputs are its mean and the logarithm of its standard deviation.

It is the logistic one. That is a bell with heavier tails than the normal, so a few wrong labels pull it less.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_uq import formulas
from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.io.threads import one_blas_thread
from tfp_uq.tasks.task import Link, Start

_STDDEV = math.pi / math.sqrt(3)  # the standard deviation of the standard logistic distribution
LARGEST_LOG = 30.0  # of a deviation, whose square must fit float32
_SPREAD_PACE = 0.6  # the spread learns more slowly than the mean, since it overfits sooner
_PENALTIES = 10.0 ** np.arange(-3, 3.1, 0.5)  # of the ridge, for each unit of the features' total variance
_HEADS_PENALTY = 160.0  # a head's beta over its prior's variance
_FOLDS, _ENOUGH_TO_JUDGE = 5, 400  # cases


def chance_above(distance: Array, variance: Array, xp: Any = np) -> Array:
    """That the truth lies more than `distance` above the mean."""
    return formulas.sigmoid(-_STDDEV * distance / xp.sqrt(variance), xp)


class Logistic(Link):
    """Its `probabilities` are the mean and the variance, in the label's own unit."""

    name, task = "linear", "measurement"
    scores = ("aleatoric", "epistemic")
    settled_kl = 1.0

    def check_ending(self, activation: str, units: int | None) -> None:
        if activation != "logits":
            raise InputError(f"--continuous needs a model with one linear output, but this one ends in a {activation}.")

    def scaling(self, labels: np.ndarray | None, outputs: int) -> tuple[list[float], list[float]]:
        """One output is in the label's unit already, and only gains a spread. Two are in standard units."""
        centre, spread = (0.0, 1.0) if labels is None else (float(np.mean(labels)), float(np.std(labels)) or 1.0)
        if outputs == 1:
            return [1.0, 0.0], [0.0, math.log(spread)]
        return [spread, _SPREAD_PACE], [centre, math.log(spread)]

    def free_outputs(self, outputs: int) -> int:
        return outputs

    def probabilities(self, logits: Array, xp: Any = np) -> Array:
        return xp.stack([logits[..., 0], xp.exp(2 * xp.clip(logits[..., 1], -LARGEST_LOG, LARGEST_LOG))], axis=-1)

    def logits_of(self, probabilities: Array, xp: Any = np) -> Array:
        return xp.stack([probabilities[..., 0], xp.log(probabilities[..., 1]) / 2], axis=-1)

    def averaged(self, draws: Array, xp: Any = np) -> Array:
        variance = self.score("aleatoric", draws, xp) + self.score("epistemic", draws, xp)
        return xp.stack([xp.mean(draws[..., 0], axis=0), variance], axis=-1)

    def tempered(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        return logits + np.array([0, math.log(temperature)])

    def are_probabilities(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(values.shape[:-1], bool)

    def evidence(self, logits: Array, xp: Any = np) -> Array:
        return logits

    def score(self, name: str, draws: Array, xp: Any = np) -> Array:
        """The two variances, and the entropies of distributions that have them."""
        within, between = xp.mean(draws[..., 1], axis=0), formulas.epistemic(draws[..., :1], xp)
        if name in self.scores:
            return within if name == "aleatoric" else between
        whole, expected = (xp.log(variance / _STDDEV**2) / 2 + 2 for variance in (within + between, within))
        entropies = {"entropy": whole, "expected_entropy": expected, "mutual_information": whole - expected}
        return entropies.get(name, whole * math.nan)

    def covariance(self, draws: np.ndarray) -> np.ndarray:
        return draws[..., 1].mean(axis=0)[:, None, None] * np.diag([1.0, 0.0])

    def distribution(self, logits: np.ndarray, tfd: Any) -> Any:
        return tfd.Logistic(logits[..., 0], np.exp(logits[..., 1]) / _STDDEV)

    def likelihood(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.probabilities(logits).T
        scale = np.sqrt(variance) / _STDDEV
        errors = (mean - labels) / scale
        losses, pull = 2 * np.logaddexp(errors / 2, -errors / 2) + np.log(scale), np.tanh(errors / 2)
        return losses, np.column_stack([pull / scale, 1 - pull * errors])

    def curvature(self, logits: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Fisher's information, which unlike the Hessian is never negative."""
        of_mean = _STDDEV**2 / 3 / self.probabilities(logits)[:, 1]
        return np.column_stack([of_mean, np.full(len(logits), (3 + math.pi**2) / 9)])[:, :, None] * np.eye(2)

    def soft_nll(self, probabilities: np.ndarray, labels: np.ndarray) -> float:
        return float(self.likelihood(self.logits_of(probabilities), labels)[0].mean())

    def loss(self, labels: Array, logits: Array, ops: Any) -> Array:
        log_scale = logits[:, 1] - math.log(_STDDEV)
        errors = ops.abs(ops.cast(ops.reshape(labels, (-1,)), logits.dtype) - logits[:, 0]) * ops.exp(-log_scale)
        return errors + 2 * ops.softplus(-errors) + log_scale

    def balanced_loss(self, labels: np.ndarray, outputs: int, ops: Any) -> Callable[[Array, Array], Array]:
        raise InputError("--class-weights is for classes, and with --continuous the label is a number.")

    def intercepts(self, features: np.ndarray, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.zeros(outputs)

    def start(self, features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> Start | None:
        """A ridge regression, with the gain at which the head's prior pulls as hard as the best penalty does.

        No one prior suits both a weak signal and a strong one. Held-out training patients choose the penalty.
        """
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import GroupKFold

        if len(np.unique(patients)) < _FOLDS or not labels.std() or not features.std(axis=0).any():
            return None
        standard = ((labels - labels.mean()) / labels.std()).astype(np.float32)
        penalties = _PENALTIES * features.var(axis=0).sum()
        each, errors = np.tile(standard[:, None], len(penalties)), np.zeros((0, len(penalties)))
        with one_blas_thread():
            for fitting, judging in GroupKFold(_FOLDS, shuffle=True, random_state=0).split(features, groups=patients):
                ridge = Ridge(penalties).fit(features[fitting], each[fitting])
                errors = np.vstack([errors, ridge.predict(features[judging]) - each[judging]])
                if len(errors) >= _ENOUGH_TO_JUDGE:
                    break
            best = np.square(errors).mean(axis=0).argmin()
            ridge = Ridge(penalties[best]).fit(features, standard)
        noise = max(float(np.sqrt(np.square(errors[:, best]).mean())), 1e-3)
        gain = min(noise * math.sqrt(_HEADS_PENALTY / penalties[best]), 1.0)
        kernel = np.column_stack([ridge.coef_, np.zeros(features.shape[1])])
        return Start(kernel, np.array([ridge.intercept_, math.log(noise) / _SPREAD_PACE]), gain)
