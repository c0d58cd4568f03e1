"""Images to predict: found quickly, read once, and labelled only where their folders or a sheet say so."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tfp_uq.data.arrays import read_npz
from tfp_uq.data.bags import gathered
from tfp_uq.data.covariates import doubts
from tfp_uq.data.folders.catalogue import Catalogue, find_images, read_names
from tfp_uq.data.folders.layouts import read_layout
from tfp_uq.data.folders.masks import set_masks_aside
from tfp_uq.data.folders.reading import Sheet, open_sheet, read_folder
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.source import Source
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.input import Input
from tfp_uq.io.names import unify
from tfp_uq.io.storage import PathLike
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader


def share_of(shard: tuple[int, int]) -> slice:
    if not 1 <= shard[0] <= shard[1]:
        raise InputError(f"There is no shard {shard[0]} of {shard[1]}. Shards count from 1.")
    return slice(shard[0] - 1, None, shard[1])


def find_files(
    paths: Sequence[PathLike],
    task: Task,
    rule: Input,
    *,
    shard: tuple[int, int] = (1, 1),
    labels: PathLike | pd.DataFrame | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    patient_pattern: str | None = None,
    layout: str | None = None,
    encoding: str | None = None,
) -> tuple[Source, Catalogue]:
    """The cases in some files and folders, or in one `.npz` file. `shard` is `(number from 1, count)`.

    The other options are `load`'s, but a sheet needs no labels. Its columns join the table as text.
    """
    share, reader = share_of(shard), task.label_reader()
    named = Columns(file_column, label_column, patient_column, covariates=tuple(each.name for each in rule.covariates))
    sheet = open_sheet(labels, named, encoding, patient_pattern)
    has_options, array = any(option is not None for option in (sheet, patient_pattern, layout)), None
    if len(paths) == 1 and Path(paths[0]).suffix.lower() == ".npz" and Path(paths[0]).is_file():
        if has_options:
            raise InputError("A sheet, a layout and a pattern describe files, and an .npz file has none.")
        array, catalogue = read_npz(Path(paths[0]), task.names)
        if catalogue.matrix is not None and not reader.reads_folders:
            catalogue.table["label"] = reader.of_matrix(catalogue.matrix)
    else:
        catalogue = _catalogue(list(map(Path, paths)), rule.alone, reader, sheet, layout, patient_pattern)
    source = gathered(catalogue, rule.grouping, is_training=False) if rule.grouping and array is None else None
    table = catalogue.table.drop(columns="part", errors="ignore").astype(object).fillna("")
    if has_options and "patient" in table:
        table["patient"], merged = unify(table.patient, "Patient IDs")
        catalogue.warnings += merged
    if "label" in table:
        coded = reader.coded(table.label, "The data", lenient=True)[1]
        is_labelled = (reader.reads_folders or sheet is not None or array is not None) and task.coding.known(
            coded
        ).any()
        table = table.assign(label=task.coding.column(coded)) if is_labelled else table.drop(columns="label")
    catalogue.table = table.iloc[share]
    catalogue.notes = list(dict.fromkeys(catalogue.notes + reader.notes * (sheet is not None))) * has_options
    catalogue.warnings = list(dict.fromkeys(catalogue.warnings + reader.warnings)) * has_options
    catalogue.warnings += doubts(rule, table)
    source = source or Source(table.file, array=array)
    source.sheet = table
    return source, catalogue


def _catalogue(
    paths: list[Path], rule: Input, reader: LabelReader, sheet: Sheet | None, layout: str | None, pattern: str | None
) -> Catalogue:
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{listing(missing)}: no such file or folder.")
    if layout is not None and not all(path.is_dir() for path in paths):
        raise InputError("--layout describes the levels inside a folder, so give folders and no single files.")
    catalogues = []
    for is_folder, run in itertools.groupby(paths, Path.is_dir):
        if is_folder:
            catalogues += [
                _in_folder(path, rule, reader.task.names, layout, for_sheet=sheet is not None) for path in run
            ]
        else:
            catalogues.append(Catalogue(pd.DataFrame({"file": [path.as_posix() for path in run]}, dtype=object)))
    if sheet is not None:
        catalogues = [catalogues[0] if len(catalogues) == 1 else _merged(catalogues)]
        sheet.join(catalogues[0], reader, needs_labels=False)
        if catalogues[0].table.empty:
            raise InputError("No case has one row in the sheet, or rows that agree.")
    for catalogue in catalogues:
        read_names(catalogue, pattern)
    return _merged(catalogues)


def _in_folder(
    path: Path, rule: Input, class_names: Sequence[str], layout: str | None, *, for_sheet: bool
) -> Catalogue:
    if for_sheet or layout is not None:
        return read_folder(path, rule, layout, class_names, for_sheet=for_sheet)
    catalogue = find_images(path, rule)
    if rule.grouping:  # where a mask would change the answer of the files beside it
        set_masks_aside(catalogue, rule, is_told=True)
    with contextlib.suppress(InputError):  # an unclear layout costs only the optional columns
        read_layout(catalogue, None, class_names)
    return catalogue


def _merged(catalogues: list[Catalogue]) -> Catalogue:
    """One catalogue, whose files are paths from the working folder."""
    merged, tables = Catalogue(pd.DataFrame()), []
    for part in catalogues:
        prefix = part.root.as_posix().rstrip("/") + "/" if part.is_folder else ""
        tables.append(part.table.assign(file=(prefix + part.table.file).str.removesuffix("/.")))
        merged.named_folders |= {prefix + file: prefix + folder for file, folder in part.named_folders.items()}
        merged.skipped += part.skipped
        merged.notes += part.notes
        merged.warnings += part.warnings
    merged.table = pd.concat(tables).drop_duplicates("file", ignore_index=True).astype(object).fillna("")
    return merged
