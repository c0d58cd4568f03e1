"""A policy in plain sentences."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

from tfp_uq.errors import listing
from tfp_uq.policy.goals import Goals
from tfp_uq.tasks import Labels, Task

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
    lines = {"Class roles": class_roles(policy.task, policy.goals)}
    if policy.goals is None:
        return lines | {
            "Policy": "None was fitted here. Probabilities and decisions are as given, and nothing is promised."
        }
    for step in policy.steps:
        lines |= step.describe(policy)
    return (
        {"Referral": "None: a bound needs calibration cases apart from the validation cases."} | lines
        if policy.score is None
        else lines
    )


@functools.singledispatch
def class_roles(task: Task, goals: Goals | None) -> str:
    """Which classes count as disease, and whether that was given or inferred."""
    if advice := unknown_roles(task):
        return advice
    healthy = listing((f"'{task.names[at]}'" for at in task.healthy), 20)
    others = "every other class" if task.positive is None else f"'{task.names[task.positive]}'"
    text = f"{healthy} {'is' if len(task.healthy) == 1 else 'are'} taken as free of disease, and {others} as disease."
    if goals is None or (goals.healthy_class, goals.positive_class, goals.refer_from) == (None, None, None):
        source = "the class names" if task.roles.ranks is None else "the order of the grades"
        text += f" That is inferred from {source}; --healthy-class sets it."
    if task.roles.ordered:
        ranks = task.roles.ranks or range(len(task.names))
        text += f" The grades run {', '.join(name for _, name in sorted(zip(ranks, task.names, strict=True)))}."
    if task.roles.ranks is not None:
        text += " The grade nearest the expected one is decided."
    return f"{text} {what_is_an_error(task)}".strip()


@class_roles.register
def _roles_of_labels(task: Labels, goals: Goals | None) -> str:
    names = listing((f"'{name}'" for name in task.names), 30)
    return f"Each of {names} is a finding, and a case can have several or none."


@functools.singledispatch
def what_is_an_error(task: Task) -> str:
    """Empty where it is any wrong class."""
    off = task.roles.tolerance
    return f"An error is a decision that is more than {off} grade{'s' * (off > 1)} off." if off else ""


@what_is_an_error.register
def _error_of_labels(task: Labels) -> str:
    return "A finding whose truth is unknown counts as neither right nor wrong."


def unknown_roles(task: Task) -> str | None:
    if task.knows_disease:
        return None
    if len(task.names) == 2:
        return (
            f"The names '{task.names[0]}' and '{task.names[1]}' do not say which class is the disease, so the promise "
            "covers both alike, and sensitivity and specificity are left out. Name it with --positive-class."
        )
    return (
        "No class is known to be free of disease, so the promise covers each class alike. If there are such classes, "
        "name each with --healthy-class."
    )


def cases_noun(policy: Policy) -> str:
    return "images" if policy.units is None else "units"


def promise(policy: Policy) -> str | None:
    """That of the referral rule."""
    return None if policy.referral is None else policy.referral.promise(policy)


def rule_out_promise(policy: Policy) -> str | None:
    return None if policy.rule_out_bound is None else policy.rule_out_bound.promise(policy)


def caveat(policy: Policy) -> str | None:
    """Why the policy does less than was asked of it, if it does, and what to ask for instead."""
    return " ".join(caveats(policy)) or None


def caveats(policy: Policy) -> list[str]:
    return list(filter(None, (step.caveat(policy) for step in reversed(policy.steps))))


def percent(share: float) -> str:
    return f"{round(100 * share, 2):g}%"


def rounded_up(share: float, steps: int = 1000) -> float:
    return math.ceil(share * steps - 1e-9) / steps
