"""Numbers as people write them. Whether 1,050 is over a thousand or just over one is never guessed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError


def read_numbers(cells: Iterable[Any], column: str, beside: Iterable[Any] = ()) -> np.ndarray:
    """NaN where a cell is no number. Cells `beside` them in the table may show which mark is the decimal one."""
    if (given := pd.Series(list(cells))).dtype.kind in "biuf":
        return given.to_numpy(float)
    texts = pd.Series([*given, *beside], dtype=object).map(str)
    point, comma = _read(texts, ".", ","), _read(texts, ",", ".")
    has_point, has_comma = (point.notna() & comma.isna()).any(), (comma.notna() & point.isna()).any()
    if has_point == has_comma and (doubtful := (point - comma).abs()[: len(given)] > 0).any():
        at = doubtful.idxmax()
        raise InputError(
            f"'{texts[at]}' in the column '{column}' could be {point[at]:g} or {comma[at]:g}. Save the column with no "
            "thousands separator, and with any number of decimals but three."
        )
    return (comma.fillna(point) if has_comma else point.fillna(comma)).to_numpy(float)[: len(given)]


def _read(texts: pd.Series, decimal: str, other: str) -> pd.Series:
    grouping = f"[{other} '\u2019]"
    number = (
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}}|\d*)(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?"
    )
    texts = texts.str.normalize("NFKC").str.replace("\u2212", "-").str.strip()
    bare = texts.str.rstrip("% ")
    plain = bare.where(bare.str.fullmatch(number), "").str.replace(grouping, "", regex=True).str.replace(decimal, ".")
    return pd.to_numeric(plain, errors="coerce") / np.where(texts.str.endswith("%"), 100, 1)
