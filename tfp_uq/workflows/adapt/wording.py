"""What an adapted study says of how it was made, and of what that gained."""

from __future__ import annotations

import math

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.evaluation import METRICS
from tfp_uq.evaluation.resampling import paired_bootstrap, share_interval
from tfp_uq.policy.reach import times_as_many
from tfp_uq.policy.wording import percent
from tfp_uq.predictions import count_patients, patient_numbers
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.describing import OUTCOME
from tfp_uq.workflows.adapt.local_split import LocalSplit


def method(old: StudyContents, plain_width: float | None, local: LocalSplit, widening: float) -> dict[str, str]:
    if plain_width is not None:
        prior = (
            "That layer had no posterior, so the prior is a Gaussian around its trained weights. Its standard "
            f"deviation, {widening * plain_width:.2g},"
        )
    else:
        prior = f"The prior is that layer's earlier posterior. Its width, {widening:g} times the earlier one,"
    told, folds = old.record.account.facts, local.fold_of.max() + 1
    return {
        "Model": f"That of the study '{old.path.resolve().name}', with a new last layer.",
        "Adaptation": (
            f"Only the last layer was updated, on {len(local.rows('train', 'calibration')):,} local cases. {prior} "
            "was chosen on local validation cases. The intercepts and the scale of its outputs were free to "
            f"move too. {' '.join(local.notes)}"
        ).strip(),
        "Posterior": "A Laplace approximation over the new last layer. Any posterior below it is unchanged.",
        "Folds": (
            f"{folds}. Each member's last layer was updated on all local folds but one, which certifies it, and the "
            "study predicts with their mean. No case from the earlier site certifies."
        ),
        **{f"Earlier {topic.lower()}": told[topic] for topic in ("Model", "Posterior", "Adaptation") if topic in told},
    }


def before_and_after(before: Decisions, after: Decisions) -> dict[str, str]:
    name = after.task.figure
    patients, gain = count_patients(after.calibrated), paired_bootstrap(after, before).loc[name]
    cases = f"{len(after):,} held-out local cases" + (f" of {patients:,} patients" if patients else "")
    value, low, high = (f"{100 * each:+.1f}" if METRICS[name].is_share else f"{each:+.3g}" for each in gain[:3])
    change = value + " points" * METRICS[name].is_share + f" (95% interval {low} to {high})" * (not np.isnan(gain.low))
    texts = (
        f"On {cases}, the earlier study {_standing(before)}. {_kept(before)}",
        f"On the same cases, the new study {_standing(after)}, a change of {change}. "
        f"{_kept(after, 'The rule that it was made with')}",
    )
    return dict(zip(OUTCOME, texts, strict=True))


def no_gain(before: Decisions, after: Decisions) -> str | None:
    if (_figure(after) - _figure(before)) * (1 if METRICS[after.task.figure].higher_is_better else -1) >= 0:
        return None
    return (
        f"The new study did worse on the held-out cases: it {_standing(after)}, and the earlier one "
        f"{_standing(before)}. With few cases that can be chance. Only the new rule was tested at this site."
    )


def _figure(cases: Decisions) -> float:
    return float(cases.task.figures(cases.prediction, cases.labels).mean())


def _standing(cases: Decisions) -> str:
    metric = METRICS[cases.task.figure]
    return (
        f"was right in {_figure(cases):.1%}"
        if metric.is_share
        else f"had a {metric.title.lower()} of {_figure(cases):.3g}"
    )


def patients_needed(new: StudyContents, local: LocalSplit) -> str | None:
    """If the target was not certified, what it would take."""
    policy = new.policy
    if policy.goals is None or policy.score is None or policy.bound is None or policy.bound.upper is not None:
        return None
    factor = times_as_many(
        policy.apply(new.predictions("calibration")), policy.score, policy.goals, policy.referral.cap
    )
    target = " and ".join(dict.fromkeys(map(percent, policy.goals.bounded.values())))
    unit = "cases" if local.cases.patients is None else "patients"
    learning = "More labels may also make the model better, which this does not count on."
    if math.isinf(factor):
        return (
            f"No number of {unit} would certify {target} for this model: even among the tenth of cases that it is "
            f"surest of, the risk is over that. {learning}"
        )
    if math.isnan(factor):
        return (
            f"These cases cannot tell how many more {unit} would certify {target}, and perhaps no number would: the "
            f"risk seems to be at or over that even where the model is surest. {learning}"
        )
    more = float(f"{math.ceil((factor - 1) * local.judging):.2g}")
    return (
        f"To certify {target}, about {more:,.0f} more {unit} would be needed, drawn at random, for an even chance. "
        f"That is a rough estimate, which can be out by a factor of two or more. {learning}"
    )


def _kept(cases: Decisions, rule: str = "Its rule") -> str:
    if cases.refer is None or cases.refer.all():
        return f"{rule} referred every case."
    kept = ~cases.refer
    if not cases.task.counts_errors:
        return f"{rule} kept {kept.mean():.1%}."
    low, high = share_interval(cases.wrong, kept, patient_numbers(cases.calibrated))
    interval = "" if np.isnan(low) else f" ({low:.1%} to {high:.1%})"
    return f"{rule} kept {kept.mean():.1%}, with an error of {cases.wrong[kept].mean():.1%}{interval} among those."
