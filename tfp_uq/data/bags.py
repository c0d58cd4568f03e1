"""Gathering a catalogue's files into bags: one for each value of a column, or for each folder."""

from __future__ import annotations

import dataclasses
import os
import posixpath
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from tfp_uq.data.folders.catalogue import NO_FILE, Catalogue
from tfp_uq.data.source import Source
from tfp_uq.data.units import column_named, forms_of, unit_numbers
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.bag.bag import Bag
from tfp_uq.inputs.bag.members import Members
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.input import Grouping, Input
from tfp_uq.inputs.vector.vector import Vector
from tfp_uq.io.tables import as_text

_OF_A_BAG = {"label": "labels", "patient": "patients", "part": "parts of the split"}


def as_bags(catalogue: Catalogue, rule: Input, per: str | None) -> Bag:
    """What `--bags` makes of files that `rule` would read one by one."""
    if not isinstance(rule, Bag | Vector | Preprocessing):
        raise InputError(f"--bags gathers images, slides or vectors, not {rule.noun}s.")
    bag, table = Bag(members=Members(rule if isinstance(rule, Preprocessing) else None)), catalogue.table
    catalogue.augment = "none"
    if per is not None:
        catalogue.notes.append(f"The files of each '{per}' are one bag.")
        return dataclasses.replace(bag, per=per)
    if catalogue.named_folders:
        depths = [file.count("/") - catalogue.named_folders[file].count("/") - 1 for file in table.file]
        catalogue.notes.append("Each folder that a row names is one bag.")
        return dataclasses.replace(bag, depth=max(depths) if len(set(depths)) == 1 else -1)
    if isinstance(rule, Bag):
        return bag
    if table.file.map(posixpath.dirname).nunique() > table.filter(["label", "part"]).value_counts().size:
        catalogue.notes.append("The files in each folder are one bag.")
        return dataclasses.replace(bag, depth=0)
    if getattr(rule, "mpp", None) is None:
        raise InputError(
            "--bags needs to know which files belong together. Put each bag in a folder of its own, or name the "
            "sheet's column with --per. If each file is a whole slide, give its microns per pixel with --mpp."
        )
    return Bag(members=Members(cuts_pictures=True))


def array_of_bags(array: np.ndarray, per: str | None) -> type[Bag]:
    if array.ndim != 3 or per is not None:
        raise InputError("Give bags as one array shaped [bag, member, feature], or as a list of (n, d) arrays.")
    return Bag


def gathered(catalogue: Catalogue, grouping: Grouping, *, is_training: bool) -> Source:
    """The catalogue's rows become bags. Outside training, a value on which a bag's files differ is left empty."""
    table = catalogue.table.drop(columns=["x", "y"], errors="ignore")
    if grouping.per is not None:
        column = column_named(table, grouping.per, f"The files of each '{grouping.per}' are one bag")
        names = table[column].map(as_text).groupby(unit_numbers(table, grouping.per)).transform("first")
    else:
        names = table.file if grouping.depth is None else _folders(catalogue, grouping.depth)
    members = {name: list(files[~files.str.endswith(NO_FILE)]) for name, files in table.file.groupby(names, sort=False)}
    bags = pd.DataFrame({"file": list(members)}, dtype=object)
    for column, cells in table.drop(columns="file").items():
        known = cells[forms_of(cells) != ""]
        differs = pd.Series(forms_of(known), known.index).groupby(names).nunique() > 1
        if is_training and column in _OF_A_BAG and differs.any():
            raise InputError(
                f"The files of {differs.sum():,} bags have different {_OF_A_BAG[column]}: "
                f"{listing(differs.index[differs])}. Give all the files of a bag the same, or leave out --bags."
            )
        bags[column] = bags.file.map(known.groupby(names).first()[~differs]).astype(object).fillna("")
    if not is_training and grouping.per is None:
        paths = list(map(os.path.abspath, bags.file))
        shared = os.path.commonpath(list(map(os.path.dirname, paths)))
        bags["file"] = [os.path.relpath(path, shared).replace(os.sep, "/") for path in paths]
    catalogue.table = bags
    return Source(bags.file, catalogue.root, members=list(members.values()))


def _folders(catalogue: Catalogue, depth: int) -> pd.Series:
    files, named = catalogue.table.file, catalogue.named_folders
    if depth < 0 and not named:
        raise InputError("This study's bags were folders with folders in them. Name them in a sheet, with --labels.")

    def above(file: str, levels: int) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(file), *[".."] * levels))

    if named:
        return files.map(named)
    bags = {above(file, depth) for file in files if not file.endswith(NO_FILE)}
    if mixed := bags & {parent.as_posix() for bag in bags for parent in PurePosixPath(bag).parents}:
        raise InputError(
            f"{listing(sorted(str(catalogue.root / folder) for folder in mixed))} holds files, and also folders with "
            "files, so it is not clear what a bag is. Name the bags' folders in a sheet, with --labels."
        )
    return files.map(lambda file: above(file, depth if above(file, depth) in bags else 0))
