"""Probabilities and uncertainties from draws, shaped `[draw, case, class]`.

`xp` is NumPy or `keras.ops`, so that a notebook and a served graph compute from one text.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any

FOREIGN = 100.0  # the unfamiliarity of a case with a covariate that training never saw, which is over any limit


def softmax(logits: Array, xp: Any = np) -> Array:
    odds = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return odds / xp.sum(odds, axis=-1, keepdims=True)


def sigmoid(logits: Array, xp: Any = np) -> Array:
    return xp.exp(xp.minimum(logits, 0.0)) / (1 + xp.exp(-xp.abs(logits)))


def aleatoric(draws: Array, xp: Any = np) -> Array:
    """The trace of the mean of `diag(p) - p p^T`."""
    return xp.mean(xp.sum(draws * (1 - draws), axis=-1), axis=0)


def epistemic(draws: Array, xp: Any = np) -> Array:
    """The trace of the covariance of `p` over draws."""
    return xp.mean(xp.sum(xp.square(draws - xp.mean(draws, axis=0)), axis=-1), axis=0)


def _entropy(probabilities: Array, xp: Any) -> Array:
    return -xp.sum(probabilities * xp.log(xp.maximum(probabilities, 1e-30)), axis=-1)


def entropy(draws: Array, xp: Any = np) -> Array:
    return _entropy(xp.mean(draws, axis=0), xp)


def expected_entropy(draws: Array, xp: Any = np) -> Array:
    return xp.mean(_entropy(draws, xp), axis=0)


def mutual_information(draws: Array, xp: Any = np) -> Array:
    return xp.maximum(entropy(draws, xp) - expected_entropy(draws, xp), 0.0)


def top_probability(draws: Array, xp: Any = np) -> Array:
    """One minus the top probability, so that higher means less sure like every score."""
    return 1 - xp.max(xp.mean(draws, axis=0), axis=-1)


SCORES: dict[str, Callable[[Array, Any], Array]] = {
    "top_probability": top_probability,
    "aleatoric": aleatoric,
    "epistemic": epistemic,
    "entropy": entropy,
    "expected_entropy": expected_entropy,
    "mutual_information": mutual_information,
}
NEED_DRAWS = ("epistemic", "mutual_information")
OF_THE_MEAN = ("decision", "top_probability", "entropy")  # these ignore the spread of draws
