"""The cells of a predictions CSV as numbers and classes, refused by line where they are neither."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.sheets.columns import forms_of
from tfp_uq.data.sheets.unknown import may_say_unknown, says_unknown
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.io.names import same_form


def as_numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is not a number."""
    # No probability reaches a thousand, so a comma is a decimal one.
    text = cells.str.normalize("NFKC").str.replace(",", ".").str.replace("\u2212", "-")
    numbers = pd.to_numeric(text.str.rstrip("% "), errors="coerce")
    return numbers / np.where(text.str.endswith("%"), 100, 1)


def probabilities_in(cells: pd.Series, path: Path) -> np.ndarray:
    numbers = as_numbers(cells)
    refuse(cells == "", cells, path, "is missing, so not a number.")
    refuse(~np.isfinite(numbers), cells, path, "is not a number.")
    refuse(~numbers.between(0, 1), cells, path, "is not between 0 and 1. Logits and percentages are not probabilities.")
    return numbers.to_numpy(float)


def known_labels(cells: pd.Series, headings: Sequence[str]) -> pd.Series:
    """Empty where a label is a mark for "not known", and no column of probabilities shows it to be a class."""
    forms = forms_of(cells)
    marks = set(filter(says_unknown, set(forms)))
    if len(set(forms) - marks - (doubtful := may_say_unknown(forms))) > 1:
        marks |= doubtful
    headed = {
        mark for mark in marks for name in headings if mark.replace("_", " ") in same_form(name).replace("_", " ")
    }
    return cells.mask(forms.isin(marks - headed), "")


def as_classes(cells: pd.Series, class_names: Sequence[str]) -> np.ndarray:
    """Each cell's index among the classes; -1 where it is none of them."""
    known = {same_form(name): at for at, name in enumerate(class_names)}
    return cells.map({cell: known.get(same_form(cell), -1) for cell in set(cells)}).to_numpy(int)


def classes_in(cells: pd.Series, class_names: Sequence[str], path: Path) -> np.ndarray:
    indices = as_classes(cells, class_names)
    hint = did_you_mean(cells.iloc[indices.argmin()], class_names)
    why = f"is not one of the classes that have probabilities ({listing(class_names, 20)}).{hint}"
    refuse(indices < 0, cells, path, why)
    return indices


def refuse(bad: pd.Series | np.ndarray, cells: pd.Series, path: Path, why: str) -> None:
    if bad.any():
        first = int(np.argmax(bad))
        raise InputError(f"{path}, line {cells.index[first]}, column '{cells.name}': '{cells.iloc[first]}' {why}")
