"""A referral rule's sentences: what it does, what it promises, and what it does not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfp_uq.errors import listing
from tfp_uq.formulas import OF_THE_MEAN
from tfp_uq.policy.certifier import KEEP_ALL, Bound
from tfp_uq.policy.goals import Goals, flag
from tfp_uq.policy.groups import Group
from tfp_uq.policy.wording import percent, rounded_up, score_phrase
from tfp_uq.tasks.risks import claim

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy
    from tfp_uq.policy.steps.referral import Referral

_MOST_NAMED = 12


def rule(referral: Referral, policy: Policy) -> str:
    goals, score = policy.goals or Goals(), score_phrase(referral.score)
    if certified := _certified(referral.groups):
        limits = (
            f"{'none' if (group.threshold or 0) >= KEEP_ALL else format(group.threshold, '.4g')} for '{group.name}'"
            for group in certified
        )
        return (
            f"Where {score} exceeds the threshold of the case's '{goals.within}': {', '.join(limits)}. "
            "Cases of any other group are referred."
        )
    if referral.threshold is None:
        return "Every case, since the target was not certified."
    how = "The score was chosen on validation cases, and the threshold certified on calibration cases."
    if goals.keep is not None:
        how = f"It keeps {percent(goals.keep)} of validation cases, and promises nothing about their error."
    elif goals.normalised is not None:
        how = f"That is {goals.normalised:g} of the way across the range of training scores, and promises nothing."
    elif referral.threshold >= KEEP_ALL and not referral.bounds:
        how = "No limit on the error applies."
    if referral.threshold >= KEEP_ALL:
        return f"No case is referred for its uncertainty. {how}"
    return f"Where {score} exceeds {referral.threshold:.4g}{' for any label' * bool(policy.scaling)}. {how}"


def promise(referral: Referral, policy: Policy) -> str | None:
    if (goals := policy.goals) is None:
        return None
    if certified := _certified(referral.groups):
        bounds = [bound for group in certified for bound in group.bounds]
        scope = f"in each of these groups of '{goals.within}' at once: {_names(certified)}"
        earned = [
            text and f"In '{group.name}': {text}" for group in certified for text in [_earned(group.bounds, goals)]
        ]
        kind = "exact" if all(bound.exact for bound in bounds) else "approximate"
        source = f"These are {kind} bounds, for the populations that the groups' patients come from."
    elif referral.threshold is not None and (bounds := list(referral.bounds)):
        scope, earned = "in the population that the calibration patients come from", [_earned(bounds, goals)]
        source = f"This is {_method(bounds)}."
    else:
        return None
    cap = f"No patient counts for more than {referral.cap:,} case{'s' * (referral.cap != 1)}." if referral.cap else ""
    claims = _claims(bounds, goals)
    sentences = [
        claims and f"With {percent(goals.confidence)} confidence, {claims}, {scope}.",
        *earned,
        cap * referral.names_patients,
        source,
        policy.task.what_is_an_error,
    ]
    return " ".join(filter(None, sentences))


def caveat(referral: Referral, policy: Policy) -> str | None:
    if (goals := policy.goals) is None:
        return None
    if referral.bounds and referral.threshold is None:
        return _shortfall(referral.bounds, goals)
    return " ".join(filter(None, [_uncertified_groups(referral.groups, goals), _unbounded(referral, policy)])) or None


def if_healthy(referral: Referral) -> str | None:
    if (shares := referral.if_healthy) is None or shares.at_best - shares.now < 0.005:
        return None
    return (
        f"With no class known to be healthy, the rule keeps {shares.now:.0%} of the cases that certified it. Naming "
        f"the healthy ones with --healthy-class would keep up to {100 * (shares.at_best - shares.now):.0f} more in "
        f"every 100. With only the commonest, '{shares.commonest}', named healthy, it would keep {shares.then:.0%}."
    )


def unmet(bounds: Sequence[Bound], goals: Goals) -> dict[str, float]:
    """Of an uncertified rule, the lowest target that can be certified for each goal that failed."""
    return {bound.goal: rounded_up(bound.lowest) for bound in bounds if bound.lowest > goals.bounded.get(bound.goal, 1)}


def _is_earned(bound: Bound, goals: Goals) -> bool:
    return bound.limit > goals.bounded.get(bound.goal, 1)


def _claims(bounds: Sequence[Bound], goals: Goals) -> str:
    """One for each goal, naming the diseases whose cases were enough to show its target in every group."""
    rare = {bound.subject for bound in bounds if _is_earned(bound, goals)}
    always_rare = rare - {bound.subject for bound in bounds if not _is_earned(bound, goals)}
    claims = []
    for goal in dict.fromkeys(bound.goal for bound in bounds):
        own = [bound for bound in bounds if bound.goal == goal and bound.subject not in always_rare]
        if own:
            subjects = list(dict.fromkeys(bound.subject for bound in own if bound.subject))
            named = "each of " * (len(subjects) > 1) + listing(subjects, _MOST_NAMED)
            but = " (but for the exceptions below)" * any(bound.subject in rare for bound in own)
            claims.append(claim(own[0].fate, named, percent(min(bound.limit for bound in own))) + but)
    return ", and ".join(claims) or "the limits below hold"


def _earned(bounds: Sequence[Bound], goals: Goals) -> str:
    """The limits of diseases with too few cases, the weakest first."""
    rare = sorted((bound for bound in bounds if _is_earned(bound, goals)), key=lambda bound: -bound.limit)
    if not rare:
        return ""

    def own(bound: Bound) -> str:
        if not bound.cases:
            return f"{bound.subject} (no cases: no limit)"
        of = _among(bound, bound.patients) * (bound.patients < bound.cases)
        limit = percent(rounded_up(bound.limit, 100 if bound.limit > 0.1 else 1000))
        return f"{bound.subject} ({bound.cases:,} case{'s' * (bound.cases != 1)}{of}: at most {limit})"

    return (
        f"A class with too few cases to show {percent(goals.bounded[rare[0].goal])} may have none of its held-out "
        f"cases {rare[0].fate}, and earns a weaker limit under the same confidence: {listing(map(own, rare), 30)}."
    )


def _among(bound: Bound, count: int) -> str:
    return f" of {count:,} patient{'s' * (count != 1)}" if bound.knows_patients else f", {count:,} without their copies"


def _method(bounds: Sequence[Bound]) -> str:
    counted, folds = bounds if bounds[0].subject else bounds[:1], bounds[0].folds
    cases, patients = sum(bound.cases for bound in counted), sum(bound.patients for bound in counted)
    kind = "an exact" if all(bound.exact for bound in bounds) else "an approximate"
    source = f"{cases:,} {'calibration' if folds == 1 else 'held-out'} cases"
    source += ", taken as independent" if patients == cases else _among(bounds[0], patients)
    return f"{kind} bound from {source}" + f", cross-fitted over {folds} folds" * (folds > 1)


def _unbounded(referral: Referral, policy: Policy) -> str | None:
    """Of a rule that an earlier release certified, and that is kept as it was."""
    bounds = [*referral.bounds, *(bound for group in referral.groups for bound in group.bounds)]
    if referral.cap is not None or not any(bound.upper is not None for bound in bounds):
        return None
    covered, open_risks = {(bound.goal, bound.subject) for bound in bounds}, []
    if risks := [risk for risk in policy.task.risks() if (risk.goal, risk.subject) not in covered]:
        open_risks += ["the error among kept cases"] * any(not risk.subject for risk in risks)
        if subjects := [risk.subject for risk in risks if risk.subject]:
            open_risks.append(f"how many cases of {listing(subjects, _MOST_NAMED)} are {risks[-1].fate}")
    open_risks += ["the errors of rare patients with very many cases"] * any(b.patients < b.cases for b in bounds)
    open_risks += ["the say of an unfamiliar case in its unit"] * bool(policy.units and policy.units.pools_unfamiliar)
    if bounds[0].folds > 1 and referral.score not in (*OF_THE_MEAN, "unfamiliarity"):
        open_risks.append(f"the mean of its members, for which {score_phrase(referral.score)} has another scale")
    if not open_risks:
        return None
    return (
        "An earlier release certified this rule, and it is kept as it was. It does not bound "
        f"{'; nor '.join(open_risks)}. `tfp-uq policy STUDY --max-missed 0.05` certifies it for each disease, without "
        "training again."
    )


def _shortfall(bounds: Sequence[Bound], goals: Goals) -> str:
    lowest, first = unmet(bounds, goals), bounds[0]
    risks = {bound.goal: (bound.fate, "each class" * bool(bound.subject)) for bound in bounds}
    wanted = " and ".join(claim(*risks[goal], percent(goals.bounded[goal])) for goal in lowest)
    units = f"{first.patients:,} {'patients' if first.patients < first.cases and first.knows_patients else 'cases'}"
    failure = (
        f"The target ({wanted}) cannot be certified from the {'cases' if first.subject else units} held out for "
        "calibration, so every case is referred."
    )
    if max(lowest.values(), default=1) >= 1:
        return f"{failure} They are too few to certify any target."
    options = " ".join(f"{flag(goal)} {target:g}" for goal, target in lowest.items())
    return (
        f"{failure} The lowest target that can be certified is {' and '.join(map(percent, lowest.values()))}: "
        f"`{options}`. For a study, `tfp-uq policy STUDY` sets it without training again."
    )


def _uncertified_groups(groups: Sequence[Group], goals: Goals) -> str | None:
    causes = []
    if small := [group for group in groups if not group.bounds]:
        causes.append(f"{_names(small)}, with too few patients for the target")
    for group in groups:
        if group.bounds and group.threshold is None:
            lowest = " ".join(f"{flag(goal)} {target:g}" for goal, target in unmet(group.bounds, goals).items())
            causes.append(f"'{group.name}', where the lowest target that can be certified is `{lowest}`")
    return f"In these groups of '{goals.within}', every case is referred: {'; '.join(causes)}." if causes else None


def _certified(groups: Sequence[Group]) -> list[Group]:
    return [group for group in groups if group.threshold is not None]


def _names(groups: Sequence[Group]) -> str:
    return ", ".join(f"'{group.name}'" for group in groups)
