"""Giving each slide in a folder its outlines and its patient."""

from __future__ import annotations

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tfp_uq.data.annotations.regions import Regions
from tfp_uq.data.audit import OF_THE_SPLIT
from tfp_uq.data.folders.catalogue import Catalogue, folders_of, read_names
from tfp_uq.data.folders.layouts import read_layout, read_parts
from tfp_uq.data.folders.reading import Sheet
from tfp_uq.errors import InputError, Notice, Unreadable, listing
from tfp_uq.inputs.slide.slide import PICTURES, SCANNERS, TIFFS
from tfp_uq.io.manifest import written_in
from tfp_uq.io.names import same_form

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader

_OF_SLIDES, _OF_OUTLINES = (*SCANNERS, *TIFFS, *PICTURES), (".geojson", ".json")
_FIRST_NUMBER = r"^(.*?\d[^\W_]*)[\W_]"


def outlined_slides(root: Path, annotations: Path) -> tuple[Catalogue, dict[str, Regions]]:
    """The slides that have a file of outlines that can be read. The others are listed as skipped."""
    if not annotations.is_dir():
        raise InputError(f"{annotations}: --annotations must be a folder with a GeoJSON file for each slide.")
    if not (slides := _files_in(root, _OF_SLIDES)):
        raise InputError(f"{root}: --annotations needs a folder of slides, and there is none here.")
    catalogue = Catalogue(pd.DataFrame({"file": slides}, dtype=object), root, is_folder=True, augment="stain")
    by_name, files, regions = collections.defaultdict(list), collections.defaultdict(list), {}
    for slide in slides:
        for name in _names_of(slide):
            by_name[name].append(slide)
    for file in _files_in(annotations, _OF_OUTLINES):
        bare = Path(file).with_suffix("")
        owners = by_name.get(same_form(f"/{bare.as_posix()}")) or by_name.get(same_form(bare.name), [])
        if len(owners) > 1:
            raise InputError(f"{file} could outline {listing(owners)}. Name it with its slide's folder and extension.")
        if not owners:
            catalogue.skip(file, "is named after no slide")
        for slide in owners:
            files[slide].append(file)
    for slide in slides:
        if len(files[slide]) > 1:
            raise InputError(f"{slide} has several files of outlines: {listing(files[slide])}. Keep one.")
        try:
            if not files[slide]:
                raise Unreadable(slide, "has no GeoJSON file of its name")
            regions[slide] = Regions.read(annotations / files[slide][0])
        except Unreadable as error:
            catalogue.skip(slide, error.reason)
    if not regions:
        reasons = listing((f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped[::-1]), 3)
        raise InputError(f"{annotations} has outlines for none of the slides: {reasons}.")
    catalogue.table = pd.DataFrame({"file": list(regions)}, dtype=object)
    return catalogue, regions


def add_patients(
    catalogue: Catalogue, sheet: Sheet | None, reader: LabelReader, layout: str | None, pattern: str | None
) -> None:
    """A slide whose patient is not known stands for one, unless its folder or its name suggests otherwise."""
    if layout is None:
        folders = set(read_parts(catalogue))
    else:
        read_layout(catalogue, layout)
    if sheet is not None:
        sheet.join(catalogue, reader, needs_labels=False)
    read_names(catalogue, pattern)
    table = catalogue.table
    known = table.get("patient", pd.Series("", table.index, object)).fillna("")
    names = table.file.map(lambda file: Path(file).with_suffix("").as_posix())
    if not known.any():
        if layout is None and len(folders) > 1 and names.map(folders_of).duplicated().any():
            raise InputError(
                "The slides lie in several folders. If those are patients, give --layout patient, and if not, "
                "--layout '*'. A sheet (--labels) or --patient-pattern can also name the patients."
            )
        starts = names.map(os.path.basename).str.extract(_FIRST_NUMBER)[0]
        if starts.nunique() > 1 and len(alike := names[starts.duplicated(keep=False) & starts.notna()]):
            raise InputError(
                f"Some slides are named alike ({listing(alike, 4)}), and those of one patient must stay together. Give "
                f"a sheet of slides and patients with --labels, or a --patient-pattern such as '{_FIRST_NUMBER}'. If "
                "each slide is of another patient, give --patient-pattern '.*'."
            )
    if lacking := int((known == "").sum()):
        text = (
            f"No patient is known for {lacking:,} of the slides, so each counts as one. If a patient has several, "
            "results will look better than they are: give their patients with --labels or --patient-pattern."
        )
        catalogue.warnings.append(Notice(text, OF_THE_SPLIT))
    table["patient"] = known.where(known != "", names)


def _files_in(root: Path, suffixes: Sequence[str]) -> list[str]:
    files = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        own = {name for name in names if name.lower().endswith(tuple(suffixes)) and not name.startswith(".")}
        files += [Path(folder, name).relative_to(root).as_posix() for name in own - written_in(Path(folder))]
    return sorted(files)


def _names_of(slide: str) -> set[str]:
    """Its name and its path, with and without its extension. QuPath drops both parts of .ome.tif."""
    bare = Path(slide).with_suffix("").as_posix()
    paths = (slide, bare, bare.removesuffix(".ome"))
    return {same_form(name) for path in paths for name in (f"/{path}", Path(path).name)}
