"""Reading a number for each case, as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from tfp_uq.data.covariates import missing_code
from tfp_uq.data.sheets import columns
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import as_text, key
from tfp_uq.tasks.classes.reading import LabelReader
from tfp_uq.tasks.measurement.coding import UNNAMED, names_for, rounded
from tfp_uq.tasks.task import Task

_BLANK = re.compile(r"[-\u2013\u2014. ]*")
_LARGEST = 1e12  # its square must fit float32


def numbers_in(cells: pd.Series, beside: Iterable[str] = ()) -> np.ndarray:
    """NaN for what is no number. 55% is 55, since that is the unit in which a user thinks of a tolerance."""
    bare = cells.str.rstrip("% ")
    filled = bare[bare.str.contains(r"\d")]
    # Where every number has a point and none a comma, the point cannot be between thousands in only some.
    has_points = filled.str.contains(".", regex=False).all() and not filled.str.contains(",").any()
    return read_numbers(bare, str(cells.name), ["0.5"] if has_points else beside)


class NumberReader(LabelReader):
    """Its texts are numbers as Python writes them."""

    reads_folders = reads_classes = False
    _heading = UNNAMED

    def likely_columns(self, sheet: pd.DataFrame, source: str, *, optional: bool = False) -> list[str]:
        """The one that a model was trained on, or that is headed as the label, or else the only one of numbers."""
        found = [name for name in sheet if self.known and key(name) == key(self.known[0])]
        numeric = [name for name in sheet if _is_mostly_numbers(sheet[name])]
        found = found or [name for name in columns.headed_as_labels(sheet) if name in numeric]
        found = columns.distinct_readings(sheet, found or ([] if optional or self.known else numeric))
        if len(found) != 1 and not optional:
            raise InputError(
                f"{source}: the measurement could be in {listing(found or numeric, 20) or 'no column'}. Say which with "
                f"--label-column.{columns.examples(sheet, found or numeric)}"
            )
        return found * (len(found) == 1)

    def texts(self, sheet: pd.DataFrame, names: Sequence[str], source: object) -> list[str]:
        if len(names) != 1:
            raise InputError(f"--continuous takes one column of numbers, not {listing(names)}.")
        self._heading = names[0]
        beside = sheet.head(20).drop(columns=names[0]).to_numpy().ravel()
        return list(map(as_text, self._numbers(sheet[names[0]], f"{source}, row", beside).tolist()))

    def screened(self, texts: pd.Series, origin: str) -> pd.Series:
        numbers = pd.Series(self._as_numbers(texts, origin), texts.index)
        if (code := missing_code(numbers.dropna())) is not None and f"{code:g}" not in self._kept:
            raise InputError(
                f"{origin}: the label {code:g} lies far from the others, like a code for a missing value. To leave "
                f"those cases out, give --unknown-label={code:g}. If it was measured, give --keep-label={code:g}."
            )
        if self.known is None and 0 < numbers.nunique() < 3:
            raise InputError(
                f"{origin}: every label is {' or '.join(map(as_text, numbers.dropna().unique().tolist()))}. For two "
                "classes, leave out --continuous."
            )
        if numbers.notna().any():
            low, median, high = map(rounded, numbers.quantile([0, 0.5, 1]))
            self.notes.append(f"The labels run from {low} to {high}, with a median of {median}.")
        return pd.Series(map(as_text, numbers.tolist()), texts.index, object)

    def for_matrix(self, matrix: np.ndarray) -> LabelReader:
        return self

    def of_matrix(self, matrix: np.ndarray, headings: Sequence[str] | None = None) -> list[str]:
        raise InputError(f"A measurement is one number for each case, but the labels are shaped {matrix.shape}.")

    def coded(self, texts: Iterable[str], origin: str, *, lenient: bool = False) -> tuple[Task, np.ndarray]:
        cells = pd.Series(list(texts), dtype=object)
        numbers = pd.to_numeric(cells, errors="coerce") if lenient else self._as_numbers(cells, origin)
        return self.task.named(self.known or names_for(self._heading)), np.asarray(numbers, float)

    def _as_numbers(self, texts: pd.Series, origin: str) -> np.ndarray:
        """Our own texts, or those of an array or of folders."""
        return self._numbers(texts.map(as_text).astype(object).rename("label"), f"{origin}, case", ["0.5"])

    def _numbers(self, cells: pd.Series, place: str, beside: Iterable[str]) -> np.ndarray:
        marks = {cell for cell in set(cells) if _BLANK.fullmatch(cell) or self._says_unknown(cell)}
        cells = cells.mask(cells.isin(marks), "")
        numbers = numbers_in(cells, beside)
        if (wrong := ~(np.abs(numbers) < _LARGEST) & (cells != "").to_numpy()).any():
            others = f" So is that in {listing(cells.index[wrong][1:])}." * (int(wrong.sum()) > 1)
            raise InputError(
                f"{place} {cells.index[wrong][0]}: '{cells[wrong].iloc[0]}' in '{cells.name}' is not a plain number."
                f"{others} Write the measured value with no limit or unit, or empty the cell to leave the case out."
            )
        in_percent, plain = cells.str.endswith("%").to_numpy(), (cells != "").to_numpy()
        if (
            in_percent.any()
            and (fractions := plain & ~in_percent).any()
            and numbers[fractions].max() <= 1 < np.nanmax(numbers)
        ):
            raise InputError(
                f"{place} {cells.index[fractions][0]}: '{cells[fractions].iloc[0]}' in '{cells.name}' may be a "
                "fraction, where others are in percent. Write them all in one way."
            )
        return np.where([same_form(as_text(each)) in self._unknown for each in numbers.tolist()], np.nan, numbers)


def _is_mostly_numbers(cells: pd.Series) -> bool:
    filled = cells[cells.map(columns.unless_missing) != ""]
    return len(filled) > 0 and filled.str.fullmatch(r"[-+\u2212<>]?[\d.,' ]+(?:[eE][-+]?\d+)? ?[%+]?").mean() > 0.5
