"""A policy in plain sentences."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tfp_uq.data.units import unit_noun

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_SCORES = {
    "decision": "the probability that the decision is wrong",
    "weighted_doubt": "the doubt weighted for missed disease",
    "top_probability": "one minus the top probability",
    "aleatoric": "aleatoric uncertainty",
    "epistemic": "epistemic uncertainty",
}


def score_phrase(name: str) -> str:
    return _SCORES.get(name, name.replace("_", " "))


def describe(policy: Policy) -> dict[str, str]:
    """How each part of the policy was chosen, by topic."""
    lines = {policy.task.topic: policy.task.describe(policy.goals)}
    if policy.goals is None:
        return lines | {"Policy": "None was fitted here. The answers are as given, and nothing is promised."}
    for step in policy.steps:
        lines |= step.describe(policy)
    return (
        {"Referral": "None: a bound needs calibration cases apart from the validation cases."} | lines
        if policy.score is None
        else lines
    )


def cases_noun(policy: Policy, noun: str = "case") -> str:
    return f"{noun if policy.units is None else unit_noun(policy.units.column) or 'unit'}s"


def promise(policy: Policy) -> str | None:
    """That of the referral rule."""
    return None if policy.referral is None else policy.referral.promise(policy)


def rule_out_promise(policy: Policy) -> str | None:
    """That of the findings or the values that are ruled out: by floors, or by an interval."""
    return (
        " ".join(filter(None, (step.promise(policy) for step in policy.steps if step is not policy.referral))) or None
    )


def caveat(policy: Policy) -> str | None:
    """Why the policy does less than was asked of it, if it does, and what to ask for instead."""
    return " ".join(caveats(policy)) or None


def caveats(policy: Policy) -> list[str]:
    return list(filter(None, (step.caveat(policy) for step in reversed(policy.steps))))


def percent(share: float) -> str:
    return f"{round(100 * share, 2):g}%"


def rounded_up(share: float, steps: int = 1000) -> float:
    return math.ceil(share * steps - 1e-9) / steps
