"""Stated risk against what happened: a smooth curve, and its slope and intercept."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from tfp_uq.decisions import Decisions
from tfp_uq.evaluation.calibration_line import log_odds
from tfp_uq.evaluation.resampling import calibration_line
from tfp_uq.predictions import patient_numbers
from tfp_uq.report.page import Table
from tfp_uq.report.style import BLUE, GREY, RenderedFigure, as_percent, panels, short

_MOST_RISKS, _IN_A_LINE = 10, 5
_FEWEST_FOR_A_CURVE = 20  # cases of each outcome
_GROUPS = 6

Risks = dict[str, tuple[np.ndarray, np.ndarray]]  # each case's stated risk, and its outcome: 1, 0, or -1 for unknown


def _commonest(cases: Decisions) -> tuple[Risks, bool]:
    """The risks that have both outcomes here, and whether some were left out for their number."""
    risks = {
        name: risk for name, risk in cases.task.reporter.stated_risks(cases).items() if 0 in risk[1] and 1 in risk[1]
    }
    kept = sorted(risks, key=lambda name: -(risks[name][1] == 1).sum())[:_MOST_RISKS]
    return {name: risk for name, risk in risks.items() if name in kept}, len(kept) < len(risks)


def lines_of(cases: Decisions) -> dict[str, pd.DataFrame]:
    patients = patient_numbers(cases.calibrated)
    return {
        name: calibration_line(stated[seen >= 0], seen[seen >= 0] == 1, patients[seen >= 0])
        for name, (stated, seen) in _commonest(cases)[0].items()
    }


def table(lines: dict[str, pd.DataFrame]) -> Table | None:
    def cell(value: float, low: float, high: float) -> str:
        span = "" if np.isnan(low) else f" ({low:z.2f}\u00a0to\u00a0{high:z.2f})"
        return "undefined" if np.isnan(value) else f"{value:z.2f}{span}"

    rows = [[name, *(cell(*row) for row in line.to_numpy())] for name, line in lines.items()]
    caption = (
        "With 95% intervals. A well calibrated risk has a slope of 1 and an intercept of 0. A slope under 1 means that "
        "the risks are too extreme, and an intercept over 0 that they are too low on the whole."
    )
    return Table(["Risk of", "Calibration slope", "Calibration intercept"], rows, caption) if rows else None


def figure(cases: Decisions) -> RenderedFigure | None:
    risks, has_more = _commonest(cases)
    if not risks:
        return None
    lines = -(-len(risks) // _IN_A_LINE)
    columns = -(-len(risks) // lines)
    drawn, axes = panels(columns, lines, height=min(3.2, 9.6 / columns + 0.2), sharex=True, sharey=True)
    drawn.set_layout_engine("constrained", w_pad=0.14)  # or one panel's 100% meets the next one's 0%
    for ax, (name, (stated, seen)) in zip(axes, risks.items(), strict=False):
        _draw(ax, stated[seen >= 0], seen[seen >= 0] == 1)
        ax.set_title(short(name, 20))
    for at, ax in enumerate(axes):
        ax.set(visible=at < len(risks), anchor="W")
        if at + columns >= len(risks):
            ax.set_xlabel("Stated risk")
            ax.tick_params(labelbottom=True)
        if at % columns == 0:
            ax.set_ylabel("Observed risk")
    caption = (
        f"Stated against observed risk{f', for the {_MOST_RISKS} commonest outcomes' * has_more}. The curve is a "
        f"logistic regression on a spline, drawn where each outcome has {_FEWEST_FOR_A_CURVE} cases. Each point is a "
        "group that is expected to hold a sixth of the true cases, and the grey bars show where the cases lie."
    )
    reading = "On the dotted diagonal, a stated risk can be taken at its word. Above it, the true risk is higher."
    return RenderedFigure.of("calibration", drawn, caption, reading)


def smooth_risk(stated: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Stated risks, and the observed risk at each. The outermost cases are too few to draw a curve through."""
    odds = log_odds(stated)
    knots = np.unique(np.quantile(odds[events], [0.05, 0.5, 0.95]) if events.any() else [])
    if min(events.sum(), (~events).sum()) < _FEWEST_FOR_A_CURVE or len(knots) < 3:
        return None
    spline = SplineTransformer(knots=knots[:, None], degree=2, extrapolation="linear")
    model = make_pipeline(spline, LogisticRegression(C=100, solver="newton-cholesky")).fit(odds[:, None], events)
    low, high = np.sort(odds)[[4, -5]]
    grid = np.linspace(low, high, 200)
    return expit(grid), model.predict_proba(grid[:, None])[:, 1]


def _draw(ax: Any, stated: np.ndarray, events: np.ndarray) -> None:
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
    as_percent(ax.xaxis)
    as_percent(ax.yaxis)
