"""Figures of uncertainty and referral."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.evaluation.selective import RiskCoverage
from tfp_uq.policy.wording import score_phrase
from tfp_uq.report.style import BLUE, GREY, RED, RenderedFigure, as_percent, panels, thinned

Curves = dict[str, RiskCoverage]


def ranked_curves(cases: Decisions) -> Curves:
    """Of the scores worth one. Deciding for the most probable class makes `decision` the baseline again."""
    is_baseline = np.allclose(cases.score("decision"), cases.score("top_probability"), 0, 1e-12)
    names = (name for name in cases.score_names if not (name == "decision" and is_baseline))
    return {name: evaluation.risk_coverage(cases, name) for name in names}


def normalised(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / (np.ptp(scores) or 1)


def referral(cases: Decisions, curves: Curves) -> RenderedFigure:
    has_healthy = cases.task.knows_disease
    titles = {"coverage": "Share kept", "risk": "Accuracy of kept"}
    titles |= (
        {"false_negatives": "False negatives kept", "false_positives": "False positives kept"} if has_healthy else {}
    )
    figure, axes = panels(len(titles), height=2.7)
    for name, curve in curves.items():
        if name not in ("aleatoric", "epistemic"):
            continue
        shown = thinned(len(curve.thresholds), 1000)
        for ax, (field, title) in zip(axes, titles.items(), strict=True):
            values = 1 - curve.risk if field == "risk" else getattr(curve, field)
            ax.plot(normalised(curve.thresholds)[shown], values[shown], drawstyle="steps-post", label=name.capitalize())
            ax.set(title=title, xlabel="Normalised threshold")
    for ax in axes[:2]:
        as_percent(ax.yaxis)
    axes[0].legend(loc="lower right")
    caption = (
        "Referring every case above a threshold, as Thiagarajan et al. plot it. Each score is scaled by its range "
        "over these cases. The curves describe these cases; a threshold read off them carries no promise."
    )
    reading = (
        "From right to left the threshold gets stricter, so fewer cases are kept, and they should hold fewer errors."
    )
    return RenderedFigure.of("referral", figure, caption, reading)


def risk_coverage(cases: Decisions, curves: Curves) -> RenderedFigure:
    figure, (ax,) = panels(1, height=3.3)
    for name, curve in curves.items():
        shown = thinned(len(curve.coverage))
        look = {"color": "k", "linestyle": "--", "zorder": 3} if name == "top_probability" else {}
        ax.plot(curve.coverage[shown], curve.risk[shown], label=f"By {score_phrase(name)}", **look)
    if cases.refer is not None and not cases.refer.all():
        error = cases.wrong[~cases.refer].mean()
        ax.plot(
            1 - cases.refer.mean(), error, "*", color=RED, mec="k", markersize=14, zorder=4, label="The study's rule"
        )
    ax.set(xlabel="Share kept", ylabel="Error among kept", xlim=(0, 1.01))
    ax.set_ylim(0, float(np.clip(1.6 * curve.risk[-1], 0.02, 1)))
    as_percent(ax.xaxis)
    as_percent(ax.yaxis)
    figure.legend(loc="outside right center")
    return RenderedFigure.of(
        "risk_coverage",
        figure,
        "The error among kept cases, for each measure of doubt. The dashed line is the plain baseline.",
        "At the right edge nothing is referred. The sooner a curve falls to the left of that, the better its measure "
        "finds the model's errors.",
    )


def right_and_wrong(cases: Decisions) -> RenderedFigure:
    names = [name for name in ("aleatoric", "epistemic", "unfamiliarity") if name in cases.score_names]
    figure, axes = panels(len(names), height=2.6)
    right = ~cases.wrong
    for ax, name in zip(axes, names, strict=True):
        scores = cases.score(name)
        edges = np.linspace(scores.min(), max(scores.max(), scores.min() + 1e-6), 31)
        for label, rows, colour in (("Right", right, BLUE), ("Wrong", ~right, RED)):
            if rows.any():
                shares = np.histogram(scores[rows], edges)[0] / rows.sum()
                ax.stairs(shares, edges, fill=True, alpha=0.5, color=colour, label=f"{label} ({rows.sum():,})")
        ax.set(xlabel=score_phrase(name).capitalize(), ylabel="Share of the group")
        ax.locator_params(axis="x", nbins=4)
        as_percent(ax.yaxis)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    reading = "An uncertainty helps to find errors if the wrong decisions lie to the right of the others."
    return RenderedFigure.of("uncertainty", figure, "Uncertainty of right and wrong decisions.", reading)


def patients(table: Any) -> RenderedFigure:
    shown = [name for name in ("accuracy", "kept") if name in table]
    figure, axes = panels(len(shown), height=2.7)
    for ax, name in zip(axes, shown, strict=True):
        ax.scatter(table.cases, table[name], s=16, alpha=0.7, clip_on=False, rasterized=len(table) > 2000)
        ax.axhline(np.average(table[name], weights=table.cases), color=GREY, linestyle=":")
        ax.set(xlabel="The patient's cases", ylabel="Share kept" if name == "kept" else "Accuracy", ylim=(0, 1))
        as_percent(ax.yaxis)
    caption = "One point for each patient. The dotted line is the pooled figure."
    reading = "Points far under the line are patients for whom the model does much worse than on average."
    return RenderedFigure.of("patients", figure, caption, reading)
