"""Which cases lie clear of every threshold."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfp_uq.formulas import NEED_DRAWS
from tfp_uq.policy.policy import Policy
from tfp_uq.predictions import Predictions

FIRST_DRAWS = 4
_LEAST_MARGIN = 0.1  # in logits; two pairs of draws can agree by chance


def is_settled(policy: Policy, raw: Predictions, margin: np.ndarray | float, score_margin: float = 0) -> np.ndarray:
    """Whether each case's class, referral and set survive a nudge of `margin` to any one logit."""
    outcome, settled = _outcome(policy, raw), np.ones(len(raw), bool)
    for nudge in np.vstack([np.eye(len(raw.class_names)), -np.eye(len(raw.class_names))]):
        scores = {name: values + nudge.sum() * score_margin for name, values in raw.scores.items()}
        nudged = dataclasses.replace(raw, logits=raw.logits + np.reshape(margin, (-1, 1)) * nudge, scores=scores)
        settled &= (_outcome(policy, nudged) == outcome).all(axis=1)
    return settled


def can_stop(policy: Policy, first: Predictions) -> np.ndarray:
    """Whether more draws than these first few would leave each case's decision as it is."""
    is_by_spread = policy.score in NEED_DRAWS and (policy.threshold is not None or policy.groups)
    if is_by_spread or not policy.task.coding.choices:  # a number moves with every draw
        return np.zeros(len(first), bool)
    moves = first.logits - first.logits.mean(axis=0)
    unheeded = moves - policy.task.link.evidence(moves)  # a softmax ignores a move that all share, and sigmoids do not
    spread = np.ptp(np.concatenate([moves, unheeded], axis=-1), axis=-1).max(axis=0)
    return is_settled(policy, first, _LEAST_MARGIN + spread / 2)


def _outcome(policy: Policy, raw: Predictions) -> np.ndarray:
    cases = policy.apply(raw)
    parts = cases.task.coding.indices(cases.prediction), cases.reason, cases.prediction_set, cases.in_doubt
    return np.column_stack([part for part in parts if part is not None])
