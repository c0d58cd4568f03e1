"""Policies as formats 1 and 2 stored them: one flat record, in place of steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from tfp_uq.tasks import Roles, task_for
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED

_POOLED = "the share of all disease that is cleared without review"


def in_steps(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """The rule decides as it did. Its goals take today's defaults, for when it is next fitted."""
    if "steps" in stored:
        return stored
    goals, floors, rule_out = stored["goals"] or {}, stored["set_floors"], stored.get("rule_out_bound")
    steps = {
        "context": stored.get("context"),
        "units": stored.get("units") and stored["units"] | {"pools_unfamiliar": True},
        "temperature": {"temperature": stored["temperature"]},
        "scaling": stored.get("scaling"),
        "operating_point": None if stored["operating_point"] is None else {"point": stored["operating_point"]},
        "unfamiliar": None if stored["unfamiliar_above"] is None else {"above": stored["unfamiliar_above"]},
        "sets": floors and not rule_out and {"floors": floors, "per_class": goals.get("per_class_sets", False)},
        "rule_out": rule_out and {"floors": floors, **rule_out},
        "referral": stored["score"] and _referral(stored, goals),
    }
    return {
        **stored,
        "goals": goals | {"per_class_sets": True} if goals else None,
        "steps": [{"step": name, **fields} for name, fields in steps.items() if fields],
    }


def _referral(stored: Mapping[str, Any], goals: Mapping[str, Any]) -> dict[str, Any]:
    error, *diseases = task_for(stored["class_names"], msgspec.convert(stored["roles"], Roles)).risks()
    missed = {"fate": _POOLED, "subject": ""}
    if len(diseases) == 1:  # then the pooled share is that disease's own
        missed = {"fate": diseases[0].fate, "subject": diseases[0].subject}
    risks = {MAX_ERROR: {"fate": error.fate, "subject": ""}, MAX_MISSED: missed}
    asked = [{"goal": goal, "limit": goals[goal], **risk} for goal, risk in risks.items() if goals.get(goal)]

    def rule(holder: Mapping[str, Any]) -> dict[str, Any]:
        tested = filter(None, (holder["bound"], holder.get("missed_bound")))
        bounds = [risk | bound for risk, bound in zip(asked, tested, strict=False)]
        if bounds and not bounds[0]["exact"] and bounds[0].get("method") != "dirichlet":
            # The first release's bound for patients failed too often. A study is certified again when it is opened.
            return {"threshold": None, "bounds": [bound | {"upper": None, "lowest": 1} for bound in bounds]}
        return {"threshold": holder["threshold"], "bounds": bounds}

    groups = [{"name": group["name"], **rule(group)} for group in stored.get("groups", ())]
    return {"score": stored["score"], "groups": groups, **rule(stored)}
