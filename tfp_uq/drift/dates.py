"""Dates as people and servers write them. Which number is the day is never guessed."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.io.names import whole_number
from tfp_uq.io.tables import MISSING, as_text

_FORMATS = {"day-first": "%d %m {}", "month-first": "%m %d {}", "year-first": "{} %m %d"}
_TIME = re.compile(r"(?<![\d:])T?\d\d?[:h]\d\d(:\d\d([.,]\d+)?)?(?![\d:])( ?[ap]\.?m\.?)?( ?(Z|[+-]\d\d:?\d\d))?", re.I)
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})[a-z]*", re.I)
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_YEARS = range(1950, 2200)


def read_days(cells: Iterable[Any], column: str, order: str | None = None) -> np.ndarray:
    """Each cell's calendar day, and NaT where it is empty. `order` settles dates such as 03/04/2025."""
    if order not in (None, *_FORMATS):
        raise InputError(f"--date-order must be one of {', '.join(_FORMATS)}, not '{order}'.")
    texts = [as_text(cell) for cell in cells]
    distinct = [text for text in dict.fromkeys(texts) if text.casefold() not in MISSING]
    fields = {text: _fields(text, order) for text in distinct}
    doubtful = {text: parts for text, parts in fields.items() if len(parts) == 3 and len(parts[0]) < 3}
    days = _in_one_order(doubtful, column, order)
    for text in distinct:
        if text not in days:
            days[text] = _day_in(fields[text], "year-first") or _counted_day(text)
        if (day := days[text]) is None or day.year not in _YEARS:
            raise InputError(f"'{text}' in the column '{column}' is not a date. Write dates as 2025-12-31.")
    return np.array([days.get(text) for text in texts], "datetime64[D]")


def _fields(text: str, order: str | None) -> list[str]:
    """A date's three numbers, without its time and weekday. Where the month has a name, the year comes first."""
    text = _WEEKDAY.sub("", _TIME.sub(" ", whole_number(text)))
    numbers = re.findall(r"\d+", text)
    if numbers and len(digits := numbers[0]) in (8, 12, 14):
        if int(digits[:4]) in _YEARS and int(digits[4:6]) <= 12:
            return [digits[:4], digits[4:6], digits[6:8]]
        return [digits[:2], digits[2:4], digits[4:8]] if order else []
    if numbers and len(digits) == 6 and order:
        return [digits[:2], digits[2:4], digits[4:]]
    if len(numbers) == 2 and (month := _MONTH.search(text)):
        year, day = (
            numbers if len(numbers[0]) == 4 or (order == "year-first" and len(numbers[1]) < 3) else numbers[::-1]
        )
        return [f"20{year}" if len(year) == 2 else year, str(_MONTHS.index(month[1].lower()) + 1), day]
    # More numbers may be a time of another form, which can be told from the date only after its year.
    return numbers[:3] if len(numbers) == 3 or 4 in map(len, numbers[:3:2]) else []


def _in_one_order(fields: dict[str, list[str]], column: str, order: str | None) -> dict[str, Any]:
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


def _day_in(fields: list[str], order: str) -> datetime.date | None:
    try:
        form = _FORMATS[order].format("%Y" if 4 in map(len, fields) else "%y")
        return datetime.datetime.strptime(" ".join(fields), form).date()
    except ValueError:
        return None


def _counted_day(text: str) -> datetime.date | None:
    """A spreadsheet's or a Unix clock's number."""
    text = whole_number(text)
    if number := re.fullmatch(r"(\d{5})([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + datetime.timedelta(int(number[1]))
    if number := re.fullmatch(r"(\d{10})(\d{3}|[.,]\d+)?", text):
        return datetime.datetime.fromtimestamp(int(number[1]), datetime.UTC).date()
    return None
