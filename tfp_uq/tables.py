"""Tables as people save them, and tables that spreadsheets open safely."""

from __future__ import annotations

import collections
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import python_calamine

from tfp_uq.errors import InputError, listing
from tfp_uq.storage import PathLike, staged

MAX_BYTES = 1 << 30
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"})
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_TO_INSPECT = 50
_FORMULA = r"'*[=+\-@\t\r]"

Rows = list[tuple[int, list[str]]]


def key(name: object) -> str:
    """A name without the case, spacing and punctuation that people vary."""
    return re.sub(r"[\s_\-.]+", "", unicodedata.normalize("NFC", str(name)).casefold())


def read_table(path: PathLike, is_heading: Callable[[str], bool]) -> pd.DataFrame:
    """A CSV, TSV or Excel table as trimmed text, indexed by line number.

    `is_heading` recognises likely column names, which tells the header from a title above it.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a table' if path.is_dir() else 'no such file'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a table may be at most {MAX_BYTES >> 30} GB.")
    rows = _workbook_rows(path, is_heading) if path.suffix.lower() in _WORKBOOKS else _text_rows(path)
    if len(rows) < 2:
        raise InputError(f"{path}: the table has no rows under a header.")
    start = _header_position(rows, is_heading)
    header = rows[start][1]
    body = [(line, cells) for line, cells in rows[start + 1 :] if cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                "Put quotes around a value that holds the separator."
            )
    table = pd.DataFrame(
        [(cells + [""] * len(header))[: len(header)] for _, cells in body],
        index=[line for line, _ in body],
        columns=[name or f"column {number}" for number, name in enumerate(header, start=1)],
        dtype=object,
    )
    table = table.loc[:, [bool(name) or table.iloc[:, at].any() for at, name in enumerate(header)]]
    if table.columns.has_duplicates:
        raise InputError(f"{path}: two columns are named {listing(table.columns[table.columns.duplicated()])}.")
    return table


def find_column(table: pd.DataFrame, name: str, source: object) -> str:
    """The column that the user means by `name`."""
    matches = [name] if name in table else [column for column in table if key(column) == key(name)]
    if len(matches) != 1:
        raise InputError(f"{source} has no column '{name}'. Its columns are {listing(table, 30)}.")
    return matches[0]


def as_text(cell: Any) -> str:
    """A cell as its reader sees it: trimmed, and 7 where a spreadsheet holds 7.0."""
    if not isinstance(cell, str):
        if pd.isna(cell):
            return ""
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.strip("\ufeff\u200b"))
    return cell[1:] if cell.startswith("'") and re.match(_FORMULA, cell) else cell


def write_table(path: PathLike, table: pd.DataFrame) -> None:
    """A CSV that Excel opens with its accents, and in which no text can run as a formula."""
    safe = table.copy()
    for name, column in table.items():
        if pd.api.types.is_bool_dtype(column):
            safe[name] = column.map({True: "true", False: "false"})
        elif not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.map(_guarded)
    with staged(path) as partial:
        safe.rename(columns=_guarded).to_csv(
            partial, index=False, encoding="utf-8-sig", errors="backslashreplace", float_format="%.8g"
        )


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def _filled(rows: Iterable[Iterable[Any]]) -> Rows:
    numbered = ((line, [as_text(cell) for cell in cells]) for line, cells in enumerate(rows, start=1))
    return [(line, cells) for line, cells in numbered if any(cells)]


def _workbook_rows(path: Path, is_heading: Callable[[str], bool]) -> Rows:
    try:
        book = python_calamine.CalamineWorkbook.from_path(path)
        sheets = {
            name: _filled(book.get_sheet_by_name(name).to_python(skip_empty_area=False)) for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise InputError(f"{path}: not a readable workbook ({error}).") from None
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1}
    if len(tables) > 1:
        headed = [
            name
            for name, rows in tables.items()
            if sum(map(is_heading, rows[_header_position(rows, is_heading)][1])) > 1
        ]
        if len(headed) != 1:
            raise InputError(f"{path} has several sheets ({listing(tables)}). Save the right one by itself.")
        return tables[headed[0]]
    return next(iter(tables.values()), [])


def _text_rows(path: Path) -> Rows:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    text = str(decoded or "")
    if decoded is None or "\0" in text:
        raise InputError(f"{path}: not a text table. Save it as CSV (UTF-8) or as .xlsx.")

    def parse(content: str, separator: str) -> Any:
        return csv.reader(io.StringIO(content, newline=""), delimiter=separator, skipinitialspace=True)

    def regularity(separator: str) -> int:
        rows = _filled(parse(text[:20_000], separator))[:_ROWS_TO_INSPECT]
        return max(collections.Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)

    try:
        return _filled(parse(text, max("\t;,|", key=regularity)))
    except csv.Error as error:
        raise InputError(f"{path}: {error}. Is a closing quote missing?") from None


def _header_position(rows: Rows, is_heading: Callable[[str], bool]) -> int:
    top = [[cell for cell in cells if cell] for _, cells in rows[:_ROWS_TO_INSPECT]]
    usual_width = collections.Counter(map(len, top)).most_common(1)[0][0]
    wide = [at for at, cells in enumerate(top) if len(cells) > usual_width / 2]
    return max(wide, key=lambda at: sum(map(is_heading, top[at])))
