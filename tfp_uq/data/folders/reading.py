"""A folder of images, read with its sheet or by its layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue, drop_linked_images, find_images
from tfp_uq.data.folders.layouts import read_layout, read_parts
from tfp_uq.data.folders.masks import set_masks_aside
from tfp_uq.data.sheets.columns import Columns, file_column
from tfp_uq.data.sheets.joining import FileIndex
from tfp_uq.data.sheets.patients import patient_column, unit_column
from tfp_uq.data.sheets.reading import join_sheet, read_sheet
from tfp_uq.errors import InputError
from tfp_uq.inputs.input import Input
from tfp_uq.io.names import same_form
from tfp_uq.io.storage import PathLike

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader

_SHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """A sheet, with the columns that the user named in it. `path` is None for a DataFrame."""

    table: pd.DataFrame
    named: Columns
    path: Path | None
    has_pattern: bool  # which then gives the patients

    def join(self, catalogue: Catalogue, reader: LabelReader, *, needs_labels: bool = True) -> None:
        if self.path is not None:
            own = self.path.resolve()
            catalogue.skipped = [
                entry for entry in catalogue.skipped if (catalogue.root / entry["file"]).resolve() != own
            ]
        source = "the table" if self.path is None else self.path.name
        join_sheet(
            catalogue, self.table, self.named, source, reader, needs_labels=needs_labels, has_pattern=self.has_pattern
        )


def open_sheet(
    labels: PathLike | pd.DataFrame | None, named: Columns, encoding: str | None, patient_pattern: str | None
) -> Sheet | None:
    if labels is None:
        if named != Columns() or encoding:
            raise InputError("The column options and --encoding describe a sheet: give it with --labels.")
        return None
    table = read_sheet(labels, named, encoding)
    return Sheet(
        table,
        named,
        None if isinstance(labels, pd.DataFrame) else Path(labels).expanduser(),
        patient_pattern is not None,
    )


def read_folder(
    path: Path, rule: Input, layout: str | None, class_names: Sequence[str] | None, *, for_sheet: bool
) -> Catalogue:
    """A folder's images and what its subfolders say. Where a sheet will follow, they give no class unless told to."""
    catalogue = find_images(path, rule)
    set_masks_aside(catalogue, rule, is_told=for_sheet or layout is not None)
    if not for_sheet:
        drop_linked_images(catalogue)
    if for_sheet and layout is None:
        read_parts(catalogue)
    else:
        read_layout(catalogue, layout, class_names)
    return catalogue


def check_unread_sheets(catalogue: Catalogue, layout: str | None, class_names: Sequence[str] | None) -> None:
    """Beside a sheet, folders such as `images/` or `part_1/` need not be classes."""
    root = catalogue.root
    sheets = [root / entry["file"] for entry in catalogue.skipped if _is_sheet(entry["file"])]
    folders = set(map(same_form, set(catalogue.table.get("label", ())))) - {""}
    if layout is not None or (folders and folders <= set(map(same_form, class_names or ()))):
        return
    if not folders:
        sheets = sheets or sorted(path for path in root.parent.glob("*") if _is_sheet(path.name))
    if sheets and len(folders) < 2:
        raise InputError(
            f"{root} has no labels in its folders' names. If they are in a sheet, give it: "
            f"{' or '.join(f'--labels {sheet}' for sheet in sheets[:3])}."
        )
    for sheet in sheets[:3] if "patient" not in catalogue.table else ():
        if column := _patients_in(sheet, catalogue):
            raise InputError(
                f"{sheet} groups these cases by '{column}', and without it one patient could lie in several parts of "
                f"the split. Give it with --labels {sheet}, or give --layout class to use the folders alone."
            )
    if sheets:
        catalogue.warnings.append(
            "The classes are the folders' names, though there is a sheet among the files. "
            "If that holds the labels, give it with --labels."
        )


def _patients_in(path: Path, catalogue: Catalogue) -> str | None:
    """The column that groups these images, if the file is a sheet about them."""
    try:
        sheet = read_sheet(path, Columns())
        others = sheet.drop(columns=file_column(sheet, FileIndex(catalogue.table.file), Columns(), path.name))
        return patient_column(others, Columns(), path) or unit_column(others, catalogue.table.label.nunique(), path)
    except InputError:
        return None


def _is_sheet(name: str) -> bool:
    return name.casefold().endswith(_SHEETS) and not Path(name).name.startswith((".", "~$"))
