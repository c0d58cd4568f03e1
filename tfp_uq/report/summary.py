"""The report's opening sentences and warnings."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tfp_uq.data.audit import BY_IMAGE
from tfp_uq.decisions import Decisions
from tfp_uq.errors import listing
from tfp_uq.policy import Policy
from tfp_uq.policy.bounds import upper_limits
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.promises import if_healthy
from tfp_uq.policy.wording import (
    cases_noun,
    caveats,
    percent,
    promise,
    rounded_up,
    rule_out_promise,
    unknown_roles,
    what_is_an_error,
)
from tfp_uq.predictions import count_patients
from tfp_uq.report import labels
from tfp_uq.report.background import Background
from tfp_uq.report.statistics import Statistics
from tfp_uq.tasks import Labels, Task
from tfp_uq.tasks.risks import claim

_BY_CHANCE = 0.025
_FEW_PATIENTS = 30
_MOST_CLASSES_NAMED = 12


def sentences(cases: Decisions, statistics: Statistics, policy: Policy, background: Background) -> list[str]:
    def figure(name: str, style: str = ".1%") -> str:
        value, low, high = statistics.scores.loc[name]
        if np.isnan(value):
            return "undefined"
        return f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}} to {high:{style}})")

    patients = count_patients(cases.calibrated)
    of_patients = f" of {patients:,} patients" if patients and patients < len(cases) else ""
    noun = "images" if policy.units is None else f"units (one for each '{policy.units.column}')"
    of = f"{len(cases):,} {background.cases_are} {noun}{of_patients}"
    lines = _sentences(cases.task, cases, statistics, policy, figure, of)
    if background.withdrawn:
        return [*lines, background.withdrawn]
    is_kept = cases.refer is not None and not cases.refer.all()
    unpromised = "No bound on this error is promised for new patients." * is_kept
    gain = policy.referral and if_healthy(policy.referral)
    return [*lines, *filter(None, [promise(policy) or unpromised, rule_out_promise(policy), gain])]


def headline(policy: Policy, background: Background) -> str:
    """The promise, or that there is none."""
    return (
        background.withdrawn or promise(policy) or rule_out_promise(policy) or "Nothing is promised about new patients."
    )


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


@functools.singledispatch
def _sentences(
    task: Task, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
) -> list[str]:
    lines = [
        f"On {of}, the model is right in {figure('accuracy')} of cases, "
        f"and its ROC-AUC is {figure('auc', '.3f')}. Ranges are 95% intervals."
    ]
    if "quadratic_kappa" in statistics.scores.index:
        lines.append(f"Its quadratic kappa is {figure('quadratic_kappa', '.3f')}. {what_is_an_error(task)}".strip())
    if task.knows_disease:
        diseases = [risk.subject for risk in task.risks() if risk.subject]
        lines.append(
            f"Taking {'any of ' * (len(diseases) > 1)}{listing(diseases, _MOST_CLASSES_NAMED)} as the disease, its "
            f"sensitivity is {figure('sensitivity')} and its specificity {figure('specificity')}."
        )
    diseased, missed = task.diseased(cases.labels), task.missed(cases.prediction, cases.labels)
    if cases.refer is None:
        lines.append("No referral rule applies here, so nothing is promised about new patients.")
    elif cases.refer.all():
        lines.append("Every case goes to a person.")
    if cases.refer is None or cases.refer.all():
        if task.knows_disease:
            lines.append(f"Without review, {missed.sum():,} of {diseased.sum():,} diseased cases would be missed.")
        return lines
    lines.append(
        f"{cases.refer.sum():,} cases ({cases.refer.mean():.1%}) go to a person. Among the other "
        f"{(~cases.refer).sum():,}, the error is {figure('kept_error')}."
    )
    lines.append(_by_class(cases))
    if task.knows_disease:
        lines.append(
            f"{(missed & ~cases.refer).sum():,} of {diseased.sum():,} diseased cases would be missed, cleared "
            f"without review: {figure('missed')}.{_by_disease(cases)}"
        )
    return lines


@_sentences.register
def _sentences_of_labels(
    task: Labels, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
) -> list[str]:
    return labels.sentences(cases, figure, statistics.classes, policy, of)


def _kept_and_wrong(cases: Decisions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each true class, its cases, those kept, and the errors among those."""
    assert cases.refer is not None
    total, kept, wrong = (
        np.bincount(cases.labels, which, len(cases.class_names)).astype(int)
        for which in (None, ~cases.refer, ~cases.refer & cases.wrong)
    )
    return total, kept, wrong


def _by_class(cases: Decisions) -> str:
    total, kept, wrong = _kept_and_wrong(cases)
    shown = np.flatnonzero(total)
    opening = "By true class"
    if len(shown) > _MOST_CLASSES_NAMED:
        shown = np.argsort(-wrong / np.maximum(kept, 1), kind="stable")[:_MOST_CLASSES_NAMED]
        opening = f"For the {len(shown)} true classes with the highest error"
    parts = (
        f"'{cases.class_names[at]}' "
        + (f"{kept[at] / total[at]:.0%} kept, {wrong[at] / kept[at]:.1%} of those wrong" if kept[at] else "none kept")
        for at in shown.tolist()
    )
    return f"{opening}: {'; '.join(parts)}."


def _by_disease(cases: Decisions) -> str:
    assert cases.refer is not None
    each, labels = [], cases.labels
    for risk in cases.task.risks():
        if risk.about is not None and (own := risk.about(labels)).any():
            cleared = own & ~cases.refer & risk.harm(cases.prediction, labels)
            each.append((-cleared.sum() / own.sum(), f"{risk.subject} {cleared.sum():,} of {own.sum():,}"))
    return f" By disease: {listing((text for _, text in sorted(each)), _MOST_CLASSES_NAMED)}." * (len(each) > 1)


@functools.singledispatch
def _of_classes(task: Task, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
    cautions, scores = [], statistics.scores
    if len(cases.class_names) == 2 and (advice := unknown_roles(cases.task)):
        cautions.append(advice)
    present = np.unique(cases.labels)
    if len(present) > 1 and len(np.unique(cases.prediction)) == 1:
        cautions.append(
            f"The model has collapsed: it answers '{cases.class_names[cases.prediction[0]]}' for every case."
        )
    elif scores.low["auc"] <= 0.5 and scores.value["auc"] < 0.65:
        cautions.append("The model may have collapsed: it is not clearly better than chance.")
    if absent := [name for at, name in enumerate(cases.class_names) if at not in present]:
        cautions.append(f"No case here is of class {listing(absent)}, so some figures are undefined.")
    return cautions


@_of_classes.register
def _of_labels(task: Labels, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
    return labels.cautions(statistics.classes, policy)


def warnings(cases: Decisions, statistics: Statistics, policy: Policy, background: Background) -> list[str]:
    cautions, scores = [*caveats(policy), *_of_classes(cases.task, cases, statistics, policy)], statistics.scores
    patients = count_patients(cases.calibrated)
    if patients is not None and patients < _FEW_PATIENTS:
        cautions.append(f"With few patients ({patients}), the intervals are wide, and the figures are rough.")
    elif patients is None and BY_IMAGE not in background.warnings:
        cautions.append("No patients are known, so intervals and bounds take every image as independent.")
    if not background.withdrawn and (over := over_their_limits(cases, policy)):
        cautions.append(
            f"These cases exceed a limit of the promise, by no more than chance explains: {listing(over, 10)}. "
            "The promise is about the population, and a sample of it varies."
        )
    if scores.value.get("unfamiliar", 0) > 0.1:
        cautions.append(
            f"{scores.value['unfamiliar']:.0%} of these {cases_noun(policy)} are unlike the training images."
        )
    moved = [
        abs(np.log(layer["stddev_quantiles"][1] / layer["initial_stddev"])) > 0.1 for layer in background.posteriors
    ]
    if moved and not any(moved):
        cautions.append(
            "The posterior's widths are still at their start, so epistemic uncertainty means little. Train longer."
        )
    if "epistemic" not in cases.score_names:
        cautions.append(
            "These predictions have one draw, with nothing stochastic, so epistemic uncertainty is undefined."
        )
    return list(dict.fromkeys([*cautions, *background.warnings]))
