"""One column of a sheet, from its cells to the numbers that a model reads.

On the way each cell is a code: its number or its category's index, NaN if it is missing, and infinite if it is neither.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.io.names import same_form, unify
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import MISSING, as_text

_KNOWN = ("known", "specified", "defined", "available", "applicable", "recorded", "reported", "stated", "given", "done")
# A list and not a pattern, since an export holds it too.
NOT_KNOWN = (
    *sorted(MISSING),
    *("-", "--", "\u2013", "\u2014", ".", "unk", "missing", "n.a.", "n/k", "n.d.", "n/d", "no data"),
    *(prefix + word for prefix in ("un", "not ", "not_") for word in _KNOWN),
)
_FAR = 0.5  # of the training range, beyond either of its ends


def known_cells(cells: Iterable[Any]) -> pd.Series:
    """As text, which is empty where a cell says that it is missing."""
    texts = pd.Series([as_text(cell) for cell in cells], dtype=object)
    return texts.map({text: "" if same_form(text) in NOT_KNOWN else text for text in set(texts)})


@dataclasses.dataclass(frozen=True)
class Covariate:
    """Categories, or numbers if `categories` is None.

    A number is familiar from `low` to `high`, and an empty cell if any was `missing` in training, as a share.
    """

    name: str
    categories: tuple[str, ...] | None = None
    mean: float = 0.0
    spread: float = 1.0
    low: float = 0.0
    high: float = 0.0
    missing: float = 1.0

    def __post_init__(self) -> None:
        if self.categories is not None:
            object.__setattr__(self, "categories", tuple(self.categories))

    @property
    def width(self) -> int:
        return 1 + (1 if self.categories is None else len(self.categories))

    def fitted(self, cells: Iterable[Any]) -> Covariate:
        missing = float(((cells := known_cells(cells)) == "").mean())
        if self.categories is not None:
            spellings = set(unify(cells, "")[0]) - {""}
            return Covariate(self.name, tuple(sorted(spellings, key=same_form)), missing=missing)
        numbers = self.codes(cells)
        if not len(numbers := numbers[np.isfinite(numbers)]):
            return Covariate(self.name)
        spread = float(numbers.std()) or 1.0
        # Rounded outward, so that the ends give away no patient's own value.
        room, step = _FAR * np.ptp(numbers), 10 ** np.floor(np.log10(spread))
        low, high = np.floor((numbers.min() - room) / step) * step, np.ceil((numbers.max() + room) / step) * step
        low = low if numbers.min() < 0 else max(low, 0)
        return Covariate(self.name, None, float(numbers.mean()), spread, float(low), float(high), missing)

    def codes(self, cells: Iterable[Any]) -> np.ndarray:
        texts = known_cells(cells)
        if self.categories is None:
            found = self._numbers(texts) if texts.any() else np.zeros(len(texts))
        else:
            places = {same_form(name): at for at, name in enumerate(self.categories)}
            found = texts.map({text: places.get(same_form(text), np.nan) for text in set(texts)}).to_numpy(float)
        with np.errstate(over="ignore"):
            return np.where(texts == "", np.nan, np.where(np.isnan(found), np.inf, found)).astype(np.float32)

    def _numbers(self, texts: pd.Series) -> np.ndarray:
        """Where 23.456 could be over a thousand, the training range decides, if only one reading lies in it."""
        try:
            return read_numbers(texts, self.name)
        except InputError:
            readings = (read_numbers(texts, self.name, [example]) for example in ("0.5", "0,5"))
            fitting = [each for each in readings if not ((each < self.low) | (each > self.high)).any()]
            if len(fitting) != 1:
                raise
            return fitting[0]

    def encoded(self, codes: Array, xp: Any = np) -> tuple[Array, Array]:
        """`[case, width]`, whose last entry says "missing", and whether each case is foreign to the training cases."""
        is_missing = xp.isnan(codes)
        low, high = (self.low, self.high) if self.categories is None else (0.0, len(self.categories) - 1.0)
        is_foreign = xp.logical_or(codes < low, codes > high)
        is_foreign = is_foreign if self.missing else xp.logical_or(is_foreign, is_missing)
        if self.categories is None:
            near = xp.clip(codes, low - self.spread, high + self.spread)
            values = xp.where(is_missing, 0.0, (near - self.mean) / self.spread)[:, None]
        else:
            values = xp.where(xp.equal(codes[:, None], np.arange(self.width - 1, dtype=np.float32)), 1.0, 0.0)
        return xp.concatenate([values, xp.where(is_missing, 1.0, 0.0)[:, None]], axis=1), is_foreign

    def cells(self, encoded: np.ndarray, is_foreign: np.ndarray) -> np.ndarray:
        """As an export takes them, the values that have this encoding."""
        if self.categories is not None:
            return np.array([*self.categories, "", "\ufffd"], object)[np.c_[encoded, np.ones(len(encoded))].argmax(1)]
        numbers = encoded[:, 0] * self.spread + self.mean
        numbers = np.where(is_foreign, numbers, numbers.clip(self.low, self.high))  # rounding must not cross an end
        return np.where(encoded[:, 1] > 0, np.nan, numbers).astype(np.float32)
