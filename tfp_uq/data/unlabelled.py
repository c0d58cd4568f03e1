"""Images to predict: found quickly, read once, and labelled only where their folders or a sheet say so."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import read_npz
from tfp_uq.data.codings import coding_of
from tfp_uq.data.findings import Findings
from tfp_uq.data.folders.catalogue import Catalogue, find_images, read_names
from tfp_uq.data.folders.layouts import read_layout
from tfp_uq.data.folders.reading import Sheet, open_sheet, read_folder
from tfp_uq.data.names import same_form, unify
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.source import ImageSource
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import UnreadableImage
from tfp_uq.io.storage import PathLike


def share_of(shard: tuple[int, int]) -> slice:
    if not 1 <= shard[0] <= shard[1]:
        raise InputError(f"There is no shard {shard[0]} of {shard[1]}. Shards count from 1.")
    return slice(shard[0] - 1, None, shard[1])


class Unlabelled:
    """The images in some files and folders, or in one `.npz` file. `shard` is `(number from 1, count)`.

    The keyword options are `load`'s, but a sheet needs no labels. Its columns join `table` as text, and images that
    have no row in it go to `skipped`. `notes` and `warnings` say how the options were applied.
    """

    def __init__(
        self,
        paths: Sequence[PathLike],
        class_names: Sequence[str],
        shard: tuple[int, int] = (1, 1),
        *,
        labels: PathLike | pd.DataFrame | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        patient_column: str | None = None,
        patient_pattern: str | None = None,
        layout: str | None = None,
        encoding: str | None = None,
    ) -> None:
        share = share_of(shard)
        sheet = open_sheet(labels, Columns(file_column, label_column, patient_column), encoding, patient_pattern)
        has_options = any(option is not None for option in (sheet, patient_pattern, layout))
        array, findings = None, Findings.if_wanted(False, class_names)
        if len(paths) == 1 and Path(paths[0]).suffix.lower() == ".npz" and Path(paths[0]).is_file():
            if has_options:
                raise InputError("A sheet, a layout and a pattern describe image files, and an .npz file has none.")
            array, catalogue = read_npz(Path(paths[0]), class_names)
            if findings and catalogue.matrix is not None:
                catalogue.table["label"] = findings.of_matrix(catalogue.matrix)
        else:
            catalogue = _catalogue(list(map(Path, paths)), class_names, sheet, layout, patient_pattern, findings)
        table = catalogue.table.drop(columns="part", errors="ignore").astype(object).fillna("")
        if has_options and "patient" in table:
            table["patient"], merged = unify(table.patient, "Patient IDs")
            catalogue.warnings += merged
        if "label" in table and findings:
            coded = findings.coded(table.label, "The data", lenient=True)[1]
            catalogue.warnings += findings.warnings
            # A folder's name seldom lists every finding, so only a sheet or a matrix labels an image here.
            is_labelled = (sheet is not None or array is not None) and (coded >= 0).any()
            table = (
                table.assign(label=coding_of(class_names).column(coded)) if is_labelled else table.drop(columns="label")
            )
        elif "label" in table:
            known = {same_form(name): at for at, name in enumerate(class_names)}
            indices = [known.get(same_form(label), -1) for label in table.label]
            if strangers := sorted({label for label, at in zip(table.label, indices, strict=True) if label and at < 0}):
                catalogue.warnings.append(
                    f"Labels that are not the model's classes were left out: {listing(strangers)}."
                    + did_you_mean(strangers[0], class_names)
                )
            table = table.assign(label=indices) if max(indices) >= 0 else table.drop(columns="label")
        self.source = ImageSource(table.file, array=array)
        self.table = table.iloc[share]
        self.skipped = catalogue.skipped
        self.notes = list(dict.fromkeys(catalogue.notes)) if has_options else []
        self.warnings = list(dict.fromkeys(catalogue.warnings)) if has_options else []
        self.unreadable: dict[int, str] = {}

    def chunks(self, preprocessing: Preprocessing, length: int) -> Iterator[np.ndarray]:
        """The readable images, in order. The others gather in `unreadable`."""

        def read(row: int) -> np.ndarray | None:
            try:
                return preprocess(self.source.raster(row, preprocessing.frame), preprocessing)
            except UnreadableImage as error:
                self.unreadable[row] = error.reason
                return None

        rows = self.table.index.tolist()
        for start in range(0, len(rows), length):
            if images := [image for image in self.source.map(read, rows[start : start + length]) if image is not None]:
                yield np.stack(images)

    def subset(self, rows: np.ndarray) -> Unlabelled:
        """Some of the readable images."""
        some = copy.copy(self)
        some.table, some.unreadable = self.readable[rows], {}
        return some

    @property
    def readable(self) -> pd.DataFrame:
        return self.table.drop(index=list(self.unreadable))


def _catalogue(
    paths: list[Path],
    class_names: Sequence[str],
    sheet: Sheet | None,
    layout: str | None,
    pattern: str | None,
    findings: Findings | None,
) -> Catalogue:
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{listing(missing)}: no such file or folder.")
    if layout is not None and not all(path.is_dir() for path in paths):
        raise InputError("--layout describes the levels inside a folder, so give folders and no single files.")
    catalogues = []
    for is_folder, run in itertools.groupby(paths, Path.is_dir):
        if is_folder:
            catalogues += [_in_folder(path, class_names, layout, for_sheet=sheet is not None) for path in run]
        else:
            catalogues.append(Catalogue(pd.DataFrame({"file": [path.as_posix() for path in run]}, dtype=object)))
    if sheet is not None:
        catalogues = [catalogues[0] if len(catalogues) == 1 else _merged(catalogues)]
        sheet.join(catalogues[0], to_predict=class_names, findings=findings)
        if catalogues[0].table.empty:
            raise InputError("No image has one row in the sheet, or rows that agree.")
    for catalogue in catalogues:
        read_names(catalogue, pattern)
    return _merged(catalogues)


def _in_folder(path: Path, class_names: Sequence[str], layout: str | None, *, for_sheet: bool) -> Catalogue:
    if for_sheet or layout is not None:
        return read_folder(path, layout, class_names, for_sheet=for_sheet)
    catalogue = find_images(path)
    with contextlib.suppress(InputError):  # an unclear layout costs only the optional columns
        read_layout(catalogue, None, class_names)
    return catalogue


def _merged(catalogues: list[Catalogue]) -> Catalogue:
    """One catalogue, whose files are paths from the working folder."""
    merged, tables = Catalogue(pd.DataFrame()), []
    for part in catalogues:
        prefix = part.root.as_posix().rstrip("/") + "/" if part.is_folder else ""
        tables.append(part.table.assign(file=prefix + part.table.file))
        merged.skipped += part.skipped
        merged.notes += part.notes
        merged.warnings += part.warnings
    merged.table = pd.concat(tables).drop_duplicates("file", ignore_index=True).astype(object).fillna("")
    return merged
