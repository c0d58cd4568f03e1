"""A policy in plain sentences."""

from __future__ import annotations

import math

from tfp_uq.policy.rule import KEEP_ALL, Policy

_SCORES = {
    "decision": "one minus the decided class's probability",
    "top_probability": "one minus the top probability",
    "aleatoric": "aleatoric uncertainty",
    "epistemic": "epistemic uncertainty",
}
_RISKS = {"max_error": "the error among kept cases", "max_missed": "the share of diseased cases cleared without review"}


def score_phrase(name: str) -> str:
    return _SCORES.get(name, name.replace("_", " "))


def describe(policy: Policy) -> dict[str, str]:
    """How each part of the policy was chosen, by topic."""
    goals = policy.goals
    if goals is None:
        return {"Policy": "None was fitted here. Probabilities and decisions are as given, and nothing is promised."}
    lines = {"Temperature": f"{policy.temperature:.3g}, which minimises NLL on validation cases."}
    if policy.operating_point is not None and policy.roles.healthy is not None:
        why = (
            "the validation prevalence, where sensitivity and specificity count alike"
            if goals.sensitivity is None
            else f"which reaches {percent(goals.sensitivity)} sensitivity on validation cases"
        )
        positive = policy.class_names[1 - policy.roles.healthy]
        lines["Operating point"] = (
            f"Class '{positive}' is decided from a probability of {policy.operating_point:.3g}, {why}."
        )
    lines["Referral"] = _referral(policy)
    if promised := promise(policy):
        lines["Bound"] = promised
    if policy.unfamiliar_above is not None:
        lines["Unfamiliar images"] = (
            f"Always referred above an unfamiliarity of {policy.unfamiliar_above:.3g}, the 98th percentile of "
            "validation cases. The score is fitted on training images alone."
        )
    if policy.set_floors is not None:
        lines["Prediction sets"] = (
            f"Conformal, from calibration cases: they hold the true class for at least {percent(goals.coverage)} of "
            f"{'the images of each class' if goals.per_class_sets else 'images'} on average. The unit is the image; "
            "where patients have several, images are pooled over patients and the rate is approximate."
        )
    return lines


def promise(policy: Policy) -> str | None:
    if policy.goals is None or policy.bound is None or policy.bound.upper is None:
        return None
    bound, (kind, target) = policy.bound, policy.goals.target
    method = (
        f"an exact bound from {bound.cases:,} calibration cases, taken as independent"
        if bound.exact
        else f"an approximate patient-level bound from {bound.cases:,} calibration cases of {bound.patients:,} patients"
    )
    return (
        f"With {percent(policy.goals.confidence)} confidence, {_RISKS[kind]} is at most {percent(target)} "
        f"in the population that these patients come from ({method})."
    )


def shortfall(policy: Policy) -> str | None:
    """Why everything is referred, if it is, and what to ask for instead."""
    if policy.goals is None or policy.bound is None or policy.bound.upper is not None:
        return None
    kind, target = policy.goals.target
    lowest = math.ceil(policy.bound.lowest * 1000) / 1000
    units = f"{policy.bound.cases:,} cases" if policy.bound.exact else f"{policy.bound.patients:,} patients"
    failure = (
        f"The target ({_RISKS[kind]} at most {percent(target)}) cannot be certified from the {units} "
        "held out for calibration, so every case is referred."
    )
    if lowest >= 1:
        return f"{failure} They are too few to certify any target."
    return (
        f"{failure} The lowest target that can be certified is {percent(lowest)}: `--{kind.replace('_', '-')} "
        f"{lowest:g}`. For a study, `tfp-uq policy STUDY` sets it without training again."
    )


def percent(share: float) -> str:
    return f"{round(100 * share, 2):g}%"


def _referral(policy: Policy) -> str:
    if policy.score is None or policy.goals is None:
        return "None: a bound needs calibration cases apart from the validation cases."
    if policy.threshold is None:
        return "Every case, since the target was not certified."
    kind, value = policy.goals.target
    how = {
        "keep": f"It keeps {percent(value)} of validation cases, and promises nothing about their error.",
        "normalised": f"That is {value:g} of the way across the range of training scores, and promises nothing.",
    }.get(kind, "The score was chosen on validation cases, and the threshold certified on calibration cases.")
    if policy.threshold >= KEEP_ALL:
        return f"No case is referred for its uncertainty. {how}"
    return f"Where {score_phrase(policy.score)} exceeds {policy.threshold:.4g}. {how}"
