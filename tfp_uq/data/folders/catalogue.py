"""What is known of a data set before any image is opened, and finding its files."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.input import Input
from tfp_uq.io.manifest import MANIFEST, written_in

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "dicomdir"}
_IDC_SECOND_COPY = "IDC_regular_ps50_idx5/"
NO_FILE = "(no file)"  # stands in an empty folder that is a case, so that the case gets its row
IDC_NAME = r"(?:^|/)(?P<patient>[^/_]+)_idx\d+_x(?P<x>\d+)_y(?P<y>\d+)_class(?P<label>\d)\.\w+$"


@dataclasses.dataclass
class Catalogue:
    """A table with `file` and, as text where known, `label`, `patient`, `part` and the user's own columns."""

    table: pd.DataFrame
    root: Path = Path()
    skipped: list[dict[str, str]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    augment: str = "none"
    is_folder: bool = False  # whether the files were found by searching `root`
    matrix: np.ndarray | None = None  # labels that came as a column of 1, 0 and -1 for each name
    unlabelled: int = 0
    sample_fault: str = ""
    named_folders: dict[str, str] = dataclasses.field(default_factory=dict)  # by file, the folder that its row names

    def skip(self, file: str, reason: str) -> None:
        self.skipped.append({"file": file, "reason": reason})

    def drop(self, unwanted: pd.Series, reason: str) -> None:
        for file in self.table.file[unwanted]:
            self.skip(file, reason)
        self.table = self.table[~unwanted].reset_index(drop=True)


def find_images(root: Path, rule: Input) -> Catalogue:
    """Every image under a folder, in a fixed order, and a reason for each other file."""
    catalogue = Catalogue(pd.DataFrame(), root, is_folder=True)
    files, visited, ours = [], set(), set[str]()
    top, by_folder = root.resolve(), rule.grouping and rule.grouping.depth is not None

    def unreadable(error: OSError) -> None:
        catalogue.skip(os.path.relpath(error.filename, root), f"cannot be read ({error.strerror})")

    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=unreadable):
        prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
        if (real := os.path.realpath(folder)) in visited:
            catalogue.skip(prefix, "is a link to a folder that was already read")
            if not Path(real).is_relative_to(top):
                catalogue.warnings.append("Several links lead to one folder. It was read once, under one link's name.")
            subfolders.clear()
            continue
        visited.add(real)
        ours.update(prefix + name for name in written_in(Path(folder)))
        for name in sorted(set(filter(is_system_name, subfolders + names)) - {MANIFEST}):
            catalogue.skip(prefix + name, "is a hidden or system file")
        subfolders[:] = sorted(name for name in subfolders if not is_system_name(name))
        if links := {name: Path(folder, name) for name in subfolders if os.path.islink(os.path.join(folder, name))}:
            for name, link in links.items():
                if _leads_back(link, top):
                    catalogue.skip(f"{prefix}{name}/", "is a link to a folder that is read under its own name")
                    subfolders.remove(name)
            ranks = _link_ranks(links)
            subfolders.sort(key=lambda name: ranks.get(name, 0))
        for name in sorted(name for name in names if not is_system_name(name)):
            if not rule.reads(Path(folder, name)):
                catalogue.skip(prefix + name, f"is no {rule.noun} file")
            elif prefix + name in ours:
                catalogue.skip(prefix + name, "is a figure that tfp-uq wrote")
            else:
                files.append(prefix + name)
        if by_folder and not subfolders and not (files and files[-1].rpartition("/")[0] == prefix[:-1]):
            files.append(prefix + NO_FILE)

    files = _with_parts_as_folders(catalogue, files, rule.alone)
    known = set(files)
    copies = {name for name in files if _IDC_SECOND_COPY in name and name.replace(_IDC_SECOND_COPY, "", 1) in known}
    if copies:
        catalogue.skip(_IDC_SECOND_COPY, f"is the archive's second copy of {len(copies):,} images")
    if not files:
        others = [entry["file"] for entry in catalogue.skipped]
        raise InputError(f"{root}: no {rule.noun}s in this folder" + (f", only {listing(others)}." if others else "."))
    catalogue.table = pd.DataFrame({"file": [name for name in files if name not in copies]}, dtype=object)
    return catalogue


def _with_parts_as_folders(catalogue: Catalogue, files: list[str], rule: Input) -> list[str]:
    cases, folders = [], collections.defaultdict(list)
    for file in files:
        if rule.is_part(path := catalogue.root / file):
            folders[file := file.rpartition("/")[0] or "."].append(path)
        cases.append(file)
    for parts in folders.values():
        for path, reason in rule.judge_parts(parts)[1].items():
            catalogue.skip(path.relative_to(catalogue.root).as_posix(), reason)
    return list(dict.fromkeys(cases))


def _leads_back(link: Path, top: Path) -> bool:
    target = link.resolve()
    is_inside = target.is_relative_to(top) and not any(map(is_system_name, target.relative_to(top).parts))
    return is_inside or top.is_relative_to(target)


def _link_ranks(links: dict[str, Path]) -> dict[str, int]:
    """Of links to one folder, that with the folder's own name goes first, and a link to a link goes last."""
    shared = collections.Counter(link.resolve() for link in links.values())
    return {
        name: (link.resolve().name != name) + (link.parent / link.readlink()).is_symlink()
        for name, link in links.items()
        if shared[link.resolve()] > 1
    }


def drop_linked_images(catalogue: Catalogue) -> None:
    """A link to an image that is here already would give it a second label."""
    paths = catalogue.table.file.map(lambda file: os.path.join(catalogue.root, file))
    if (is_link := paths.map(os.path.islink)).any():
        targets = paths.map(os.path.realpath)
        catalogue.drop(is_link & targets.isin(targets[~is_link]), "is a link to a file that is read under its own name")


def folders_of(file: str) -> tuple[str, ...]:
    return tuple(file.replace(_IDC_SECOND_COPY, "").split("/")[:-1])


def read_names(catalogue: Catalogue, patient_pattern: str | None) -> None:
    """Add what file names say: patients by the user's pattern, and the IDC collection's coordinates."""
    table = catalogue.table
    if len(table) and re.search(IDC_NAME, table.file.iloc[0]):
        fields = table.file.str.extract(IDC_NAME)
        if fields.notna().all(axis=None):
            table["x"], table["y"] = fields.x.astype(int), fields.y.astype(int)
            for name in ("patient", "label"):
                if name not in table:
                    table[name] = fields[name]
                    catalogue.notes.append(f"Each image's {name} was read from its IDC file name.")
            catalogue.augment = "stain"
    if patient_pattern is None:
        return
    try:
        pattern = re.compile(patient_pattern)
    except re.error as error:
        raise InputError(f"--patient-pattern '{patient_pattern}' is not a regular expression: {error}.") from None
    matches = [pattern.search(file.rsplit("/", 1)[-1]) or pattern.search(file) for file in table.file]
    if unmatched := [file for file, match in zip(table.file, matches, strict=True) if not match]:
        raise InputError(f"--patient-pattern '{patient_pattern}' does not match {listing(unmatched)}.")
    group = pattern.groupindex.get("patient", min(pattern.groups, 1))
    table["patient"] = [match[group] or "" for match in matches if match]


def is_system_name(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _SYSTEM_NAMES
