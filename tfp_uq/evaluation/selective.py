"""How error falls as the least sure cases are referred."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.predictions import Predictions


@dataclasses.dataclass(frozen=True, eq=False)
class RiskCoverage:
    """What is kept at or under each distinct score. Tied scores form one threshold.

    Attributes:
        coverage: The share of cases kept.
        risk: The error among them.
        false_negatives, false_positives: Kept cases wrongly called healthy, or diseased; NaN if no class is.
        aurc: The mean risk over cases. Lower is better.
        augrc: The area under risk times coverage (Traub et al., 2024), which the surest few cannot dominate.
    """

    thresholds: np.ndarray
    coverage: np.ndarray
    risk: np.ndarray
    false_negatives: np.ndarray
    false_positives: np.ndarray
    aurc: float
    augrc: float


def risk_coverage(results: Predictions | Decisions, score: str = "top_probability") -> RiskCoverage:
    """The risk-coverage curve of one of `results.score_names`."""
    cases = as_decisions(results)
    if score not in cases.score_names and np.isnan(cases.score(score)).all():
        raise InputError(f"'{score}' is undefined for predictions with one draw.")
    thresholds, rank = np.unique(cases.score(score), return_inverse=True)
    wrong = cases.prediction != cases.labels
    kept, errors = np.bincount(rank).cumsum(), np.bincount(rank, wrong).cumsum()
    false_negatives, false_positives = (
        np.full(len(kept), np.nan) if cases.roles.healthy is None else np.bincount(rank, wrong & healthy).cumsum()
        for healthy in (cases.prediction == cases.roles.healthy, cases.labels == cases.roles.healthy)
    )
    return RiskCoverage(
        thresholds, kept / len(cases), errors / kept, false_negatives, false_positives, *areas(kept, errors)
    )


def areas(kept: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """AURC and AUGRC from cumulative counts."""
    added, total = np.diff(kept, prepend=0), kept[-1]
    aurc = added @ (errors / np.maximum(kept, 1e-12)) / total
    augrc = added @ (errors - np.diff(errors, prepend=0) / 2) / total**2
    return float(aurc), float(augrc)
