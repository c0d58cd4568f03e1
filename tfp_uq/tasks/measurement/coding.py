"""A label that is a number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import as_text
from tfp_uq.tasks.classes.coding import Coding

UNNAMED = "0"  # as any model's first output is
_FEWEST_TO_COMPARE, _SAME_ORDER = 20, 0.999


def names_for(heading: str) -> tuple[str, str]:
    return heading, "1" if heading == UNNAMED else f"spread of {heading}"


def rounded(number: float) -> str:
    """Three significant digits, or all of the whole ones."""
    return (
        f"{number:,.0f}" if abs(number) >= 1000 else np.format_float_positional(number, 3, fractional=False, trim="-")
    )


class Numbers(Coding):
    """`labels` are floats, or NaN if unknown. The column holds the same."""

    holds: ClassVar[str] = "a number"

    def __str__(self) -> str:
        return "a number" if self.names[:1] in ((), (UNNAMED,)) else f"the number '{self.names[0]}'"

    @property
    def choices(self) -> tuple[str, ...]:
        return ()

    def verdict(self, given: Sequence[str]) -> str:
        text = " ".join(given).strip()
        # One typed number has no neighbours to show what a comma before three digits means.
        is_unclear = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)
        number = np.nan if is_unclear else read_numbers([text.rstrip("% ")], "label", ["0.5"])[0]
        if not np.isfinite(number):
            raise InputError(f"'{text}' is not a plain number, such as 62 or 0.5.")
        return as_text(float(number))

    def keras_order(self) -> tuple[str, ...]:
        return self.names

    def labels(self, column: Any) -> np.ndarray:
        return np.asarray(column, float)

    def column(self, labels: Any) -> np.ndarray:
        try:
            values = np.asarray(labels, float).reshape(len(labels))
        except (TypeError, ValueError):
            raise InputError("Each case needs one number as its label, or NaN if it is not known.") from None
        if np.isinf(values).any():
            raise InputError("A label is infinite.")
        return values

    def texts(self, labels: Any) -> np.ndarray:
        """Still numbers, so that a negative one is not guarded as a formula."""
        return self.labels(labels)

    def present(self, labels: np.ndarray) -> np.ndarray:
        return np.zeros((len(labels), 0), bool)

    def known(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isnan(labels)[:, None]

    def indices(self, decided: Array, xp: Any = np) -> Array:
        return decided[:, None][:, :0]

    def is_restated(self, values: pd.Series, labels: np.ndarray) -> bool:
        if values.dtype.kind != "f" or values.count() < _FEWEST_TO_COMPARE or values.nunique() < 2:
            return False
        return bool(abs(values.corr(pd.Series(labels, values.index), "spearman")) > _SAME_ORDER)

    def renumbered(self, column: Any, other: Coding) -> np.ndarray:
        self.check_like(other)
        return self.column(column)
