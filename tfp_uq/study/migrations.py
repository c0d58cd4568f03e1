"""Every change of the stored format, as functions from old JSON to today's. Nothing is written."""

import re
import uuid
from collections.abc import Mapping
from typing import Any

from tfp_uq.data.sheets.patients import STAND_IN
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.io.storage import parsed
from tfp_uq.tasks import Roles, task_for
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED

_MERGED = " that differ only in case or spacing were merged"
_POOLED = "the share of all disease that is cleared without review"


def current_record(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    if stored["format_version"] > 2:
        return stored
    audit, facts = stored["audit"], stored["facts"]
    if stored["format_version"] == 1:
        without_policy = repr({name: value for name, value in stored.items() if name != "policy"})
        sizes = Preprocessing(**stored["preprocessing"]).knowing(audit["sizes"]).source_sizes
        stored = {**stored, "identity": uuid.uuid5(uuid.NAMESPACE_OID, without_policy).hex}
        stored["preprocessing"] = stored["preprocessing"] | {"source_sizes": sizes}
    origins = {
        "adapted": "Adaptation" in facts,
        "calibrated": "pixels" in stored["recipe"],
        "trained": "Training" in facts,
    }
    return {
        **stored,
        "input": "image",
        "origin": next((origin for origin, applies in origins.items() if applies), "fitted"),
        "audit": audit | {"leaks_stayed": any((audit.get("leaks") or {}).values())},
        "notices": list(filter(None, map(_notice, [*audit.get("notes", ()), *audit.get("warnings", ())]))),
    }


def _notice(text: str) -> dict[str, str] | None:
    if _MERGED in text:
        return {"text": text, "kind": "merged", "anonymous": f"{text.partition(_MERGED)[0]}{_MERGED}."}
    if text.startswith("No patients are known, so each"):
        return {"text": text, "kind": STAND_IN, "anonymous": text.partition(" --")[0]}
    return None


def stand_in_column(audit: Mapping[str, Any]) -> str | None:
    """The column that was taken for the patient. Earlier studies stored it as `patient` alone."""
    notes = "\n".join(audit.get("notes", ()))
    found = re.search("^No patients are known, so each '(.+)' counts as a patient", notes, re.MULTILINE)
    return found[1] if found and "PatientID groups" not in notes else None


def current_policy(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Formats 1 and 2 had one flat record. The rule decides as it did, and its goals take today's defaults."""
    if "steps" in stored:
        return stored
    stored = _with_task(stored)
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
        **{name: stored[name] for name in ("task", "class_names", "roles")},
        "goals": goals | {"per_class_sets": True} if goals else None,
        "steps": [{"step": name, **fields} for name, fields in steps.items() if fields],
    }


def _with_task(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    old, goals, names = stored["roles"], stored["goals"], stored["class_names"]
    is_only_ordered = bool(old["ordered"] and not old.get("ranks"))
    roles = {
        "healthy": [] if old["healthy"] is None else [old["healthy"], *old.get("also_healthy", ())],
        "ranks": list(range(len(names))) if is_only_ordered else old.get("ranks"),
        "tolerance": old.get("tolerance", 0),
        "screens": old.get("screens", False),
        "decides_likeliest": is_only_ordered,
    }
    kind = "findings" if old.get("multi_label") else "grades" if roles["ranks"] else "classes"
    return {
        **stored,
        "task": kind,
        "roles": roles,
        "goals": goals and goals | ({"grades": names} if is_only_ordered else {}),
    }


def _referral(stored: Mapping[str, Any], goals: Mapping[str, Any]) -> dict[str, Any]:
    error, *diseases = (
        task_for(stored["class_names"], stored["task"]).with_roles(parsed(stored["roles"], Roles, "roles")).risks()
    )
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
