"""Tables as people save them, and tables that spreadsheets open safely."""

from __future__ import annotations

import codecs
import collections
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine

from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.io.storage import PathLike, staged

MAX_BYTES = 1 << 30
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
MISSING = frozenset({"", "na", "n/a", "nan", "null", "<na>", "?", *_SPREADSHEET_ERRORS})
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ROWS_TO_INSPECT = 50
_NOTES = "tfp_uq_notes"
_FORMULA = r"'*[=+\-@\t\r]"

Rows = list[tuple[int, list[str]]]


def key(name: object) -> str:
    """A name without the case, spacing and punctuation that people vary."""
    return re.sub(r"[\s_\-.]+", "", unicodedata.normalize("NFC", str(name)).casefold())


def shape_of(cell: str) -> str:
    """What the values of one column tend to share: "a_9.a" for "scan_12.png"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", cell))


def read_table(path: PathLike, is_heading: Callable[[str], bool], encoding: str | None = None) -> pd.DataFrame:
    """A CSV, TSV or Excel table as trimmed text, indexed by line number.

    `is_heading` recognises likely column names, which tells the header from a title above it.
    `notes_of` the result says what the user should know of how it was read.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a table' if path.is_dir() else 'no such file'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a table may be at most {MAX_BYTES >> 30} GB.")
    notes: list[str] = []
    if path.suffix.lower() in _WORKBOOKS:
        rows, notes = _workbook_rows(path, is_heading)
    else:
        rows = _text_rows(_decoded(path, encoding), path)
    if len(rows) < 2:
        raise InputError(f"{path}: the table has no rows under a header.")
    start = _header_position(rows, is_heading)
    header = rows[start][1]
    if start:
        notes.append(f"The table's header is in line {rows[start][0]}; what stands above it was left out.")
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
    if table.empty:
        raise InputError(f"{path}: the table has no rows under a header.")
    table.attrs = {_NOTES: notes}
    return table


def notes_of(table: pd.DataFrame) -> list[str]:
    return list(table.attrs.get(_NOTES, ()))


def find_column(table: pd.DataFrame, name: str, source: object) -> str:
    """The column that the user means by `name`."""
    matches = [name] if name in table else [column for column in table if key(column) == key(name)]
    if len(matches) != 1:
        raise InputError(
            f"{source} has no column '{name}'. Its columns are {listing(table, 30)}.{did_you_mean(name, table)}"
        )
    return matches[0]


def as_text(cell: Any) -> str:
    """A cell as its reader sees it: trimmed, and 7 where a spreadsheet holds 7.0."""
    if not isinstance(cell, str):
        if pd.api.types.is_list_like(cell):
            return str([as_text(item) for item in cell])
        if pd.isna(cell):
            return ""
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.strip("\ufeff\u200b"))
    return cell[1:] if cell.startswith("'") and re.match(_FORMULA, cell) else cell


def write_table(path: PathLike, table: pd.DataFrame) -> None:
    """A CSV that Excel opens with its accents, and in which no text can run as a formula."""
    with staged(path) as partial:
        write_rows(partial, table)


def write_rows(file: Any, table: pd.DataFrame, *, are_first: bool = True) -> None:
    safe = table.copy()
    for name, column in table.items():
        if pd.api.types.is_bool_dtype(column):
            safe[name] = column.map({True: "true", False: "false"})
        elif not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.map(_guarded)
    encoding = "utf-8-sig" if are_first else "utf-8"
    safe.rename(columns=_guarded).to_csv(
        file, index=False, header=are_first, encoding=encoding, errors="backslashreplace", float_format="%.8g"
    )


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def _filled(rows: Iterable[Iterable[Any]]) -> Rows:
    numbered = ((line, [as_text(cell) for cell in cells]) for line, cells in enumerate(rows, start=1))
    return [(line, cells) for line, cells in numbered if any(cells)]


def _workbook_rows(path: Path, is_heading: Callable[[str], bool]) -> tuple[Rows, list[str]]:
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
        return tables[headed[0]], [f"Of the workbook's sheets, '{headed[0]}' was read."]
    return next(iter(tables.values()), []), []


def _decoded(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    # A byte-order mark outranks --encoding, which may be meant for another of the command's tables.
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), encoding)
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding '{encoding}' is not known. Examples are utf-8, cp1250 and big5.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(
            f"{path}: not a text table in {encoding or 'Unicode'}, or it holds NUL characters. Save it as CSV (UTF-8) "
            "or .xlsx, or name its --encoding: cp1252 for Excel in Western Europe and America, or another such as "
            "cp1250, cp1251, gbk, big5 or shift_jis."
        )
    return text


def _text_rows(text: str, path: Path) -> Rows:
    def parse(lines: Iterable[str], separator: str) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def regularity(separator: str) -> int:
        rows = _filled(parse(io.StringIO(text[:20_000], newline=""), separator))[:_ROWS_TO_INSPECT]
        return max(collections.Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)

    lines = [*io.StringIO(text, newline=""), "\n"]  # the empty line is a row of its own unless a quote is open
    records, ends = [], [0]
    try:
        reader = parse(lines, separator := max("\t;,|", key=regularity))
        for cells in reader:
            records.append(cells)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path}, line {ends[-1] + 1}: {error}. Is a closing quote missing?") from None
    if records[-1]:
        raise InputError(f"{path}, line {ends[-2] + 1}: a quote opens and is never closed. Close or remove it.")
    if len(records) < len(lines):
        _check_no_row_is_quoted(records, ends, lines, separator, path)
    return _filled(records)


def _check_no_row_is_quoted(
    records: list[list[str]], ends: list[int], lines: list[str], separator: str, path: Path
) -> None:
    """Two stray quotes make one cell of all between them. Unlike the lines of a note, those look like rows."""
    width = collections.Counter(len(cells) for cells in records if cells).most_common(1)[0][0]
    starts = {shape_of(cells[0].strip()) for cells in records[1:] if len(cells) == width}
    for start, end in itertools.pairwise(ends):
        for line in lines[start + 1 : end]:
            cells = line.split(separator)
            # The last line of a true note is followed by only the columns after the note's.
            if len(cells) >= max(width, 2) and shape_of(cells[0].strip(' "')) in starts and cells[0][-1:] != '"':
                raise InputError(
                    f"{path}, line {start + 1}: a quote opens here and takes in the rows up to line {end}. "
                    "Close or remove it."
                )


def _header_position(rows: Rows, is_heading: Callable[[str], bool]) -> int:
    top = [cells for _, cells in rows[:_ROWS_TO_INSPECT]]
    widths = [sum(map(bool, cells)) for cells in top]
    usual_width = collections.Counter(widths).most_common(1)[0][0]

    columns = list(itertools.zip_longest(*dict.fromkeys(map(tuple, top)), fillvalue=""))  # a header may be repeated
    values = [collections.Counter(column) for column in columns]
    shapes = [collections.Counter(map(shape_of, column)) for column in columns]

    def evidence(at: int) -> int:
        """Headings count for a row, unless they are also values. Numbers like those of other rows count against it."""
        score = 0
        for column, cell in enumerate(top[at]):
            if is_heading(cell) and values[column][cell] == 1:
                score += 1
            elif at and "9" in (shape := shape_of(cell)) and shapes[column][shape] > len(columns[column]) / 2:
                score -= 1
        return max(score, 0)

    return max((at for at, width in enumerate(widths) if width > usual_width / 2), key=evidence)
