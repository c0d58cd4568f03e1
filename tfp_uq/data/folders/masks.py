"""Segmentation masks, which many public sets keep beside their images and which are neither cases nor a class."""

from __future__ import annotations

import collections
import re

import numpy as np

from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.errors import InputError, Unreadable
from tfp_uq.inputs.input import Input

_MASK_WORD = re.compile(r"(?<![a-z])(masks?|segs?|segmentations?|gt|ground[ _-]?truth|annotations?)(?![a-z])")
_WITH_ENDING = re.compile(r"(.+?)([ _.-][a-z][a-z_ -]*)\d*")
_LOOKED_AT = 5
_MOST_GROUPS = 10
_FLAT, _UTTERLY_FLAT = 0.9, 0.98  # the share of an image that its few commonest values fill


def set_masks_aside(catalogue: Catalogue, rule: Input, *, is_told: bool) -> None:
    """Skip files that are masks by both name and pixels. Where that is doubtful, a sheet or a layout must tell."""
    files = catalogue.table.file.tolist()
    twins = _twins(files)
    named = collections.defaultdict(list)
    for file in files:
        if word := _MASK_WORD.search(file.casefold()):
            named[word[1]].append(file)
    suspects = {file for group in named.values() for file in group}

    def are_masks(group: list[str], least: float = _FLAT) -> bool:
        if not _flatness(catalogue, group, rule) > least:
            return False
        members = suspects.union(group)
        return _flatness(catalogue, [file for file in files if file not in members], rule) <= _FLAT

    masks = {file for group in named.values() if are_masks(group) for file in group}
    if masks:
        catalogue.drop(catalogue.table.file.isin(masks), "is a segmentation mask, by its name and its pixels")
        catalogue.warnings.append(f"{len(masks):,} files are segmentation masks, not cases, and were skipped.")
    doubtful = suspects.intersection(file for group in twins for file in group) - masks
    by_folder = collections.defaultdict(list)
    for file in files:
        by_folder[("/" + file).rsplit("/", 2)[-2]].append(file)
    for group in sorted([*twins, *by_folder.values()], key=len, reverse=True)[:_MOST_GROUPS]:
        if 2 < len(group) < len(files) and suspects.isdisjoint(group) and are_masks(group, _UTTERLY_FLAT):
            doubtful.update(group)
    if doubtful and not is_told:
        raise InputError(
            f"{len(doubtful):,} files, such as {min(doubtful)}, may be segmentation masks, by their names or their few "
            "shades. If they are, move them out of the folder. If they are cases, say so with --layout, such as "
            "--layout class, or list the cases in a sheet."
        )


def _twins(files: list[str]) -> list[list[str]]:
    """Files that are named after another, grouped by the folder or the ending that sets them apart."""
    places = [(file, *("//" + file.casefold()).rsplit("/", 2)[1:]) for file in files]
    stems = collections.Counter(name.rsplit(".", 1)[0] for _, _, name in places)
    groups = collections.defaultdict(list)
    for file, folder, name in places:
        stem = name.rsplit(".", 1)[0]
        ending = _WITH_ENDING.fullmatch(stem)
        if ending and ending[1] in stems:
            groups[ending[2]].append(file)
        elif stems[stem] > 1:
            groups[folder + "/"].append(file)
    return list(groups.values())


def _flatness(catalogue: Catalogue, files: list[str], rule: Input) -> float:
    """The share of an image that a few values fill, for some of these. NaN if none can be read."""
    shares = []
    for file in files[:: max(len(files) // _LOOKED_AT, 1)][:_LOOKED_AT]:
        try:
            values = rule.picture(rule.decode(str(catalogue.root / file), file))
        except Unreadable:
            continue
        step = max(min(values.shape[:2]) // 128, 1)
        counts = np.unique(values[::step, ::step, 0], return_counts=True)[1]
        shares.append(np.sort(counts)[-6:].sum() / counts.sum())
    return float(np.median(shares)) if shares else np.nan
