"""Choosing a policy on validation cases, and bounding it on calibration cases."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd
from scipy import optimize

from tfp_uq.decisions import Decisions, Roles
from tfp_uq.errors import InputError, listing
from tfp_uq.evaluation.selective import risk_coverage
from tfp_uq.formulas import softmax
from tfp_uq.policy.conformal import set_floors
from tfp_uq.policy.goals import BOUNDED, Goals
from tfp_uq.policy.referral import between_values, certify
from tfp_uq.policy.rule import Policy
from tfp_uq.predictions import Predictions

_FAMILIAR_SHARE = 0.98
_TEMPERATURES = (0.05, 20.0)


def fit_policy(
    validation: Predictions, calibration: Predictions | None, training: Predictions | None, goals: Goals
) -> Policy:
    class_names = tuple(validation.class_names)
    roles = check_goals(goals, class_names)
    policy = Policy(class_names, roles, fit_temperature(validation), goals=goals)
    if len(class_names) == 2:
        point = _operating_point(policy.apply(validation), goals.sensitivity)
        policy = dataclasses.replace(policy, operating_point=point)
    if "unfamiliarity" in validation.scores:
        policy = dataclasses.replace(policy, unfamiliar_above=_familiar_limit(validation.scores["unfamiliarity"]))

    chosen = policy.apply(validation)
    kind, value = goals.target
    score = goals.score or ("aleatoric" if kind == "normalised" else _best_score(chosen))
    if score not in chosen.score_names:
        raise InputError(f"There is no score '{score}' to refer by. Choose from {', '.join(chosen.score_names)}.")
    if kind == "keep":
        familiar = chosen.score(score) if chosen.unfamiliar is None else chosen.score(score)[~chosen.unfamiliar]
        share = min(value * len(chosen) / len(familiar), 1)
        policy = dataclasses.replace(
            policy, score=score, threshold=float(between_values(familiar, np.array([share]))[0])
        )
    elif kind == "normalised":
        scores = (chosen if training is None else policy.apply(training)).score(score)
        policy = dataclasses.replace(policy, score=score, threshold=float(scores.min() + value * np.ptp(scores)))
    if calibration is None:
        return policy

    _check_apart(validation, calibration)
    held_out = policy.apply(_without_copies(calibration))
    floors = set_floors(held_out.calibrated, goals.coverage, per_class=goals.per_class_sets)
    policy = dataclasses.replace(policy, set_floors=floors)
    if kind in BOUNDED:
        threshold, bound = certify(chosen, held_out, score, kind, value, goals.confidence)
        policy = dataclasses.replace(policy, score=score, threshold=threshold, bound=bound)
    return policy


def check_goals(goals: Goals, class_names: tuple[str, ...]) -> Roles:
    """The classes' roles, or an error if these classes cannot meet the goals."""
    roles = Roles.of(class_names, goals.positive_class, goals.healthy_class, goals.ordered)
    if goals.sensitivity is not None and len(class_names) != 2:
        raise InputError("--sensitivity sets an operating point between two classes. With more, use --max-missed.")
    if goals.max_missed is not None and roles.healthy is None:
        raise InputError("--max-missed needs to know the class without disease: give --healthy-class.")
    return roles


def _check_apart(validation: Predictions, calibration: Predictions) -> None:
    what = "The validation and calibration cases"
    if validation is calibration:
        raise InputError(f"{what} are the same. A bound holds only on cases that made no choice.")
    shared = set(validation.columns.get("patient", ())) & set(calibration.columns.get("patient", ())) - {""}
    # A data set's own split may leak; its audit has said so.
    if shared and "part" not in validation.columns:
        raise InputError(f"{what} share a patient ({listing(sorted(shared))}). A bound needs them apart.")


def fit_temperature(predictions: Predictions) -> float:
    """The temperature, applied to each draw, that gives the averaged probabilities their lowest NLL."""
    labels, logits = predictions.labels, predictions.logits.astype(float)
    # Platt's soft targets: with no error among the cases, hard ones would drive the temperature to zero.
    doubt = 1 / (len(labels) + 2)
    targets = np.where(np.eye(logits.shape[-1], dtype=bool)[labels], 1 - doubt, doubt / (logits.shape[-1] - 1))

    def loss(log_temperature: float) -> float:
        probabilities = softmax(logits / np.exp(log_temperature)).mean(axis=0)
        return -np.mean(np.sum(targets * np.log(np.maximum(probabilities, 1e-300)), axis=1))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x))


def _operating_point(cases: Decisions, sensitivity: float | None) -> float:
    diseased = cases.labels != cases.roles.healthy
    if diseased.all() or not diseased.any():
        return 0.5
    if sensitivity is None:
        # On calibrated probabilities this maximises balanced accuracy, with none of a searched point's noise.
        return float(diseased.mean())
    risk = cases.probabilities[:, 1 - (cases.roles.healthy or 0)]
    needed = np.sort(risk[diseased])[-int(np.ceil(sensitivity * diseased.sum() - 1e-9))]
    return float((needed + np.max(risk[risk < needed], initial=0)) / 2)


def _familiar_limit(unfamiliarity: np.ndarray) -> float:
    # The conformal rank; with under 50 cases, the greatest seen.
    rank = min(int(np.ceil(_FAMILIAR_SHARE * (len(unfamiliarity) + 1))), len(unfamiliarity))
    return float(np.sort(unfamiliarity)[rank - 1]) + 1e-3


def _best_score(cases: Decisions) -> str:
    names = [name for name in cases.score_names if name != "unfamiliarity"]
    return min(names, key=lambda name: round(risk_coverage(cases, name).aurc, 4))


def _without_copies(cases: Predictions) -> Predictions:
    """A copy is no new evidence."""
    return cases[~pd.Series(cases.columns["digest"]).duplicated().to_numpy()] if "digest" in cases.columns else cases
