"""Joining a label sheet to image files, by name."""

from __future__ import annotations

import collections
import dataclasses
import os
import unicodedata
from collections.abc import Iterable

import pandas as pd

from tfp_uq.data.catalogue import Catalogue
from tfp_uq.data.decoding import has_image_suffix
from tfp_uq.data.names import part_named, same_form
from tfp_uq.errors import InputError, listing
from tfp_uq.storage import PathLike
from tfp_uq.tables import MISSING, as_text, find_column, key, read_table

FILE_NAMES = {"file", "filename", "path", "filepath", "image", "imageid", "imagename", "imagepath", "id", "idcode"}
LABEL_NAMES = {"label", "labels", "class", "classname", "diagnosis", "dx", "target", "grade", "level", "category"}
PATIENT_NAMES = {"patient", "patientid", "patientno", "patientnumber", "subject", "subjectid", "pid", "participant"}
_PART_NAMES = {"split", "part", "set", "subset", "partition"}
_RESERVED = {"file", "label", "patient", "part", "digest", "low", "high", "row"}
_MOST_CLASSES = 50
_MOST_NAMESAKES = 10
_ONE_HOT = {"1": True, "true": True, "0": False, "false": False, "": False}


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns that the user named."""

    file: str | None = None
    label: str | None = None
    patient: str | None = None


def read_sheet(sheet: PathLike | pd.DataFrame, named: Columns) -> pd.DataFrame:
    if isinstance(sheet, pd.DataFrame):
        return sheet.astype(object).map(as_text).rename(columns=as_text).reset_index(drop=True)
    headings = FILE_NAMES | LABEL_NAMES | PATIENT_NAMES | {key(name) for name in dataclasses.astuple(named) if name}
    return read_table(sheet, lambda cell: key(cell) in headings)


def listed_files(sheet: pd.DataFrame, named: Columns) -> Catalogue:
    """The files of a DataFrame that holds whole paths."""
    columns = [find_column(sheet, named.file, "The table")] if named.file else list(sheet)
    found = {cell for column in columns if any(map(os.path.isfile, sheet[column].head(100))) for cell in sheet[column]}
    files = sorted(filter(os.path.isfile, found))
    if not files:
        raise InputError("No column of the table holds paths of existing files. Use `load(folder, labels=table)`.")
    return Catalogue(pd.DataFrame({"file": files}, dtype=object))


def join_sheet(catalogue: Catalogue, sheet: pd.DataFrame, named: Columns, source: str) -> None:
    """Give each file its row. Whatever does not pair off is listed as skipped."""
    index = _FileIndex(catalogue.table.file)
    file_column = _file_column(sheet, index, named, source)
    if index.find(file_column):
        raise InputError(f"{source} has no header: its first row names the image {file_column}. Add column names.")
    others = sheet.drop(columns=file_column)

    rows = pd.DataFrame(index=sheet.index)
    if patient_column := _patient_column(sheet, named, source):
        rows["patient"] = [_unless_missing(cell) for cell in sheet[patient_column]]
        others = others.drop(columns=patient_column, errors="ignore")
    for column in list(others):
        if key(column) in _PART_NAMES and "train" in (parts := [part_named(cell) or "" for cell in others[column]]):
            rows["part"] = parts
            del others[column]
    rows["label"], label_columns = _labels(others, named, source)
    catalogue.notes.append(
        f"From {source}: files in '{file_column}', labels in {listing(map(repr, label_columns))}"
        + (f", patients in '{patient_column}'." if patient_column else ".")
    )
    for column in others.drop(columns=label_columns):
        rows[f"sheet_{column}" if column in _RESERVED else column] = others[column]

    lines = collections.defaultdict(list)
    for line, name in sheet[file_column].items():
        matches = index.find(name)
        if len(matches) == 1:
            lines[matches[0]].append(line)
        else:
            cause = f"could be any of {listing(matches)}" if matches else "has no image file"
            catalogue.skip(name, f"is in row {line} of the sheet but {cause}")
    identity = rows[[column for column in ("label", "patient") if column in rows]]
    disputed = {
        file for file, at in lines.items() if len(at) > 1 and len(identity.loc[at].map(same_form).drop_duplicates()) > 1
    }
    catalogue.drop(~catalogue.table.file.isin(lines), "has no row in the sheet")
    catalogue.drop(catalogue.table.file.isin(disputed), "has several rows in the sheet that disagree")
    joined = rows.loc[[lines[file][0] for file in catalogue.table.file]].reset_index(drop=True)
    catalogue.table = catalogue.table.assign(**joined)


class _FileIndex:
    """Finds the files that a cell names, with or without folders and extension."""

    def __init__(self, files: Iterable[str]) -> None:
        self._by_ending: dict[str, list[str]] = collections.defaultdict(list)
        for file in files:
            parts = self._split(file)
            for start in range(len(parts)):
                self._by_ending["/".join(parts[start:])].append(file)

    @staticmethod
    def _split(name: str) -> list[str]:
        name = unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
        return (name.rsplit(".", 1)[0] if has_image_suffix(name) else name).split("/")

    def find(self, name: str) -> list[str]:
        parts = self._split(name)
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((self._by_ending[ending] for ending in endings if ending in self._by_ending), [])
        if 1 < len(found) <= _MOST_NAMESAKES:  # the same name with another extension or letter case
            spelled = "/" + name.replace("\\", "/").rsplit("/", 1)[-1]
            return [file for file in found if ("/" + file).endswith(spelled)] or found
        return found


def _file_column(sheet: pd.DataFrame, index: _FileIndex, named: Columns, source: str) -> str:
    columns = [find_column(sheet, named.file, source)] if named.file else list(sheet)
    matched = {column: sum(bool(index.find(cell)) for cell in set(sheet[column])) for column in columns}
    best = [column for column in columns if matched[column] > 0.5 * max(matched.values())]
    if not best:
        example = next(iter(index._by_ending.values()))[0]
        raise InputError(
            f"No column of {source} names these images (such as {example}). Its first row is "
            f"{listing(sheet.head(1).to_numpy().ravel())}. Is it the right sheet? Did IDs lose leading zeros?"
        )
    if len({tuple(tuple(index.find(cell)) for cell in sheet[column]) for column in best}) > 1:
        best = [column for column in best if key(column) in FILE_NAMES] or best
        if len(best) > 1:
            raise InputError(f"{source}: files could be in {listing(best)}. Say which with --file-column.")
    return best[0]


def _patient_column(sheet: pd.DataFrame, named: Columns, source: str) -> str | None:
    if named.patient:
        return find_column(sheet, named.patient, source)
    candidates = [column for column in sheet if key(column) in PATIENT_NAMES]
    if len(candidates) > 1:
        raise InputError(f"{source}: patients could be in {listing(candidates)}. Say which with --patient-column.")
    return candidates[0] if candidates else None


def _labels(sheet: pd.DataFrame, named: Columns, source: str) -> tuple[list[str], list[str]]:
    """Each row's label, and the columns that gave it."""
    if named.label:
        names = [named.label] if named.label in sheet else named.label.split(",")
        columns = [find_column(sheet, name.strip(), source) for name in names]
    else:
        most = min(_MOST_CLASSES, max(len(sheet) // 2, 5))  # labels repeat; ages and IDs hardly do
        plausible = [column for column in sheet if sheet[column].nunique() <= most]
        columns = [column for column in sheet if key(column) in LABEL_NAMES] or plausible
        flags = [column for column in columns if set(map(same_form, set(sheet[column]))) <= set(_ONE_HOT)]
        if len(flags) > 1 and (_hot(sheet[flags]).sum(axis=1) == 1).mean() > 0.9:
            columns = flags
        elif len(columns) != 1:
            raise InputError(
                f"{source}: labels could be in {listing(columns or sheet, 20) or 'no column'}. "
                "Say which with --label-column."
            )
    if len(columns) == 1:
        return [_unless_missing(cell) for cell in sheet[columns[0]]], columns
    hot = _hot(sheet[columns])
    if len(several := hot.index[hot.sum(axis=1) > 1]):
        raise InputError(f"{source}: row {listing(several)} marks several classes. An image can have only one.")
    return list(hot.idxmax(axis=1).where(hot.any(axis=1), "")), columns


def _hot(flags: pd.DataFrame) -> pd.DataFrame:
    return flags.map(lambda cell: _ONE_HOT.get(same_form(cell), False))


def _unless_missing(cell: str) -> str:
    return "" if cell.casefold() in MISSING else cell
