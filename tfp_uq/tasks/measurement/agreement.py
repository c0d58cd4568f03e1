"""How predicted numbers agree with the true ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tfp_uq.decisions import Decisions

_RANGES = (0.1, 0.3, 0.7, 0.9)


def is_covered(cases: Decisions) -> np.ndarray:
    assert cases.interval is not None
    return (cases.interval[:, 0] <= cases.labels) & (cases.labels <= cases.interval[:, 1])


def ranges_of(values: np.ndarray) -> list[np.ndarray]:
    """The rows of the lowest and the highest tenth, and of three ranges between them. Ties stay together."""
    places = np.searchsorted(np.unique(np.quantile(values, _RANGES, method="inverted_cdf")), values)
    return [np.flatnonzero(places == place) for place in np.unique(places)]


def limits_of_agreement(cases: Decisions) -> tuple[float, float, float]:
    """The bias, and 1.96 standard deviations of the error on either side (Bland and Altman, 1986)."""
    errors = cases.prediction - cases.labels
    reach = 1.96 * errors.std(ddof=1) if len(errors) > 1 else np.nan
    return float(errors.mean()), float(errors.mean() - reach), float(errors.mean() + reach)
