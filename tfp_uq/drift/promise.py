"""The live check: each risk that a rule promises, tested on a random sample of the cases that it has decided."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tfp_uq.data.units import forms_of
from tfp_uq.drift.betting import least_gains, strongest_evidence
from tfp_uq.drift.comparing import DEFAULT_RATE
from tfp_uq.drift.result import counted, stated
from tfp_uq.policy import Policy
from tfp_uq.policy.certifier import KEEP_ALL, Bound
from tfp_uq.policy.wording import percent, rounded_up
from tfp_uq.tasks.risks import Risk, claim


@dataclasses.dataclass(frozen=True)
class Measured:
    """One promised risk. Of the sample's judged `cases` that it is about, so many were `harmed`.

    `p_value` allows for the other risks, and for every earlier look. `since` is about when the change began.
    """

    promise: str
    limit: float
    cases: int
    harmed: int
    p_value: float
    since: float = 0

    def __str__(self) -> str:
        if not self.cases:
            return f"The promise is that {self.promise}. The audit has no such case yet."
        found = f"{self.harmed:,} of {counted(self.cases, 'case')} ({self.harmed / self.cases:.1%})"
        return f"The promise is that {self.promise}. The audit found {found}; {stated(self.p_value)}."


def check_promise(policy: Policy, cases: pd.DataFrame) -> list[Measured]:
    """Half of the rate of false alarms is for the error among kept cases, and the diseases share the rest.

    Args:
        cases: With the columns `patient` and `group` (empty if unknown), `kept`, `sampled` (drawn at random, whether
            kept or referred), `label` (empty while unknown) and `prediction` as a table has them, and `count`, which
            lets one row stand for several that are not sampled. `arrival` orders the cases. `turn` orders the audited
            ones as a reviewer was handed them, and is NaN until then. Neither may depend on a label.
    """
    promised = list(_promised(policy))
    kinds = [risk.about is None for _, _, risk in promised]
    numbers = pd.factorize(cases.patient)[0]
    cases = cases.assign(patient=np.where(cases.patient == "", -1 - np.arange(len(cases)), numbers))
    groups, results = forms_of(cases.group) if policy.groups else None, []
    for (group, bound, risk), kind in zip(promised, kinds, strict=True):
        own = cases[groups == forms_of([group])[0]] if group else cases
        limit = percent(rounded_up(bound.limit, 1000))
        promise = f"in '{group}', " * bool(group) + claim(bound.fate, bound.subject, limit)
        judged, harmed, evidence, since = _tested(policy, risk, bound.limit, own)
        stake = 1 / len(set(kinds)) / kinds.count(kind)
        p_value = float(np.exp(-np.clip(evidence + np.log(stake), 0, 700)))
        results.append(Measured(promise, bound.limit, judged, harmed, p_value, since))
    return results


def broken(risks: list[Measured], rate: float = DEFAULT_RATE) -> list[Measured]:
    return [risk for risk in risks if risk.p_value <= rate]


def _promised(policy: Policy) -> Iterator[tuple[str, Bound, Risk]]:
    risks = {(risk.goal, risk.subject): risk for risk in policy.task.risks()}
    for own in filter(None, policy.groups or [policy.referral]):
        for bound in own.bounds if own.threshold is not None else ():
            if bound.limit < 1 and (risk := risks.get((bound.goal, bound.subject))):
                yield own.name if policy.groups else "", bound, risk


def _tested(policy: Policy, risk: Risk, limit: float, cases: pd.DataFrame) -> tuple[int, int, float, float]:
    """A case with no verdict counts as one that the risk is about, and that was not harmed.

    The error among kept cases is tested in the order of their turns, so that a backlog does not thin it out. A
    disease's cases include referred ones, which are judged by urgency, so its order is that of arrival.
    """
    is_of_kept = risk.about is None
    cases = cases[cases.kept] if is_of_kept else cases
    sample = cases[cases.sampled & (cases.turn.notna() | (not is_of_kept))]
    if sample.empty or (cases.kept.all() and not is_of_kept and _refers(policy)):  # its referred cases were left out
        return 0, 0, -np.inf, 0
    task, about, harmed = policy.task, np.zeros(len(sample), bool), np.zeros(len(sample), bool)
    labels = task.label_reader().coded(sample.label, "The table")[1]
    is_judged = task.coding.known(labels).any(axis=1)
    if is_judged.any():
        labels, decided = labels[is_judged], task.table_reader.decisions(sample.prediction[is_judged])
        about[is_judged] = True if risk.about is None else risk.about(labels)
        harmed[is_judged] = risk.harm(decided, labels)
    harmed &= about & sample.kept.to_numpy()

    steps, arrivals = (sample[name].to_numpy() for name in ("turn" if is_of_kept else "arrival", "arrival"))
    order = np.argsort(steps, kind="stable")
    owners, patients = pd.factorize(sample.patient.to_numpy()[order])
    first = order[np.unique(owners, return_index=True)[1]]
    marks = (about, harmed, is_judged & ~about, about | ~is_judged)
    surely, harms, others, possibly = (np.bincount(owners, own[order]) for own in marks)
    sizes = cases["count"].groupby(cases.patient.to_numpy()).sum()[patients].to_numpy()
    most = np.maximum(sizes - others, 1)
    fewest = most if is_of_kept else np.maximum(surely, 1)
    cap, share = min(policy.referral.cap or sizes.max(), sizes.max()), len(sample) / cases["count"].sum()
    gains = least_gains(harms / np.maximum(possibly, 1), limit, fewest, most, cap, share)
    evidence, start = strongest_evidence(np.where(possibly, gains, 0), steps[first])
    return int(about.sum()), int(harmed.sum()), evidence, float(arrivals[first[start:]].min()) if start else 0


def _refers(policy: Policy) -> bool:
    return any((own.threshold or 0) < KEEP_ALL for own in policy.groups or [policy.referral])
