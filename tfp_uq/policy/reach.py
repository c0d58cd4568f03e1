"""Which targets a set of patients could certify, before any model is trained."""

from __future__ import annotations

import numpy as np

from tfp_uq.policy.bounds import lowest_in_reach, patients_needed
from tfp_uq.policy.goals import Goals, flag
from tfp_uq.policy.wording import percent, rounded_up
from tfp_uq.tasks import Task
from tfp_uq.tasks.risks import Risk, claim


def patients_by_risk(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals) -> dict[Risk, int]:
    return {
        risk: len(np.unique(patients if risk.about is None else patients[risk.about(labels)]))
        for risk in task.risks()
        if risk.goal in goals.bounded
    }


def has_little_room(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals) -> bool:
    """Where a bound's own margin takes over half of its target, hardly any real model fits into the rest."""
    counts = patients_by_risk(labels, patients, task, goals)
    return any(
        2 * lowest_in_reach(count, goals.confidence) > goals.bounded[risk.goal] for risk, count in counts.items()
    )


def out_of_reach(labels: np.ndarray, patients: np.ndarray, task: Task, goals: Goals, unit: str) -> list[str]:
    """A warning for each target that no model could certify. A rare disease has none: it earns a limit of its own."""
    warnings = []
    for risk, count in patients_by_risk(labels, patients, task, goals).items():
        target, lowest = goals.bounded[risk.goal], rounded_up(lowest_in_reach(count, goals.confidence))
        if risk.about is None and lowest_in_reach(count, goals.confidence) > target:
            advice = f" The lowest target in reach is {percent(lowest)} (`{flag(risk.goal)} {lowest:g}`)"
            warnings.append(
                f"The target ({claim(risk.fate, risk.subject, percent(target))}) is out of reach for any model, so "
                f"every case will be referred. It takes at least {patients_needed(target, goals.confidence):,} {unit} "
                "to certify, and "
                f"{count:,} can be used for that." + f"{advice}, for a model that makes no error." * (lowest < 1)
            )
    return warnings
