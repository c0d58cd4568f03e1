"""Rows that each name a folder of images, such as a study's, or a folder in one column and a file in another."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable

import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.columns import FILE_NAMES, ID_WORDS, PATIENT_NAMES, Columns
from tfp_uq.data.sheets.joining import FileIndex, Parts, are_siblings, parts_of
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import is_number, whole_number
from tfp_uq.io.tables import key

Places = dict[str, dict[str, object]]  # for each cell, the files that it could mean, and the folder that each is under

_PLACE_WORDS = {*ID_WORDS, *FILE_NAMES, *PATIENT_NAMES, "folder", "series", "exam", "visit", "scan", "slice", "frame"}


class _Folders:
    def __init__(self, catalogue: Catalogue) -> None:
        self._root = catalogue.root.resolve().name
        self._files: dict[Parts, list[str]] = collections.defaultdict(list)
        for file in catalogue.table.file:
            path = parts_of(file)
            for depth in range(1, len(path)):
                self._files[path[:depth]].append(file)
        self._by_ending: dict[Parts, list[Parts]] = collections.defaultdict(list)
        self._numbers: dict[str, set[str]] = collections.defaultdict(set)  # by the letters before them
        for path in self._files:
            for start in range(len(path)):
                self._by_ending[path[start:]].append(path)
            if numbered := re.fullmatch(r"(\D*)(\d+)", path[-1]):
                self._numbers[numbered[1]].add(numbered[2])

    def named(self, cell: str) -> list[Parts]:
        """The folders whose paths end in the cell, or the one whose path the cell ends in."""
        path = parts_of(cell)
        inner = (path[at:] for at in range(1, len(path)) if not are_siblings(path[at - 1], self._root))
        return self._by_ending.get(path) or [folder for folder in inner if folder in self._files][:1]

    def places(self, cells: Iterable[str]) -> Places:
        """Folders may put letters before a column's numbers, as in s50414267, if one series of folders fits best."""
        names = {cell: whole_number(cell) for cell in cells}
        own = set(names.values())
        fits = {letters: len(own & numbers) / len(own | numbers) for letters, numbers in self._numbers.items()}
        best = [letters for letters, fit in fits.items() if 0 < fit == max(fits.values())]
        letters = best[0] if len(best) == 1 else ""
        return {
            cell: {file: folder for folder in self.named(letters + name) for file in self._files[folder]}
            for cell, name in names.items()
        }


def folder_rows(
    catalogue: Catalogue, index: FileIndex, sheet: pd.DataFrame, named: Columns, source: str
) -> tuple[list[str], pd.Series] | None:
    """The columns that say where a row's images are, the narrowest first, and each row's files by its line.

    None if one column's file names tell the rows apart as well. Rows without images are listed as skipped.
    """
    folders, total = _Folders(catalogue), len(index.files)
    names = columns.named_columns(sheet, named.file, source) if named.file else _candidates(sheet, named)
    found = {name: folders.places(set(sheet[name])) for name in names if not columns.spells_files(sheet[name])}
    if not (found := {name: places for name, places in found.items() if _fits(places, total)}):
        return None

    def lone_files(name: str) -> int:  # a patient's number may happen to be that of another patient's file
        files = {cell: index.find(cell) for cell in set(sheet[name])}
        may_stray = name not in found or key(name) in FILE_NAMES - columns.ANY_ID
        return sum(len(own) == 1 and (may_stray or own[0] in found[name][cell]) for cell, own in files.items())

    by_name = {name: lone_files(name) for name in names}
    if max(by_name.values()) > 0.9 * len(sheet):
        return None
    repeats = sheet.duplicated(list(found)).any()
    for name in [name for name in names if name not in found]:
        is_of_files = columns.spells_files(sheet[name]) or key(name) in FILE_NAMES - columns.ANY_ID or named.file
        places: Places = {cell: {file: file for file in index.find(cell)} for cell in set(sheet[name])}
        if _fits(places, total) and (is_of_files or repeats):
            found[name] = places
        elif is_of_files:
            return None

    files, causes, at_odds, of_files = {}, {}, 0, dict[str, str]()
    for line, *cells in sheet[list(found)].itertuples():
        each = [places[cell] for places, cell in zip(found.values(), cells, strict=True)]
        shared = [file for file in min(each, key=len) if all(file in places for places in each)]
        at_odds += all(each) and not shared
        if shared and all(len({places[file] for file in shared}) == 1 for places in each):
            files[line] = shared
            if all(isinstance(places[shared[0]], tuple) for places in each):
                depth = max(len(places[shared[0]]) for places in each)  # type: ignore[arg-type]
                of_files |= {file: "/".join(file.split("/")[: depth - len(parts_of(file))]) for file in shared}
        else:
            causes[line] = "could be in several folders; give its path" if shared else "has no files"
    if max(by_name.values()) >= len(set(map(tuple, files.values()))) + at_odds:
        return None
    if at_odds > len(files):
        raise InputError(
            f"{source}: the cases' folders could be in {listing(found)}. Say which with --file-column."
            + columns.examples(sheet, list(found))
        )
    if headless := [name for name in found if "/" in name and folders.named(name)]:
        raise InputError(f"{source} has no header: its first row names the folder {headless[0]}. Add column names.")
    for line, cause in causes.items():
        catalogue.skip("/".join(sheet.loc[line, list(found)]), f"is in row {line} of the sheet but {cause}")
    catalogue.named_folders = of_files
    return sorted(found, key=lambda name: -len(found[name])), pd.Series(files, dtype=object).explode()


def _candidates(sheet: pd.DataFrame, named: Columns) -> list[str]:
    """Labels and parts name folders too, and any small number seems to."""
    labels = [*columns.headed_as_labels(sheet), *(named.label or "").split(","), *columns.PART_NAMES]

    def may_locate(cells: pd.Series) -> bool:
        is_headed = not _PLACE_WORDS.isdisjoint([key(cells.name), *columns.words_of(str(cells.name))])
        return (
            is_headed or not any(map(is_number, set(cells))) or (cells.is_unique and not columns.is_circumstance(cells))
        )

    return [name for name in sheet if key(name) not in map(key, labels) and may_locate(sheet[name])]


def _fits(places: Places, files: int) -> bool:
    """The sheet or the folder may each hold only a part of the set."""
    found = [own for own in places.values() if own]
    return len(found) > 1 and (len(found) > len(places) / 2 or sum(map(len, found)) > files / 2)
