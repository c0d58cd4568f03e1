"""A predictions table with the columns `label` and `audited`, as the live check takes it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tfp_uq.data.units import column_named, forms_of
from tfp_uq.drift.promise import broken, check_promise
from tfp_uq.drift.result import Drift, counted
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import as_text
from tfp_uq.policy import Policy

AUDITED, RULE = "audited", "rule"
_YES, _NO = ("true", "yes", "y", "1", "x"), ("false", "no", "n", "0", "")


def rule_name(identity: str, policy: Policy) -> str:
    """Tells one study from another, and then one of its rules from another."""
    limits = [[own.threshold, [bound.limit for bound in own.bounds]] for own in policy.groups or [policy]]
    return f"{study_name(identity)}{hashlib.sha256(json.dumps(limits).encode()).hexdigest()[:6]}"


def study_name(identity: str) -> str:
    return f"study-{identity[:8]}-"


def is_audited(columns: Iterable[str]) -> bool:
    return AUDITED in map(same_form, columns)


def with_live_check(result: Drift, policy: Policy, table: pd.DataFrame, days: np.ndarray | None) -> Drift:
    cases, cautions = sample_in(table, policy, days)
    risks = check_promise(policy, cases)
    failed, audited = broken(risks, result.rate), cases[cases.sampled & cases.kept]
    judged = counted(int((audited.label != "").sum()), "audited verdict")
    if failed:
        opening = (
            f"The promise is broken, as {judged} show. Refer every case until `tfp-uq adapt` has certified a new rule."
        )
    else:
        opening = f"The promise has not been found broken in {judged}." if risks else "This rule promises nothing."
    said = (opening, *map(str, failed + [risk for risk in risks if risk not in failed]))
    return dataclasses.replace(
        result,
        drift=result.drift or bool(failed),
        promise_broken=bool(failed),
        risks=tuple({name: value for name, value in vars(risk).items() if name != "since"} for risk in risks),
        summary=(*said, *result.summary[: None if result.drift else 1]) if failed else (*result.summary, *said),
        warnings=(*result.warnings, *cautions),
    )


def sample_in(table: pd.DataFrame, policy: Policy, days: np.ndarray | None = None) -> tuple[pd.DataFrame, list[str]]:
    """`check_promise`'s cases, and what to warn of. `serve` writes the columns `arrival`, `sampled` and `turn`."""
    within = policy.goals.within if policy.goals and policy.groups else None
    groups = table[column_named(table, within, "The promise is for each group")] if within else ""
    table = table.rename(columns=same_form).loc[:, lambda own: ~own.columns.duplicated()]
    if absent := [name for name in ("label", "refer") if name not in table]:
        raise InputError(f"The table has `audited`, but to check the promise it also needs {listing(absent)}.")
    kept, audited, cautions = ~_flags(table.refer), _flags(table.audited), list[str]()
    cases = pd.DataFrame({"group": groups, "kept": kept, "count": 1}, table.index).assign(
        **{name: table[name].map(as_text) if name in table else "" for name in ("patient", "label", "prediction")}
    )
    if {"arrival", "sampled", "turn"} <= set(table):
        arrival, turn = (read_numbers(table[name], name) for name in ("arrival", "turn"))
        return cases.assign(sampled=_flags(table.sampled), arrival=arrival, turn=turn), cautions

    # Referred cases join the sample as often as kept ones do, by a draw that no verdict can sway.
    drawn = np.random.default_rng(0).random(len(table)) < (audited & kept).sum() / max(kept.sum(), 1)
    steps = np.arange(len(table)) if days is None else days.astype(int)
    if days is None and _looks_sorted(table[audited & kept]):
        steps = 0 * steps
        cautions.append(
            "The rows seem sorted, and not in order of arrival. Give --date-column to notice a late change."
        )
    if blank := int((audited & kept & (cases.label == "")).sum()):
        cautions.append(f"{counted(blank, 'audited case')} had no label and counted as right, which can hide errors.")
    if kept.all():
        cautions.append("The table has no referred cases, and a disease's risk is a share of those too.")
    return cases.assign(sampled=np.where(kept, audited, drawn), arrival=steps, turn=steps), cautions


def _flags(cells: pd.Series) -> np.ndarray:
    forms = forms_of(cells)
    if strangers := sorted(set(forms) - {*_YES, *_NO}):
        raise InputError(f"The column '{cells.name}' may hold only true or false, not {listing(strangers)}.")
    return np.isin(forms, _YES)


def _looks_sorted(table: pd.DataFrame) -> bool:
    """By an answer, a score or the label, which would put the errors together."""
    for _, cells in table.filter(regex="^(label|prediction|aleatoric|epistemic|unfamiliarity|p_.*)$").items():
        numbers = pd.to_numeric(cells, errors="coerce")
        ranks = pd.Series(pd.factorize(cells)[0]) if numbers.isna().any() else numbers
        if cells.nunique() > 1 and (ranks.is_monotonic_increasing or ranks.is_monotonic_decreasing):
            return True
    return False
