"""Plots of a measurement."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.evaluation.resampling import share_interval
from tfp_uq.plots.style import BLUE, GREY, RED, NothingToDraw, Results, as_percent, plot, short
from tfp_uq.predictions import patient_numbers
from tfp_uq.tasks.measurement.agreement import is_covered, limits_of_agreement, ranges_of
from tfp_uq.tasks.measurement.coding import UNNAMED, rounded


@plot
def predicted_against_true(results: Results, *, ax: Any = None) -> Any:
    """A point for each case of a measurement, with the line on which the two agree."""
    cases = _measured(results)
    _points(ax, cases, cases.labels, cases.prediction, "lower right")
    ends = np.array([function([cases.labels, cases.prediction]) for function in (np.min, np.max)])
    ax.plot(ends, ends, ":", color="k", linewidth=1)
    if tolerance := cases.task.roles.tolerance * cases.task.counts_errors:
        ax.fill_between(ends, ends - tolerance, ends + tolerance, color=GREY, alpha=0.12, linewidth=0, zorder=0)
    room = ends + 0.03 * (np.ptp(ends) or 1) * np.array([-1, 1])
    name = "value" if cases.class_names[0] == UNNAMED else short(cases.class_names[0], 30)
    ax.set(xlabel=f"True {name}", ylabel="Predicted", xlim=room, ylim=room, aspect=1)
    return ax


@plot
def bland_altman(results: Results, *, ax: Any = None) -> Any:
    """Each error against the mean of prediction and truth, with the bias and the 95% limits of agreement."""
    cases = _measured(results)
    _points(ax, cases, (cases.prediction + cases.labels) / 2, cases.prediction - cases.labels, "lower left")
    for name, level in zip(("Bias", "Lower limit", "Upper limit"), limits_of_agreement(cases), strict=True):
        if np.isfinite(level):
            ax.axhline(level, color="k", linewidth=1, linestyle="-" if name == "Bias" else "--")
            ax.text(1, level, f"{name} {rounded(level)}", transform=ax.get_yaxis_transform(), ha="right", va="bottom")
    ax.set(xlabel="Mean of predicted and true", ylabel="Predicted minus true")
    return ax


@plot
def coverage_by_range(results: Results, by_truth: bool = True, coverage: float | None = None, *, ax: Any = None) -> Any:
    """How often a measurement's interval holds the truth, by range of the true value or else of the prediction."""
    cases = _measured(results)
    if cases.interval is None:
        raise NothingToDraw("These predictions have no intervals. Apply a policy to them.")
    covered, patients = is_covered(cases), patient_numbers(cases.calibrated)
    values = cases.labels if by_truth else cases.prediction
    for rows in ranges_of(values):
        middle, (low, high) = np.median(values[rows]), share_interval(covered[rows], None, patients[rows])
        ax.hlines(covered[rows].mean(), values[rows].min(), values[rows].max(), color=BLUE, clip_on=False)
        ax.vlines(middle, low, high, color=BLUE, linewidth=1)
    if coverage is not None:
        ax.axhline(coverage, color=GREY, linestyle=":")
    ax.set(xlabel="True value" if by_truth else "Prediction", ylabel="Covered by the interval", ylim=(0, 1.02))
    as_percent(ax.yaxis)
    return ax


def _measured(results: Results) -> Decisions:
    if (cases := as_decisions(results)).task.coding.choices:
        raise NothingToDraw("This plot is for a measurement, and these cases have classes.")
    return cases


def _points(ax: Any, cases: Decisions, across: np.ndarray, up: np.ndarray, corner: str) -> None:
    referred = np.zeros(len(cases), bool) if cases.refer is None else cases.refer
    for name, rows, colour in (("Kept", ~referred, BLUE), ("Referred", referred, RED)):
        if rows.any():
            ax.scatter(across[rows], up[rows], 10, colour, alpha=0.6, lw=0, label=name, rasterized=len(cases) > 2000)
    if referred.any():
        ax.legend(loc=corner)
