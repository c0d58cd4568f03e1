"""Holding a written export to `predict`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_uq.errors import InputError
from tfp_uq.exports.answering import Served
from tfp_uq.exports.savedmodel import signatures_of
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images, prepared
from tfp_uq.policy.settling import is_settled
from tfp_uq.predictions import Predictions

TOLERANCE = 1e-4


def check_export(folder: Path, served: Served) -> float:
    """The largest difference in probability between the reloaded export and `predict`. An error if too large."""
    raw, requests = served.predictor.predict_read(served.preprocessing.serving.samples()), signatures_of(served)
    policy, signatures = served.policy, tf.saved_model.load(str(folder)).signatures
    # One is asked twice: under a global seed, a model's own noise can be the same at every first call.
    differences = [
        _difference(signatures, name, {request.spec.name: request.sample}, for_lone_images(policy), raw)
        for request, name, _ in (*requests, requests[-1])
    ]
    last, _, name = requests[-1]
    if name and policy.goals is not None:
        group = policy.groups[0].name if policy.groups else "one"
        columns = {column: [group] * len(raw) for column in (policy.goals.per, policy.goals.within) if column}
        cases = prepared(policy, dataclasses.replace(raw, columns=columns))
        request = {last.spec.name: last.sample} | ({"group": [group] * len(cases)} if policy.groups else {})
        differences.append(_difference(signatures, name, request, policy, cases))
    return max(differences)


def _difference(signatures: Any, name: str, request: dict[str, Any], policy: Policy, raw: Predictions) -> float:
    answer = signatures[name](**{key: tf.constant(value) for key, value in request.items()})
    arrays = {key: value.numpy() for key, value in answer.items()}
    return difference_from_predict(arrays, f"`{name}` signature", policy, raw)


def difference_from_predict(answer: dict[str, np.ndarray], what: str, policy: Policy, raw: Predictions) -> float:
    local = policy.apply(raw)
    difference = float(np.abs(answer["probabilities"] - local.probabilities).max())
    refer = True if local.refer is None else local.refer
    same = (answer["prediction_index"] == local.task.coding.indices(local.prediction)).reshape(len(raw), -1).all(axis=1)
    same &= answer["refer"] == refer
    if local.prediction_set is not None:
        same &= (answer["prediction_set"] == local.prediction_set).all(axis=1)
    if not (difference <= TOLERANCE and same[is_settled(policy, raw, 10 * TOLERANCE, 10 * TOLERANCE)].all()):
        raise InputError(
            f"The export was discarded: its {what} does not answer as `predict` does (probabilities "
            f"differ by {difference:.2g}). Is the model random outside tfp-uq's layers, or in mixed precision?"
        )
    return difference
