"""The two pictures that a report leads with: what happens to 1,000 cases, and the slider's data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.plots.doubt import outcomes_of
from tfp_uq.policy.wording import score_phrase
from tfp_uq.report.page import Slider, Thousand

_STEPS = 200
_START_WITHOUT_A_RULE = 0.8


def thousand(cases: Decisions, these: str, noun: str = "case") -> Thousand:
    caption = f"Each dot is one in 1,000, scaled from the {len(cases):,} {these} of this report."
    return Thousand(outcomes_of(cases), caption + cases.task.reporter.dots(), noun)


def slider(cases: Decisions, scores: Sequence[str], used: str | None) -> Slider:
    """It opens at the policy's own figures. Unfamiliar cases stay referred at any threshold, as under the policy."""
    familiar = cases if cases.unfamiliar is None or cases.unfamiliar.all() else cases[~cases.unfamiliar]
    start = _START_WITHOUT_A_RULE if cases.refer is None else float(np.mean(~cases.refer))
    ordered = sorted(scores, key=lambda name: name != (used or "top_probability"))
    return Slider([_curve(familiar, name, len(cases), start) for name in ordered], round(start, 7))


def _curve(familiar: Decisions, score: str, total: int, start: float) -> dict[str, Any]:
    curve = evaluation.risk_coverage(familiar, score)
    kept = np.round(curve.coverage * len(familiar)) / total
    steps = np.append(np.linspace(0, kept[-1], _STEPS + 1)[1:], min(start, kept[-1]))
    shown = np.unique(np.searchsorted(kept, steps - 1e-9))
    columns = {
        "threshold": curve.thresholds,
        "kept": kept,
        "accuracy": 1 - curve.risk,
        "falseNegatives": curve.false_negatives,
        "falsePositives": curve.false_positives,
    }
    points = {name: values[shown].round(7) for name, values in columns.items()}
    if start == 0:  # the policy keeps nothing
        nothing = [curve.thresholds[0], 0, np.nan, 0 * curve.false_negatives[0], 0 * curve.false_positives[0]]
        points = {
            name: np.insert(values, 0, first) for (name, values), first in zip(points.items(), nothing, strict=True)
        }
    return {"name": score_phrase(score), **points}
