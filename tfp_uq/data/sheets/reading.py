"""Giving image files their labels, patients and other columns from a sheet."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue, folders_of
from tfp_uq.data.sheets import columns, patients
from tfp_uq.data.sheets.columns import FILE_NAMES, LABEL_NAMES, PATIENT_NAMES, Columns
from tfp_uq.data.sheets.folder_rows import folder_rows
from tfp_uq.data.sheets.joining import FileIndex, pair_rows
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import part_named, same_form
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import as_text, find_column, key, notes_of, read_table

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader

# Columns of our own tables and of a predictions CSV.
_RESERVED = {"file", "label", "patient", "part", "digest", "copy_group", "held_out_by", "images", "low", "high", "row"}
_RESERVED |= {"prediction", "prediction_set", "in_doubt", "ruled_out", "refer", "refer_reason"}
_RESERVED |= {"aleatoric", "epistemic", "unfamiliarity", "unfamiliar"}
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
    headings = (
        FILE_NAMES
        | LABEL_NAMES
        | PATIENT_NAMES
        | {key(name) for name in (named.file, named.label, named.patient) if name}
    )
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
    if columns.is_ours(sheet) and not named.file and not {"file", "images"}.isdisjoint(sheet):
        # A table of units starts with their names, which may be those of folders.
        named = dataclasses.replace(named, file="file" if "file" in sheet else sheet.columns[0])
    index = FileIndex(catalogue.table.file, whole_paths)
    by_folder = None if whole_paths else folder_rows(catalogue, index, sheet, named, source)
    places, files = by_folder or _file_rows(catalogue, index, sheet, named, source)
    is_needed = not has_pattern and "patient" not in catalogue.table
    patient = patients.patient_column(sheet, named, source, None if by_folder else places[0], is_needed=is_needed)
    part = columns.part_column(sheet, named, source)
    others = sheet.drop(columns=[name for name in (*places, patient, part) if name])
    candidates = others.drop(columns=[name for name in others if key(name) in map(key, named.covariates)])
    if named.label:
        labels = columns.named_columns(sheet, named.label, source)
    else:
        labels = reader.likely_columns(candidates, source, optional=not needs_labels)
    if not needs_labels:
        others = others.drop(columns=[name for name in columns.headed_as_labels(candidates) if not others[name].any()])
    others = others.drop(columns=labels, errors="ignore")
    roles: dict[str, Sequence[str | None]] = {
        "the cases' folders" if by_folder else "files": places,
        "labels": labels,
        "patients": [patient],
        "the split": [part],
    }
    said = (f"{what} in {listing(map(repr, names), 20)}" for what, names in roles.items() if any(names))
    catalogue.notes.append(f"From {source}: {', '.join(said)}.")
    if labels and not named.label and not columns.headed_as_labels(sheet[labels]) and len(others.columns):
        catalogue.notes.append("No heading names the labels, and nothing else fitted. --label-column names another.")

    rows = pd.DataFrame(index=sheet.index)
    if part:
        rows["part"] = [part_named(cell) or "" for cell in sheet[part]]
    if labels:
        rows["label"] = reader.texts(sheet, labels, source)
    if patient:
        rows["patient"] = patients.patient_ids(sheet[patient][sheet.index.isin(files.index)], source)
        files = _without_strays(catalogue, files, rows.patient.dropna())
    classes = {*(labels if len(labels) > 1 else rows.get("label", ())), *reader.task.names}
    # A lesion, a slide or a study stays a column under its own name.
    units = [
        name for name in dict.fromkeys([*places * bool(by_folder), patient]) if name and key(name) not in PATIENT_NAMES
    ]
    others, taken = others.join(sheet[units]), _RESERVED | {f"p_{name}" for name in classes}
    free = {name: _free_name(name, taken, others) for name in others}
    _check_coverage(catalogue, files, len(sheet))
    catalogue.drop(~catalogue.table.file.isin(files), "has no row in the sheet")
    others, varying = _one_row_each(others.rename(columns=free), files)
    # Rows of one folder that differ in more than their labels may each mean other images in it.
    rows = _agreed(rows, files, reader, not (by_folder and varying), source)
    if is_needed:
        last_resort = free.get(places[0]) if by_folder else None
        of_rows = [name for name, own in varying.items() if len(own) > (1 - _MOST) * len(rows)]  # such as a box's ID
        _add_units(catalogue, rows, others.drop(columns=of_rows), last_resort, len(classes), source)
    rows = rows.join(others).loc[catalogue.table.file].reset_index(drop=True)
    _compare_parts(catalogue, rows)
    catalogue.table = catalogue.table.drop(columns=list(rows), errors="ignore").join(rows)


def _file_rows(
    catalogue: Catalogue, index: FileIndex, sheet: pd.DataFrame, named: Columns, source: str
) -> tuple[list[str], pd.Series]:
    file = columns.file_column(sheet, index, named, source)
    if index.find(file) and key(file) not in FILE_NAMES:
        raise InputError(f"{source} has no header: its first row names the file {file}. Add column names.")
    return [file], pd.Series(pair_rows(catalogue, index, sheet[file], source), dtype=object)


def _check_coverage(catalogue: Catalogue, files: pd.Series, rows: int) -> None:
    images, found, used = len(catalogue.table), files.nunique(), files.index.nunique()
    if found < _MOST * images and used < _MOST * rows:
        catalogue.warnings.append(
            f"{images - found:,} of {images:,} cases have no row, and {rows - used:,} of {rows:,} rows name no single "
            "case. Did names lose leading zeros, or do they need their folders?"
        )


def _one_row_each(rows: pd.DataFrame, files: pd.Series) -> tuple[pd.DataFrame, dict[str, pd.Index]]:
    """By file, what its rows agree on. And for each column that is left empty for some, those files."""
    rows = rows.loc[files.index].set_axis(files.to_numpy())
    single, varying = rows[~rows.index.duplicated()].copy(), {}
    for name, cells in rows[rows.index.duplicated(keep=False)].items():
        cells = cells[cells.map(columns.unless_missing) != ""]
        differs = columns.forms_of(cells).groupby(level=0).nunique() > 1
        single.loc[differs.index, name] = cells.groupby(level=0).first().mask(differs, "")
        if differs.any():
            varying[name] = differs.index[differs]
    return single, varying


def _agreed(rows: pd.DataFrame, files: pd.Series, reader: LabelReader, may_merge: bool, source: str) -> pd.DataFrame:
    """By file, its label, patient and part."""
    single, disputed = _one_row_each(rows, files)
    if may_merge and "label" in disputed:
        texts = rows.label.loc[files.index].set_axis(files.to_numpy())
        if (merged := reader.merged(texts[texts.index.isin(disputed["label"])])) is not None:
            single.loc[disputed.pop("label"), "label"] = merged
    for what, names in disputed.items():
        advice = " If a case can have several findings, give --multi-label." * (what == "label" and may_merge)
        raise InputError(
            f"{source}: {len(names):,} of the cases have rows that disagree, such as {names[0]} in rows "
            f"{listing(files.index[files == names[0]])}. Leaving them out would leave only the easier cases. "
            f"Give each its agreed {what}.{advice}"
        )
    return single


def _add_units(
    catalogue: Catalogue, rows: pd.DataFrame, others: pd.DataFrame, last_resort: str | None, classes: int, source: str
) -> None:
    """Images with no patient get their lesion or other unit in its place, so that the split keeps it whole."""
    known = rows.get("patient", pd.Series("", rows.index))
    if (known != "").all() or not (unit := patients.unit_column(others[known == ""], classes, source) or last_resort):
        return
    units = patients.patient_ids(others[unit], source)
    owners = known.where(known != "").groupby(units.where(units != "")).transform("first")
    rows["patient"] = known.where(known != "", owners.fillna(units))
    catalogue.notes.append(patients.unit_note(unit))


def _compare_parts(catalogue: Catalogue, rows: pd.DataFrame) -> None:
    if "part" not in rows or "part" not in catalogue.table:
        return
    by_folder = catalogue.table.part
    if moved := (((by_folder == "test") != (rows.part == "test")) & (by_folder != "") & (rows.part != "")).sum():
        catalogue.warnings.append(
            f"The sheet's split and the folders disagree on whether {moved:,} of the cases are for testing. The "
            "sheet was followed. If its rows mean other files of the same names, give their folders in it."
        )


def _free_name(name: str, taken: set[str], others: pd.DataFrame) -> str:
    if name not in taken:
        return name
    while name in taken or name in others:
        name = f"sheet_{name}"
    return name


def _without_strays(catalogue: Catalogue, files: pd.Series, ids: pd.Series) -> pd.Series:
    """Where images lie in their patients' folders, a row whose file lies in someone else's means a namesake."""
    stated = columns.forms_of(ids).loc[files.index]
    known = set(stated) - {""}
    owners = [known.intersection(map(same_form, folders_of(file))) for file in files]
    at_home = np.array([own in names for own, names in zip(stated, owners, strict=True)])
    strays = ~at_home & (stated != "").to_numpy() & np.array(list(map(bool, owners))) & (at_home.mean() > 0.5)
    for line, file in files[strays].items():
        catalogue.skip(
            file, f"is in row {line} of the sheet but is of another patient than the folder of this namesake"
        )
    return files[~strays]
