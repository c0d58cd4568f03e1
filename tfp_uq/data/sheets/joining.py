"""Which file a sheet's row names. A row labels only the file at its own path."""

from __future__ import annotations

import collections
import os
import posixpath
import unicodedata
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.input import suffix_of
from tfp_uq.io.names import is_rounded, part_named, whole_number
from tfp_uq.io.tables import shape_of

Parts = tuple[str, ...]

_MOST_NAMESAKES = 10
_NEARLY_ALL = 0.9


class FileIndex:
    """Finds the files whose paths end most like a cell, with or without folders and extension.

    With `whole_paths`, a cell names a file only by being its path.
    """

    def __init__(self, files: Iterable[str], whole_paths: bool = False) -> None:
        self.files = list(files)
        self._whole = set(self.files) if whole_paths else None
        self._by_ending: dict[Parts, list[str]] = collections.defaultdict(list)
        for file in () if whole_paths else self.files:
            parts = parts_of(file)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(file)

    def find(self, cell: str) -> list[str]:
        if self._whole is not None:
            return [cell] if cell in self._whole else []
        parts = parts_of(cell)
        endings = (parts[start:] for start in range(len(parts)))
        files = next((self._by_ending[ending] for ending in endings if ending in self._by_ending), [])
        if not files and (number := whole_number(cell)) != cell:
            return self.find(number)
        if 1 < len(files) <= _MOST_NAMESAKES:  # the same name with another extension or letter case
            spelled = "/" + cell.replace("\\", "/").rsplit("/", 1)[-1]
            return [file for file in files if ("/" + file).endswith(spelled)] or files
        return files


class _Match(NamedTuple):
    """A row's file, and the outer folders of each that the other does not share."""

    file: str
    in_sheet: Parts
    on_disk: Parts


def pair_rows(catalogue: Catalogue, index: FileIndex, cells: pd.Series, source: str) -> dict[Hashable, str]:
    """The file of each row that has one. The other rows are listed as skipped."""
    matches, causes = {}, {}
    named, spelled_out = cells.to_dict(), set(cells)
    for line, cell in named.items():
        files = index.find(cell)
        if cell in files[:_MOST_NAMESAKES] and spelled_out.issuperset(files):  # its namesakes have rows of their own
            files = [cell]
        if len(files) == 1:
            matches[line] = _match(cell, files[0])
        elif files:
            causes[line] = f"could be any of {listing(files[:6])}; give its folder too"
        elif is_rounded(cell):
            causes[line] = "was rounded by a spreadsheet; format the column as text and enter the IDs again"
        else:
            causes[line] = "has no file"

    with_folders = {line: match for line, match in matches.items() if len(parts_of(named[line])) > 1}
    for line in _elsewhere(with_folders, catalogue, f"{source}, column '{cells.name}',"):
        causes[line] = f"lies in another folder than its namesake {matches.pop(line).file}"
    if not matches:
        line, cause = next(iter(causes.items()))
        raise InputError(f"No row of {source} names one file. In row {line}, {cells[line]} {cause}.")
    for line, cause in causes.items():
        catalogue.skip(named[line] or "An empty name", f"is in row {line} of the sheet but {cause}")
    return {line: match.file for line, match in matches.items()}


def _elsewhere(matches: dict[Hashable, _Match], catalogue: Catalogue, source: str) -> list[Hashable]:
    """The rows whose folders show that they mean another file of the same name.

    Data sets get moved, so the sheet's outer folders need not be ours. They must differ in one way for all rows.
    """
    contained = {line: match for line, match in matches.items() if not (match.in_sheet and match.on_disk)}
    kept = contained or matches
    is_relative = any(not (match.in_sheet or match.on_disk) for match in matches.values())
    roots = {_folders(os.path.abspath(catalogue.root)), _folders(catalogue.root.resolve())}
    prefixes = {match.in_sheet for match in kept.values()} - {()}
    agreement = {prefix: max(_shared_ending(prefix, root) for root in roots) for prefix in prefixes}
    best = max(agreement.values(), default=0)
    ours = {prefix for prefix in prefixes if agreement[prefix] == len(prefix)}
    moved = {prefix for prefix in prefixes - ours if agreement[prefix] == best}
    kept = {line: match for line, match in kept.items() if not match.in_sheet or match.in_sheet in ours | moved}
    if is_relative:  # the sheet's paths start here, so a folder that is not here holds other files
        kept = {line: match for line, match in kept.items() if match.in_sheet not in moved or "/" in match.file}
    guessed = [match for match in kept.values() if match.in_sheet in moved]
    if guessed and (len(moved) > 1 or not contained or are_siblings(guessed[0].in_sheet[-1], catalogue.root.name)):
        _check_moved(guessed, catalogue, source)
    return [line for line in matches if line not in kept]


def _check_moved(matches: list[_Match], catalogue: Catalogue, source: str) -> None:
    """Folders that were renamed, merged or sorted leave only the names to join by, so those must be unique."""
    counts = collections.Counter(match.in_sheet for match in matches)
    folders = listing("/".join(prefix) for prefix in counts)
    has_namesakes = len({(match.file, match.in_sheet) for match in matches}) > len({match.file for match in matches})
    has_strays = len(counts) > 1 and max(counts.values()) >= _NEARLY_ALL * len(matches)
    unlike = [match for match in matches if are_siblings(match.in_sheet[-1], (catalogue.root.name, *match.on_disk)[-1])]
    if has_namesakes or has_strays or unlike:
        example = (unlike or [min(matches, key=lambda match: counts[match.in_sheet])])[0]
        raise InputError(
            f"{source} names files in {folders}, which are not the folders here: the row in "
            f"{'/'.join(example.in_sheet)} may mean a namesake of {example.file}. Give the folder that holds "
            "those folders or, if no two files share a name, a column of bare names as --file-column."
        )
    catalogue.notes.append(f"The sheet's folders are {folders}.")
    catalogue.warnings.append(
        "The sheet's paths name other folders than the files lie in, so rows were joined by file name alone. "
        "Check that the sheet is of these cases."
    )


def are_siblings(first: str, second: str) -> bool:
    """Whether two folders are different members of one series: train and test, or patient3 and patient7."""
    first, second = first.casefold(), second.casefold()
    if part_named(first) and part_named(second):
        return part_named(first) != part_named(second)
    stems = {name.rstrip("0123456789") for name in (first, second)}
    return first != second and len(stems) == 1 and shape_of(first) == shape_of(second)


def _match(cell: str, file: str) -> _Match:
    named, actual = parts_of(cell)[:-1], parts_of(file)[:-1]
    shared = _shared_ending(named, actual)
    return _Match(file, named[: len(named) - shared], actual[: len(actual) - shared])


def _shared_ending(first: Parts, second: Parts) -> int:
    differences = (at for at, pair in enumerate(zip(first[::-1], second[::-1], strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


def _folders(path: str | Path) -> Parts:
    name = unicodedata.normalize("NFC", str(path)).replace("\\", "/").casefold()
    parts = (posixpath.normpath(name) if ".." in name else name).split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def parts_of(name: str) -> Parts:
    return _folders(name.removesuffix(suffix_of(name)))
