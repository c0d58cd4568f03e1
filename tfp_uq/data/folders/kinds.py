"""Which kind of input a folder holds. Where its files could be images, they are, unless much speaks against it."""

from __future__ import annotations

import collections
import contextlib
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue, is_system_name
from tfp_uq.data.folders.layouts import read_layout
from tfp_uq.data.folders.reading import Sheet
from tfp_uq.data.sheets.folder_rows import folder_rows
from tfp_uq.data.sheets.joining import FileIndex
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.inputs.input import Input, input_kinds
from tfp_uq.io.manifest import written_in

Item = TypeVar("Item")

_COUNTED, _OPENED, _FOLDERS_OPENED = 4000, 32, 24
_OUTNUMBERS = 5


def kind_named(name: str) -> type[Input]:
    kinds = {kind.kind: kind for kind in input_kinds() if kind.suffixes}
    if name not in kinds:
        raise InputError(f"--read-as must be one of {listing(kinds)}, not '{name}'.{did_you_mean(name, kinds)}")
    return kinds[name]


def kind_in(
    root: Path, sheet: Sheet | None, layout: str | None, *, frame: int | None, bags: bool
) -> tuple[type[Input], list[str]]:
    """And what to say of the choice. Only images have a `frame`, and `bags` gather whole cases, not parts."""
    image, *kinds = input_kinds()
    ours: set[str] = set()
    files = list(_files_under(root, ours))
    sample = _spread(files, _COUNTED)
    images = [file for file in sample if file not in ours and image.is_file(root / file)]
    found = {kind: [root / file for file in sample if kind.is_file(root / file)] for kind in kinds}
    for kind, own in sorted(found.items(), key=lambda each: -len(each[1])):
        if not own or not kind.claims(opened := _spread(own, _OPENED)):
            continue
        if 2 * sum(map(image.is_file, opened)) <= len(opened):  # images may have masks or previews beside them
            if len(own) > _OUTNUMBERS * len(images) or _are_named(kind, sheet):
                return kind, []
        elif frame is None and _OUTNUMBERS * len(own) >= len(images):
            if not any(map(kind.is_part, opened)):
                return kind, []
            parts = [file for file in files if kind.is_file(root / file) and kind.is_part(root / file)]
            return (image, []) if bags else _of_parts(kind, root, parts, sheet, layout)
    return image, []


def _files_under(root: Path, ours: set[str]) -> Iterator[str]:
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in visited
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if is_new and not is_system_name(name))
        prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
        ours.update(prefix + name for name in written_in(Path(folder)))
        yield from (prefix + name for name in sorted(names) if is_new and not is_system_name(name))


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """Not at even steps, at which files that come in pairs would show only one of each."""
    return list(items) if len(items) <= most else random.Random(0).sample(items, most)


def _are_named(kind: type[Input], sheet: Sheet | None) -> bool:
    columns = [] if sheet is None else [cells for _, cells in sheet.table.items()]
    return any(cells.str.lower().str.endswith(kind.suffixes).mean() > 0.5 for cells in columns)


def _of_parts(
    kind: type[Input], root: Path, files: list[str], sheet: Sheet | None, layout: str | None
) -> tuple[type[Input], list[str]]:
    """Each file could be an image, or each folder a case of this kind."""
    image, folders = input_kinds()[0], collections.defaultdict(list)
    if _are_labelled_singly(Catalogue(pd.DataFrame({"file": files}, dtype=object), root), sheet, layout):
        return image, []
    for file in files:
        folders[file.rpartition("/")[0]].append(root / file)
    faults = {}
    for folder, parts in _spread(list(folders.items()), _FOLDERS_OPENED):
        fault, strays = kind.judge_parts(parts)
        if len(strays) < len(parts):
            faults[folder] = fault
    causes = [f"{folder} {fault}" for folder, fault in sorted(faults.items()) if fault]
    if len(causes) == len(faults):
        return image, [
            f"Each file is one image, since the folders are no {kind.noun}s: {cause}." for cause in causes[:1]
        ]
    if 2 * len(causes) < len(faults):
        return kind, [f"Each folder of slices is one {kind.noun}. To make each slice a case, give --read-as image."]
    raise InputError(
        f"{root}: some folders could each be one {kind.noun}, but many cannot. {'. '.join(causes[:8])}. Give "
        f"--read-as {kind.kind} to skip those, or --read-as image to make each slice a case."
    )


def _are_labelled_singly(catalogue: Catalogue, sheet: Sheet | None, layout: str | None) -> bool:
    """Whether rows name files, or the files lie straight in their class's folder."""
    files = catalogue.table.file
    folders = files.str.rpartition("/")[0]
    if sheet is None:
        with contextlib.suppress(InputError):  # reading the folder will say what is unclear
            read_layout(catalogue, layout)
            return "label" not in catalogue.table or (catalogue.table.label == folders.str.rpartition("/")[2]).all()
        return False
    rows = folder_rows(
        catalogue, FileIndex(files), sheet.table, sheet.named, sheet.path.name if sheet.path else "The table"
    )
    if rows is None:
        return True
    named, sizes = rows[1].str.rpartition("/")[0], folders.value_counts()
    by_row = named.groupby([named.index, named]).size()
    return bool((by_row.to_numpy() < sizes[by_row.index.get_level_values(1)].to_numpy()).any())
