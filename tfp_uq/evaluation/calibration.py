"""Whether stated confidence matches accuracy."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.predictions import Predictions

BINS = 15
_SIMULATIONS = 200


@dataclasses.dataclass(frozen=True, eq=False)
class CalibrationError:
    """An expected calibration error, with what is needed to read it.

    Attributes:
        noise_floor: The mean ECE of a perfectly calibrated model on this many independent cases.
        confidence, accuracy, counts: The reliability diagram, by bin.
    """

    value: float
    noise_floor: float
    bins: int
    cases: int
    confidence: np.ndarray = dataclasses.field(repr=False)
    accuracy: np.ndarray = dataclasses.field(repr=False)
    counts: np.ndarray = dataclasses.field(repr=False)
    variant: str = "top-label, equal-width bins"

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return (
            f"{self.value:.3f} ({self.variant}: {self.bins}; n = {self.cases:,}; "
            f"sampling noise alone gives {self.noise_floor:.3f})"
        )


def confidence_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    return np.minimum((confidence * bins).astype(int), bins - 1)


def calibration_error(results: Predictions | Decisions, *, bins: int = BINS) -> CalibrationError:
    """The top-label expected calibration error (ECE) and its reliability diagram.

    With several labels, it is that of all their probabilities together.
    """
    cases = as_decisions(results)
    _, confidence, right = cases.task.metrics.claims(cases.probabilities, cases.labels)
    return calibration_of(confidence, right, bins, cases.task.metrics.calibration)


def calibration_of(confidence: np.ndarray, right: np.ndarray, bins: int, variant: str) -> CalibrationError:
    which = confidence_bins(confidence, bins)
    counts, stated, observed = (np.bincount(which, weights, bins) for weights in (None, confidence, right))
    mean_confidence = stated / np.maximum(counts, 1)
    by_chance = np.random.default_rng(0).binomial(counts, np.minimum(mean_confidence, 1), (_SIMULATIONS, bins))
    with np.errstate(invalid="ignore"):
        return CalibrationError(
            float(np.abs(observed - stated).sum() / counts.sum()),
            float(np.abs(by_chance - stated).sum(axis=1).mean() / counts.sum()),
            bins,
            len(confidence),
            stated / counts,
            observed / counts,
            counts,
            variant,
        )
