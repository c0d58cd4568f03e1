"""Uncertainty, and what referring by it does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.plots.style import BLUE, COLOURS, GREY, RED, NothingToDraw, Results, as_percent, chosen, plot, thinned
from tfp_uq.policy.wording import score_phrase

_DOTS, _DOTS_IN_A_COLUMN = 1000, 20
KEPT = {
    "coverage": "Share kept",
    "accuracy": "Accuracy of kept",
    "false_negatives": "False negatives kept",
    "false_positives": "False positives kept",
}


@plot
def risk_coverage(
    results: Results, scores: str | Sequence[str] = "", *, label: str | None = None, ax: Any = None
) -> Any:
    """The referral curve: the error among kept cases, as the least sure are referred. A star marks the policy's rule.

    Args:
        scores: One or more of `score_names` to refer by. By default the chance that the decision is wrong, weighted
            for missed disease if the policy does so.
        label: Names the model, where several share an `ax`.
    """
    cases, top = as_decisions(results), ax.get_ylim()[1] if ax.lines else 0.02
    scores = scores or ("weighted_doubt" if "weighted_doubt" in cases.score_names else "decision")
    names = [scores] if isinstance(scores, str) else scores
    for name in names:
        curve = evaluation.risk_coverage(cases, name)
        shown, said = thinned(len(curve.coverage)), f"By {score_phrase(name)}"
        look = {"color": "k", "linestyle": "--", "zorder": 3} if name == "top_probability" and names[1:] else {}
        said = said if label is None else f" {label}" + f": {score_phrase(name)}" * bool(names[1:])
        (line,) = ax.plot(curve.coverage[shown], curve.risk[shown], label=said, **look)
    if cases.refer is not None and not cases.refer.all():
        rule = 1 - cases.refer.mean(), cases.wrong[~cases.refer].mean()
        look = {"color": line.get_color()} if label else {"color": RED, "label": "The policy's rule"}
        ax.plot(*rule, "*", mec="k", markersize=14, zorder=4, clip_on=False, **look)
        top = max(top, 1.1 * rule[1])
    ax.set(xlabel="Share kept", ylabel="Error among kept", xlim=(0, 1.01))
    ax.set_ylim(0, float(np.clip(1.6 * curve.risk[-1], top, 1)))
    as_percent(ax.xaxis, ax.yaxis)
    ax.legend(loc="upper left")
    return ax


@plot
def by_threshold(results: Results, kept: str = "accuracy", *, ax: Any = None) -> Any:
    """The `"coverage"`, `"accuracy"`, `"false_negatives"` or `"false_positives"` of what each threshold keeps.

    The thresholds are on aleatoric and on epistemic uncertainty, each scaled by its range.
    """
    title = KEPT[chosen(kept, list(KEPT)[: 2 + 2 * as_decisions(results).task.knows_disease])]
    for name in (name for name in ("aleatoric", "epistemic") if name in results.score_names):
        curve = evaluation.risk_coverage(results, name)
        shown, values = thinned(len(curve.risk), 1000), 1 - curve.risk if kept == "accuracy" else getattr(curve, kept)
        ax.plot(normalised(curve.thresholds)[shown], values[shown], drawstyle="steps-post", label=name.capitalize())
    ax.set(title=title, xlabel="Normalised threshold")
    if kept in ("coverage", "accuracy"):
        as_percent(ax.yaxis)
    ax.legend()
    return ax


@plot
def uncertainty(results: Results, score: str = "aleatoric", *, ax: Any = None) -> Any:
    """Histograms of one of `score_names`, for the right decisions and for the wrong ones."""
    cases = as_decisions(results)
    scores = cases.score(chosen(score, cases.score_names))
    edges = np.linspace(scores.min(), max(scores.max(), scores.min() + 1e-6), 31)
    for label, rows, colour in (("Right", ~cases.wrong, BLUE), ("Wrong", cases.wrong, RED)):
        if rows.any():
            shares = np.histogram(scores[rows], edges)[0] / rows.sum()
            ax.stairs(shares, edges, fill=True, alpha=0.5, color=colour, label=f"{label} ({rows.sum():,})")
    ax.set(xlabel=score_phrase(score).capitalize(), ylabel="Share of the group")
    ax.locator_params(axis="x", nbins=4)
    as_percent(ax.yaxis)
    ax.legend()
    return ax


@plot
def patients(results: Results, metric: str | None = None, *, noun: str = "patient", ax: Any = None) -> Any:
    """A point for each patient: their accuracy, or a `metric` such as `"kept"`, against their number of cases."""
    cases = as_decisions(results)
    if "patient" not in cases.calibrated.columns:
        raise NothingToDraw("These cases have no patients.")
    values = cases.task.reporter.of_each_case(cases)
    metric = chosen(metric or next(iter(values)), values)
    each = pd.Series(values[metric], dtype=float).groupby(cases.calibrated.columns["patient"])
    ax.scatter(each.size(), each.mean(), s=16, alpha=0.7, clip_on=False, rasterized=each.ngroups > 2000)
    ax.axhline(each.obj.mean(), color=GREY, linestyle=":")
    ax.set(xlabel=f"The {noun}'s cases", ylabel=evaluation.METRICS[metric].title)
    ax.locator_params(axis="x", integer=True)
    if evaluation.METRICS[metric].is_share:
        ax.set_ylim(0, 1)
        as_percent(ax.yaxis)
    return ax


@plot
def outcomes(results: Results, *, ax: Any = None) -> Any:
    """What happens to 1,000 cases, as a dot for each."""
    for outcome in outcomes_of(as_decisions(results)):
        places = np.divmod(outcome.first_dot + np.arange(outcome.dots), _DOTS_IN_A_COLUMN)
        ax.scatter(*places, s=18, color=outcome.colour, linewidth=0, label=f"{outcome.dots:,} {outcome.title}")
    ax.set(aspect=1, ylim=(_DOTS_IN_A_COLUMN, -1))
    ax.set_axis_off()
    ax.legend(loc="upper left", bbox_to_anchor=(0, 0))
    return ax


class Outcome(NamedTuple):
    title: str
    colour: str
    cases: int
    dots: int
    first_dot: int


def outcomes_of(cases: Decisions) -> list[Outcome]:
    """A missed disease counts as that even where a tolerance forgives it, so the outcomes exclude one another."""
    task, referred = cases.task, np.zeros(len(cases), bool) if cases.refer is None else cases.refer
    if not task.reporter.counts_errors:
        kinds = [("answered by the model", BLUE, ~referred)]
    elif not task.knows_disease:
        right, wrong = task.reporter.verdicts
        kinds = [(right, BLUE, ~referred & ~cases.wrong), (wrong, COLOURS[4], ~referred & cases.wrong)]
    else:
        missed = task.missed(cases.prediction, cases.labels) > 0
        kinds = [
            ("decided rightly", BLUE, ~referred & ~missed & ~cases.wrong),
            ("decided wrongly, but with no disease missed", COLOURS[4], ~referred & ~missed & cases.wrong),
            ("with a disease that is missed and not reviewed", "#8b0000", ~referred & missed),
        ]
    if cases.refer is not None:
        kinds.append(("referred to a person", "#c4cad3", referred))
    counts = np.array([rows.sum() for *_, rows in kinds])
    dots = apportioned(counts)
    return [
        Outcome(title, colour, int(count), int(own), int(first))
        for (title, colour, _), count, own, first in zip(kinds, counts, dots, dots.cumsum() - dots, strict=True)
    ]


def apportioned(counts: np.ndarray) -> np.ndarray:
    """Whole numbers that sum to 1,000. An outcome that happened at all gets a dot."""
    shares = _DOTS * counts / counts.sum()
    dots = np.maximum(np.rint(shares), counts > 0).astype(int)
    dots[dots.argmax()] += _DOTS - dots.sum()
    return dots


def normalised(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / (np.ptp(scores) or 1)
