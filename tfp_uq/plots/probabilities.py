"""Stated probabilities against what happened."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.evaluation.calibration_line import log_odds
from tfp_uq.plots.style import BLUE, GREY, NothingToDraw, Results, as_percent, chosen, plot, short

MOST_RISKS = 10
FEWEST_FOR_A_CURVE = 20  # cases of each outcome
FEWEST_IN_A_BIN = 5
_GROUPS = 6

Risks = dict[str, tuple[np.ndarray, np.ndarray]]  # each case's stated risk, and its outcome: 1, 0, or -1 for unknown


@plot
def reliability(results: Results, *, label: str | None = None, ax: Any = None) -> Any:
    """The reliability diagram: how often a stated probability came true, in bins. `label` names the model."""
    error = evaluation.calibration_error(results)
    if not ax.lines:
        middles = (np.arange(error.bins) + 0.5) / error.bins
        ax.bar(middles, error.counts / error.cases, 0.9 / error.bins, color="#dddddd")
        ax.plot([0, 1], [0, 1], ":", color=GREY)
    used = error.counts >= min(FEWEST_IN_A_BIN, error.counts.max())
    said = f"{label + ': ' if label else ''}ECE {error.value:.3f} (noise alone {error.noise_floor:.3f})"
    ax.plot(error.confidence[used], error.accuracy[used], "o-", markersize=4, label=said)
    ax.set(xlabel="Stated probability", ylabel="Share that came true", xlim=(0, 1.02), ylim=(0, 1.02), aspect=1)
    as_percent(ax.xaxis, ax.yaxis)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    return ax


@plot
def calibration(results: Results, outcome: str | None = None, *, ax: Any = None) -> Any:
    """Stated against observed risk of one class or finding, as a smooth curve. By default, of any disease."""
    risks = judged_risks(as_decisions(results))
    outcome = next(iter(commonest_risks(as_decisions(results)))) if outcome is None else str(outcome)
    outcome = chosen(f"Class {outcome}" if f"Class {outcome}" in risks else outcome, risks)
    stated, events = risks[outcome]
    counts, edges = np.histogram(stated, 20, (0, 1))
    ax.stairs(0.25 * counts / counts.max(), edges, fill=True, color="#dddddd")
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    if (curve := smooth_risk(stated, events)) is not None:
        ax.plot(*curve, color=BLUE)
    ordered = pd.DataFrame({"stated": stated, "seen": events}).sort_values("stated", kind="stable")
    expected = ordered.stated.cumsum() / max(stated.sum(), 1e-12)
    groups = ordered.groupby(np.minimum(_GROUPS * expected // 1, _GROUPS - 1)).mean()
    ax.plot(groups.stated, groups.seen, "o", color="k", markersize=3.5, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect=1)
    ax.set(title=short(outcome, 20), xlabel="Stated risk", ylabel="Observed risk")
    as_percent(ax.xaxis, ax.yaxis)
    return ax


def judged_risks(cases: Decisions) -> Risks:
    """Those that have both outcomes here, over the cases where the outcome is known."""
    return {
        name: (stated[seen >= 0], seen[seen >= 0] == 1)
        for name, (stated, seen) in cases.task.reporter.stated_risks(cases).items()
        if 0 in seen and 1 in seen
    }


def commonest_risks(cases: Decisions) -> Risks:
    if not (risks := judged_risks(cases)):
        raise NothingToDraw("This plot needs a class or a finding that some of the cases have, and some do not.")
    kept = sorted(risks, key=lambda name: -risks[name][1].sum())[:MOST_RISKS]
    return {name: risk for name, risk in risks.items() if name in kept}


def smooth_risk(stated: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Stated risks, and the observed risk at each. The outermost cases are too few to draw a curve through."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import SplineTransformer

    odds = log_odds(stated)
    knots = np.unique(np.quantile(odds[events], [0.05, 0.5, 0.95]) if events.any() else [])
    if min(events.sum(), (~events).sum()) < FEWEST_FOR_A_CURVE or len(knots) < 3:
        return None
    spline = SplineTransformer(knots=knots[:, None], degree=2, extrapolation="linear")
    model = make_pipeline(spline, LogisticRegression(C=100, solver="newton-cholesky")).fit(odds[:, None], events)
    low, high = np.sort(odds)[[4, -5]]
    grid = np.linspace(low, high, 200)
    return expit(grid), model.predict_proba(grid[:, None])[:, 1]
