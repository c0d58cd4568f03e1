"""Holding a written export to `predict`: first its logits, and then what it makes of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_uq.errors import InputError
from tfp_uq.exports.answering import Served
from tfp_uq.exports.columns import named_inputs
from tfp_uq.exports.contract import RAW_LOGITS, RAW_UNFAMILIARITY
from tfp_uq.exports.savedmodel import RAW_SIGNATURE, signatures_of
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images, prepared
from tfp_uq.policy.settling import is_settled
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Task

Answer = Mapping[str, np.ndarray]

_IN_PROBABILITY, _IN_LOGITS, _OF_LARGEST_LOGIT = 1e-4, 1e-3, 1e-5
_IN_DOUBT = 0.1  # a probability this far from 0 and 1 still moves with its logit
_CANDIDATES, _ROUNDS, _CHOSEN = 8, 6, 3


def unsaturated_cases(served: Served) -> np.ndarray:
    """Made-up cases of which the model is unsure. Where it is sure, a wrong number would change no probability.

    They are sought on the line between two cases that get different answers.
    """
    cases, task = served.preprocessing.serving.varied(_CANDIDATES), served.policy.task
    for _ in range(_ROUNDS):
        probabilities = served.predictor.predict_read(cases).probabilities
        doubt = np.minimum(probabilities, 1 - probabilities).max(axis=1)
        order = np.argsort(-doubt, kind="stable")
        chosen, answers = cases[order[:_CHOSEN]], _choices(task, probabilities)
        changes = np.flatnonzero((answers[1:] != answers[:-1]).any(axis=1))
        if doubt.max() > _IN_DOUBT or not len(changes):
            break
        cases = np.linspace(cases[changes[0]], cases[changes[0] + 1], _CANDIDATES, dtype=np.float32)
    return chosen


class Check:
    """Each method discards the export unless an answer agrees. `largest` is the largest difference in probability."""

    def __init__(self, served: Served) -> None:
        self.cases = np.concatenate([served.preprocessing.serving.samples(), unsaturated_cases(served)])
        self.raw, self.largest = served.predictor.predict_read(self.cases), 0.0
        self._rounding = 0.0  # in the logits, which is carried into the probabilities

    def logits(self, what: str, answer: Answer) -> None:
        self._rounding = float(np.abs(answer[RAW_LOGITS].swapaxes(0, 1) - self.raw.logits).max())
        if not self._rounding <= _IN_LOGITS + _OF_LARGEST_LOGIT * np.abs(self.raw.logits).max():
            raise _discarded(what, f"logits differ by {self._rounding:.2g}")
        if not all(np.allclose(answer[RAW_UNFAMILIARITY], score, 1e-2, 1e-3) for score in self.raw.scores.values()):
            raise _discarded(what, "it finds other cases unfamiliar")

    def decisions(self, what: str, answer: Answer, policy: Policy, raw: Predictions) -> None:
        local = policy.apply(raw)
        difference, size = 0.0, max(np.abs(local.probabilities[:, 0]).max(), 1)  # a number may be in any unit
        outcome = {name: getattr(local, name) for name in ("probabilities", "prediction", "interval")}
        for name, wanted in local.task.served(outcome).items():
            gaps = np.abs(answer[name] - wanted) / size
            if not (gap := float(gaps[~np.isnan(wanted)].max(initial=0))) <= _IN_PROBABILITY + self._rounding:
                raise _discarded(what, f"{name} differ by {gap:.2g}")
            difference = max(difference, gap)
        indices = local.task.coding.indices(local.prediction)
        same = (answer.get("prediction_index", indices) == indices).reshape(len(raw), indices[0].size).all(axis=1)
        same &= answer["refer"] == (True if local.refer is None else local.refer)
        if local.prediction_set is not None:
            same &= (answer["prediction_set"] == local.prediction_set).all(axis=1)
        settled = is_settled(policy, raw, _IN_LOGITS + 2 * self._rounding, _IN_LOGITS)
        if not same[settled & ~is_tied(local.task, local.probabilities)].all():
            raise _discarded(what, "it makes other decisions")
        self.largest = max(self.largest, difference)


def is_tied(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """Saturated draws that split evenly tie whatever their logits are, and rounding then picks the answer."""
    nudges = _IN_PROBABILITY * np.eye(probabilities.shape[1])
    answers = np.array([_choices(task, probabilities + each) for each in (*nudges, *-nudges)])
    return (answers != answers[0]).any(axis=(0, 2))


def _choices(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """`[case, choice]`."""
    return task.coding.present(task.decide(probabilities, None, np))


def _discarded(what: str, how: str) -> InputError:
    return InputError(
        f"The export was discarded: its {what} does not answer as `predict` does ({how}). "
        "Is the model random outside tfp-uq's layers, or in mixed precision?"
    )


def check_saved_model(folder: Path, served: Served) -> float:
    """The largest difference in probability between the reloaded export and `predict`."""
    check, policy, signatures = Check(served), served.policy, tf.saved_model.load(str(folder)).signatures
    name, raw = served.preprocessing.serving.name, check.raw
    columns = named_inputs(served.preprocessing, name, check.cases)
    cases = columns.pop(name)

    def ask(signature: str, **request: Any) -> tuple[str, Answer]:
        count = len(next(iter(request.values())))
        request |= {column: cells[:count] for column, cells in columns.items()}
        answer = signatures[signature](**{key: tf.constant(value) for key, value in request.items()})
        return f"`{signature}` signature", {key: value.numpy() for key, value in answer.items()}

    # It is asked twice: under a global seed, a model's own noise can be the same at every first call.
    for _ in range(2):
        check.logits(*ask(RAW_SIGNATURE, **{name: cases}))
    for request, plain, whole in signatures_of(served):
        given = cases if request.spec.name == name else request.sample
        check.decisions(*ask(plain, **{request.spec.name: given}), for_lone_images(policy), raw[: len(given)])
        if whole and policy.goals is not None and request.spec.name == name:
            group = policy.groups[0].name if policy.groups else "one"
            whole_cases = prepared(
                policy, dataclasses.replace(raw, columns={c: [group] * len(raw) for c in policy.columns})
            )
            groups = {"group": [group] * len(whole_cases)} if policy.groups else {}
            check.decisions(*ask(whole, **{name: given}, **groups), policy, whole_cases)
    return check.largest
