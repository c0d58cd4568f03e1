"""Dates as people and servers write them. Which number is the day is never guessed."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError
from tfp_uq.io.names import whole_number
from tfp_uq.io.tables import MISSING, as_text

_FORMATS = {"day-first": "%d %m {}", "month-first": "%m %d {}", "year-first": "{} %m %d"}
_OPEN_TO_DOUBT = re.compile(r"(\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d{4}|\d\d?)\.?(?:[ ,T].*)?")
_HAS_YEAR = re.compile(r"\d{4}|\d\W*[^\W\d]{3,}\W*\d\d|[^\W\d]{3,}\W*\d+\W+\d\d")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_YEARS = range(1950, 2200)


def read_days(cells: Iterable[Any], column: str, order: str | None = None) -> np.ndarray:
    """Each cell's calendar day, and NaT where it is empty. `order` settles dates such as 03/04/2025."""
    if order not in (None, *_FORMATS):
        raise InputError(f"--date-order must be one of {', '.join(_FORMATS)}, not '{order}'.")
    texts = [as_text(cell) for cell in cells]
    distinct = [text for text in dict.fromkeys(texts) if text.casefold() not in MISSING]
    doubtful = {text: match.groups() for text in distinct if (match := _OPEN_TO_DOUBT.fullmatch(text))}
    days = _in_one_order(doubtful, column, order)
    for text in distinct:
        if text not in days:
            days[text] = _plain_day(text)
        if (day := days[text]) is None or day.year not in _YEARS:
            raise InputError(f"'{text}' in the column '{column}' is not a date. Write dates as 2025-12-31.")
    return np.array([days.get(text) for text in texts], "datetime64[D]")


def _in_one_order(fields: dict[str, tuple[str, ...]], column: str, order: str | None) -> dict[str, Any]:
    readings = {
        name: {text: _day_in(parts, name) for text, parts in fields.items()}
        for name in ([order] if order else _FORMATS)
    }
    fitting = {name: days for name, days in readings.items() if all(days.values())}
    if not fitting:
        name, days = max(readings.items(), key=lambda reading: sum(map(bool, reading[1].values())))
        odd = next(text for text, day in days.items() if day is None)
        raise InputError(f"'{odd}' in the column '{column}' is not a {name} date. Write dates as 2025-12-31.")
    for text in fields:
        if len({days[text] for days in fitting.values()}) > 1:
            choices = " or ".join(f"{days[text]} (--date-order {name})" for name, days in fitting.items())
            raise InputError(f"'{text}' in the column '{column}' could be {choices}. Say which.")
    return next(iter(fitting.values()))


def _day_in(fields: tuple[str, ...], order: str) -> datetime.date | None:
    try:
        form = _FORMATS[order].format("%Y" if len(fields[2]) == 4 else "%y")
        return datetime.datetime.strptime(" ".join(fields), form).date()
    except ValueError:
        return None


def _plain_day(text: str) -> datetime.date | None:
    """Year first, with the month's name, or as a spreadsheet's or a Unix clock's number."""
    text = whole_number(text)
    if number := re.fullmatch(r"(\d{5})([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + datetime.timedelta(int(number[1]))
    if number := re.fullmatch(r"(\d{10})(\d{3}|[.,]\d+)?", text):
        return datetime.datetime.fromtimestamp(int(number[1]), datetime.UTC).date()
    if not _HAS_YEAR.search(text) or (text.isdigit() and len(text) != 4 and not text.startswith(("19", "20"))):
        return None
    if year_first := re.fullmatch(r"(\d{4})[-./: ]+(\d\d?)[-./: ]+(\d\d?)\.?(?:[ ,T].*)?", text):
        text = "{}-{:0>2}-{:0>2}".format(*year_first.groups())
    try:
        return pd.Timestamp(text).date()
    except (ValueError, OverflowError, NotImplementedError):
        return None
