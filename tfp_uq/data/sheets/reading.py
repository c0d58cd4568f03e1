"""Giving image files their labels, patients and other columns from a sheet."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue, folders_of
from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.columns import FILE_NAMES, LABEL_NAMES, PATIENT_NAMES, Columns
from tfp_uq.data.sheets.joining import FileIndex, pair_rows
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import part_named, same_form, whole_number
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import as_text, find_column, key, notes_of, read_table

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader

__all__ = ["Columns", "join_sheet", "listed_files", "read_sheet"]

# Columns of our own tables and of a predictions CSV.
_RESERVED = {
    "file",
    "label",
    "patient",
    "part",
    "digest",
    "copy_group",
    "low",
    "high",
    "row",
    "prediction",
    "prediction_set",
}
_RESERVED |= {"aleatoric", "epistemic", "unfamiliarity", "unfamiliar", "refer", "refer_reason", "in_doubt", "ruled_out"}
_MOST = 0.9


def read_sheet(sheet: PathLike | pd.DataFrame, named: Columns, encoding: str | None = None) -> pd.DataFrame:
    if isinstance(sheet, pd.DataFrame):
        table = sheet.astype(object).map(as_text).rename(columns=as_text).reset_index(drop=True)
        if table.columns.has_duplicates:
            raise InputError(
                f"Two columns of the table are named {listing(table.columns[table.columns.duplicated()])}."
            )
        return table
    if not isinstance(sheet, str | os.PathLike):
        raise InputError("A folder's `labels` must be a sheet or a DataFrame, since they are joined by file name.")
    headings = FILE_NAMES | LABEL_NAMES | PATIENT_NAMES | {key(name) for name in dataclasses.astuple(named) if name}
    return read_table(os.path.expanduser(sheet), lambda cell: key(cell) in headings, encoding)


def listed_files(sheet: pd.DataFrame, named: Columns) -> Catalogue:
    """The files of a DataFrame that holds whole paths."""
    names = [find_column(sheet, named.file, "The table")] if named.file else list(sheet)
    cells = {cell for name in names if any(map(os.path.isfile, sheet[name].head(100))) for cell in sheet[name]}
    files = sorted(filter(os.path.isfile, cells))
    if not files:
        raise InputError("No column of the table holds paths of existing files. Use `load(folder, labels=table)`.")
    return Catalogue(pd.DataFrame({"file": files}, dtype=object))


def join_sheet(
    catalogue: Catalogue,
    sheet: pd.DataFrame,
    named: Columns,
    source: str,
    reader: LabelReader,
    *,
    whole_paths: bool = False,
    needs_labels: bool = True,
    has_pattern: bool = False,
) -> None:
    """Give each file its row. Whatever does not pair off is listed as skipped."""
    catalogue.notes += notes_of(sheet)
    index = FileIndex(catalogue.table.file, whole_paths)
    file = columns.file_column(sheet, index, named, source)
    if index.find(file) and key(file) not in FILE_NAMES:
        raise InputError(f"{source} has no header: its first row names the image {file}. Add column names.")
    patient, part = columns.patient_column(sheet, named, source), columns.part_column(sheet, named, source)
    others = sheet.drop(columns=[name for name in (file, patient, part) if name])
    if named.label:
        labels = columns.named_label_columns(sheet, named.label, source)
    else:
        labels = reader.likely_columns(others, source, optional=not needs_labels)
    if not needs_labels:
        others = others.drop(columns=[name for name in columns.headed_as_labels(others) if not others[name].any()])
    others = others.drop(columns=labels, errors="ignore")
    roles: dict[str, Sequence[str | None]] = {
        "files": [file],
        "labels": labels,
        "patients": [patient],
        "the split": [part],
    }
    said = (f"{what} in {listing(map(repr, names), 20)}" for what, names in roles.items() if any(names))
    catalogue.notes.append(f"From {source}: {', '.join(said)}.")
    if labels and not named.label and not columns.headed_as_labels(sheet[labels]) and len(others.columns):
        catalogue.notes.append("No heading names the labels, and nothing else fitted. --label-column names another.")

    rows = pd.DataFrame(index=sheet.index)
    if patient:
        rows["patient"] = sheet[patient].map(columns.unless_missing).map(whole_number)
    if part:
        rows["part"] = [part_named(cell) or "" for cell in sheet[part]]
    if labels:
        rows["label"] = reader.texts(sheet, labels, source)
    used = _row_of_each_file(catalogue, index, sheet[file], rows, source)
    classes = {*(labels if len(labels) > 1 else rows.get("label", ())), *reader.task.names}
    if patient:
        columns.check_not_rounded(sheet[patient].loc[used], source)
    if not has_pattern and "patient" not in catalogue.table:
        _add_units(catalogue, rows, others.loc[used], len(classes), source)
    if patient and key(patient) not in PATIENT_NAMES:  # a lesion or a slide stays a column under its own name
        others = others.join(sheet[patient])
    taken = _RESERVED | {f"p_{name}" for name in classes}
    rows = rows.join(others.rename(columns=lambda name: _free_name(name, taken, others)))
    rows = rows.loc[used].reset_index(drop=True)
    _compare_parts(catalogue, rows)
    catalogue.table = catalogue.table.drop(columns=list(rows), errors="ignore").join(rows)


def _add_units(catalogue: Catalogue, rows: pd.DataFrame, others: pd.DataFrame, classes: int, source: str) -> None:
    """Images with no patient get their lesion or other unit in its place, so that the split keeps it whole."""
    known = rows.get("patient", pd.Series("", rows.index)).loc[others.index]
    if (known != "").all() or not (unit := columns.unit_column(others[known == ""], classes, source)):
        return
    units = others[unit].map(columns.unless_missing).map(whole_number)
    owners = known.where(known != "").groupby(units.where(units != "")).transform("first")
    rows["patient"] = known.where(known != "", owners.fillna(units))
    catalogue.notes.append(columns.unit_note(unit))


def _row_of_each_file(
    catalogue: Catalogue, index: FileIndex, cells: pd.Series, rows: pd.DataFrame, source: str
) -> list[Hashable]:
    """The line of each file that stays in the catalogue: those with one row, or with rows that agree."""
    forms = {name: columns.forms_of(rows[name]).to_dict() for name in rows}
    files = pair_rows(catalogue, index, cells, source)
    for line in _of_another_patient(files, forms["patient"]) if "patient" in forms else ():
        cause = f"is of another patient than the folder of its namesake {files.pop(line)}"
        catalogue.skip(cells[line], f"is in row {line} of the sheet but {cause}")
    lines = collections.defaultdict(list)
    for line, name in files.items():
        lines[name].append(line)
    disputed = {
        name
        for name, at in lines.items()
        if len(at) > 1 and any(len({column[line] for line in at}) > 1 for column in forms.values())
    }
    images = len(catalogue.table)
    if len(lines) < _MOST * images and len(files) < _MOST * len(cells):
        catalogue.warnings.append(
            f"{images - len(lines):,} of {images:,} images have no row, and {len(cells) - len(files):,} of "
            f"{len(cells):,} rows name no single image. Did names lose leading zeros, or do they need their folders?"
        )
    if disputed:
        first = min(disputed)
        raise InputError(
            f"{source}: {len(disputed):,} of the images have rows that disagree, such as {first} in rows "
            f"{listing(lines[first])}. Leaving them out would leave only the easier images. Give each one row with its "
            "agreed label, or with its findings joined by | and --multi-label."
        )
    catalogue.drop(~catalogue.table.file.isin(lines), "has no row in the sheet")
    return [lines[name][0] for name in catalogue.table.file]


def _compare_parts(catalogue: Catalogue, rows: pd.DataFrame) -> None:
    if "part" not in rows or "part" not in catalogue.table:
        return
    by_folder = catalogue.table.part
    if moved := (((by_folder == "test") != (rows.part == "test")) & (by_folder != "") & (rows.part != "")).sum():
        catalogue.warnings.append(
            f"The sheet's split and the folders disagree on whether {moved:,} of the images are for testing. The "
            "sheet was followed. If its rows mean other files of the same names, give their folders in it."
        )


def _free_name(name: str, taken: set[str], others: pd.DataFrame) -> str:
    if name not in taken:
        return name
    while name in taken or name in others:
        name = f"sheet_{name}"
    return name


def _of_another_patient(files: dict[Hashable, str], stated: dict[Hashable, str]) -> list[Hashable]:
    """Where images lie in their patients' folders, the rows whose file lies in someone else's."""
    known = set(stated.values()) - {""}
    owners = {line: known.intersection(map(same_form, folders_of(file))) for line, file in files.items()}
    at_home = sum(stated[line] in names for line, names in owners.items())
    strays = [line for line, names in owners.items() if names and stated[line] and stated[line] not in names]
    return strays if at_home > 0.5 * len(files) else []
