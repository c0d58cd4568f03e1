"""The report's opening sentences and warnings."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfp_uq.data.audit import no_patients
from tfp_uq.decisions import Decisions
from tfp_uq.errors import listing
from tfp_uq.policy import Policy
from tfp_uq.policy.bounds import upper_limits
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.promises import if_healthy
from tfp_uq.policy.wording import (
    cases_noun,
    percent,
    promise,
    rounded_up,
    rule_out_promise,
)
from tfp_uq.predictions import count_patients
from tfp_uq.report.background import Background
from tfp_uq.report.nouns import Nouns
from tfp_uq.report.shares import over_the_limit
from tfp_uq.report.statistics import Statistics
from tfp_uq.tasks.risks import claim

_BY_CHANCE = 0.025
_FEW_PATIENTS = 30


def sentences(
    cases: Decisions, statistics: Statistics, policy: Policy, background: Background, nouns: Nouns
) -> list[str]:
    def figure(name: str, style: str = ".1%") -> str:
        value, low, high = statistics.scores.loc[name]
        if np.isnan(value):
            return "undefined"
        return f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}} to {high:{style}})")

    patients = count_patients(cases.calibrated)
    of_patients = f" of {patients:,} patients" if patients and patients < len(cases) else ""
    noun = cases_noun(policy, background.noun) + (f" (one for each '{policy.units.column}')" if policy.units else "")
    of = f"{len(cases):,} {background.cases_are} {noun}{of_patients}"
    lines = list(map(nouns.of_cases, cases.task.reporter.sentences(cases, statistics, policy, figure, of)))
    if background.withdrawn:
        return [*lines, nouns.of_patients(background.withdrawn)]
    is_kept = cases.refer is not None and not cases.refer.all() and cases.task.reporter.counts_errors
    unpromised = "No bound on this error is promised for new patients." * is_kept
    gain = policy.referral and if_healthy(policy.referral)
    return [
        *lines,
        *map(nouns.of_patients, filter(None, [promise(policy) or unpromised, rule_out_promise(policy), gain])),
    ]


def headline(policy: Policy, background: Background) -> str:
    """The promise of the last step that makes one, or that there is none."""
    promises = filter(None, (step.promise(policy) for step in reversed(policy.steps)))
    return background.withdrawn or next(promises, "Nothing is promised about new patients.")


def over_their_limits(cases: Decisions, policy: Policy) -> dict[str, bool]:
    """Each promise that these cases exceed, in words, and whether that is by more than chance explains."""
    limits = {(bound.goal, bound.subject): bound.limit for bound in policy.bounds if bound.upper is not None}
    for bound in (bound for group in policy.groups for bound in group.bounds if bound.upper is not None):
        limits[bound.goal, bound.subject] = max(bound.limit, limits.get((bound.goal, bound.subject), 0))
    if not limits or cases.refer is None:
        return {}
    evidence, found = Evidence.of(cases), {}
    risks = [risk for risk in cases.task.risks() if (risk.goal, risk.subject) in limits]
    tallies = evidence.tallies(risks, np.asarray(evidence.cases.refer, float), np.array([0.5]))
    cap = policy.referral.cap or np.bincount(evidence.patients).max()
    for risk, tally in zip(risks, (tally.capped(cap) for tally in tallies), strict=True):
        limit, harmed, total = limits[risk.goal, risk.subject], tally.sum(tally.events)[0], tally.sum(tally.totals)[0]
        if harmed > limit * total:
            unharmed = dataclasses.replace(tally, events=tally.totals - tally.events)
            least = 1 - upper_limits(unharmed, 1 - _BY_CHANCE / len(risks), cap)[0]
            promised = claim(risk.fate, risk.subject, percent(rounded_up(limit)))
            found[f"{promised} (here {harmed / total:.1%})"] = bool(least > limit)
    return found


def contradiction(cases: Decisions, policy: Policy) -> str | None:
    if not (broken := [said for said, is_sure in over_their_limits(cases, policy).items() if is_sure]):
        return None
    return (
        "Nothing is promised about patients like these. By more than chance explains, they break what the rule was "
        f"certified for: {'; '.join(broken)}. `tfp-uq adapt` certifies a rule for them."
    )


def warnings(cases: Decisions, statistics: Statistics, policy: Policy, background: Background) -> list[str]:
    cautions, scores = [*cases.notices, *cases.task.reporter.cautions(cases, statistics, policy)], statistics.scores
    patients = count_patients(cases.calibrated)
    if patients is not None and patients < _FEW_PATIENTS:
        cautions.append(f"With few patients ({patients}), the intervals are wide, and the figures are rough.")
    elif patients is None and no_patients(background.noun) not in background.warnings:
        cautions.append("No patients are known, so intervals and bounds take every case as independent.")
    if not background.withdrawn and (over := over_their_limits(cases, policy)):
        cautions.append(
            f"These cases exceed a limit of the promise, by no more than chance explains: {listing(over, 10)}. "
            "The promise is about the population, and a sample of it varies."
        )
    for column, counted in statistics.harms.items():
        if worse := list(over_the_limit(counted, policy)):
            cautions.append(
                f"The promise is of all groups of '{column}' together, and some fare clearly worse: "
                f"{listing(worse)}. --within certifies a rule inside each group."
            )
    if scores.value.get("unfamiliar", 0) > 0.1:
        nouns = cases_noun(policy, background.noun)
        cautions.append(f"{scores.value['unfamiliar']:.0%} of these {nouns} are unlike those of training.")
    moved = [
        abs(np.log(layer["stddev_quantiles"][1] / layer["initial_stddev"])) > 0.1 for layer in background.posteriors
    ]
    if moved and not any(moved):
        cautions.append(
            "The posterior's widths are still at their start, so epistemic uncertainty means little. Training was "
            "short, or an early epoch was the best."
        )
    if "epistemic" not in cases.score_names:
        cautions.append(
            "These predictions have one draw, with nothing stochastic, so epistemic uncertainty is undefined."
        )
    return list(dict.fromkeys([*cautions, *background.warnings]))
