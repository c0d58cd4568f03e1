"""Small corrections to logits, fitted on validation cases."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from tfp_uq.formulas import FOREIGN
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Task

_TEMPERATURES = (0.05, 20.0)
_FAMILIAR_SHARE = 0.98
UNFAMILIAR_SHARE = 1 - _FAMILIAR_SHARE


class Linear(NamedTuple):
    weights: tuple[float, ...]
    offsets: tuple[float, ...]
    nll: float


def fit_temperature(predictions: Predictions, task: Task) -> float:
    """The temperature, applied to each draw, that gives the averaged probabilities their lowest NLL."""
    labels, logits = predictions.labels, predictions.logits.astype(float)

    def loss(log_temperature: float) -> float:
        return task.link.soft_nll(task.link.probabilities(logits / np.exp(log_temperature)).mean(axis=0), labels)

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x))


def fit_linear(terms: np.ndarray, labels: np.ndarray, task: Task) -> Linear:
    """A weight for each of `terms`, `[term, case, class]`, and an offset for each class, whose sum is the logits.

    A standard normal prior holds them near the first term alone, which is all that a few cases can support.
    """
    start = np.eye(len(terms) + terms.shape[-1])[0]

    def nll(values: np.ndarray) -> float:
        logits = np.tensordot(values[: len(terms)], terms, 1) + values[len(terms) :]
        return task.link.soft_nll(task.link.probabilities(logits), labels)

    best = scipy.optimize.minimize(
        lambda values: nll(values) + np.square(values - start).sum() / (2 * len(labels)),
        start,
        bounds=[(1 / _TEMPERATURES[1], None), *[(None, None)] * (len(start) - 1)],
    ).x
    return Linear(tuple(best[: len(terms)].tolist()), tuple(best[len(terms) :].tolist()), nll(best))


def familiar_limit(validation: Predictions) -> float | None:
    unfamiliarity = validation.scores.get("unfamiliarity", np.zeros(0))
    if not len(unfamiliarity := unfamiliarity[np.isfinite(unfamiliarity)]):
        return None
    if not len(unfamiliarity := unfamiliarity[unfamiliarity != FOREIGN]):
        return 1.0
    # The conformal rank; with under 50 cases, the greatest seen.
    rank = min(int(np.ceil(_FAMILIAR_SHARE * (len(unfamiliarity) + 1))), len(unfamiliarity))
    return float(np.sort(unfamiliarity)[rank - 1]) + 1e-3


def are_unfamiliar(raw: Predictions, limit: float | None) -> np.ndarray:
    """An image with no score is not known to be familiar."""
    if limit is None:
        return np.zeros(len(raw), bool)
    return ~(raw.scores.get("unfamiliarity", np.full(len(raw), np.nan)) <= limit)
