"""Opening every case once, to find what would spoil a study."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.data.sheets.label_checks import label_warnings
from tfp_uq.data.source import Source
from tfp_uq.data.splitting import without_leaks
from tfp_uq.errors import Notice, Unreadable, listing
from tfp_uq.inputs.input import Input, Inspection
from tfp_uq.io.names import PARTS
from tfp_uq.io.progress import bar

OF_THE_SPLIT = "split"  # the kind of notice that does not concern a set which is reported whole
_MOST_SKIPPED = 20


def no_patients(noun: str) -> Notice:
    return Notice(
        f"No patients are known, so the split is by {noun}. If a patient has several {noun}s, results will look "
        "better than they are: give --patient-column, --patient-pattern or --layout.",
        OF_THE_SPLIT,
    )


@dataclasses.dataclass(frozen=True)
class Audit:
    """What training will see. `copies` lists each group of exact copies, with its labels.

    `near_copies` lists the files that show one picture, mirrored or saved again. `leaks` are what a given split has on
    two sides, which `split` mends. `unlabelled` counts the images that were skipped for that cause, and
    `sample_fault` says why the others cannot certify a rule, if they cannot.
    """

    images: int
    patients: int
    classes: dict[str, int]
    patients_by_class: dict[str, int]
    images_per_patient: dict[str, float]
    parts: dict[str, int]
    sizes: dict[str, int]
    depths: dict[str, int]
    duplicate_groups: int
    conflicting_groups: int
    copies: list[dict[str, Any]]
    leaks: dict[str, list[str]]
    skipped: list[dict[str, str]]
    notes: list[str]
    warnings: list[str]
    near_copies: list[list[str]] = dataclasses.field(default_factory=list)
    unlabelled: int = 0
    sample_fault: str = ""
    noun: str = "image"  # what `images` counts

    def unsplit(self) -> Audit:
        """For a set that is reported whole."""
        return dataclasses.replace(
            self, warnings=[text for text in self.warnings if Notice.of(text).kind != OF_THE_SPLIT]
        )

    def __str__(self) -> str:
        def counts(counted: dict[str, int], limit: int = 6) -> str:
            return listing((f"{name} ({count:,})" for name, count in counted.items()), limit)

        title = f"{self.noun.capitalize()}s:"
        lines = [f"{title:<9} {self.images:,}", *[f"Classes:  {counts(self.classes, 30)}"] * bool(self.classes)]
        if self.patients:
            spread = "{fewest:g} to {most:g} {0}s each, median {median:g}".format(self.noun, **self.images_per_patient)
            spread = f"one {self.noun} each" if self.images_per_patient["most"] == 1 else spread
            by_class = f"; by class {counts(self.patients_by_class, 30)}" * bool(self.classes)
            lines.append(f"Patients: {self.patients:,}, with {spread}{by_class}")
        if self.parts:
            lines.append(f"Split:    as given: {counts(self.parts)}")
        lines += [f"Sizes:    {counts(self.sizes)}", f"Depths:   {counts(self.depths)}"]
        lines.append(f"Copies:   {self.duplicate_groups:,} groups, {self.conflicting_groups:,} with conflicting labels")
        conflicts = [group for group in self.copies if group["conflicting"]]
        for group in conflicts[:5]:
            lines.append("  " + listing(map("{} ({})".format, group["files"], group["labels"])))
        if self.near_copies:
            lines.append(f"Near copies: {len(self.near_copies):,} groups, mirrored or saved again; each stays together")
            lines += [f"  {listing(files)}" for files in self.near_copies[:3]]
        lines.append(f"Skipped:  {len(self.skipped):,}")
        lines += [f"  {entry['file']} {entry['reason']}" for entry in self.skipped[:_MOST_SKIPPED]]
        if len(self.skipped) > _MOST_SKIPPED or len(conflicts) > 5 or len(self.near_copies) > 3:
            lines.append("`tfp-uq audit --json` lists every copy and skipped file.")
        return "\n".join([*lines, *self.notes, *(f"Warning: {warning}" for warning in self.warnings)])


def inspect(source: Source, rule: Input) -> list[Inspection | Unreadable]:
    def one(row: int) -> Inspection | Unreadable:
        try:
            return rule.inspect(source.decoded(row, rule))
        except Unreadable as error:
            return error.with_traceback(None)

    inspections = []
    with bar(f"Checking {rule.noun}s", len(source.files), rule.noun) as progress:
        for inspection in source.map(one, range(len(source.files))):
            inspections.append(inspection)
            progress.update()
    return inspections


def summarise(
    catalogue: Catalogue, rule: Input, inspections: list[Inspection], class_names: tuple[str, ...], present: np.ndarray
) -> Audit:
    """`present` is `[image, class]`."""
    table, noun, warnings = catalogue.table, rule.noun, list(dict.fromkeys(catalogue.warnings))
    has = pd.DataFrame(present, table.index, list(class_names))
    classes = {name: int(has[name].sum()) for name in class_names}
    warnings += label_warnings(classes)
    if len(class_names) == 1:
        warnings.append("There is only one class, and training needs two. Are the labels in a sheet (--labels)?")
    named = table[table.patient != ""] if "patient" in table else table.iloc[:0].assign(patient="")
    per_patient = named.patient.value_counts()
    if named.empty:
        warnings.append(no_patients(noun))
    elif len(named) < len(table):
        warnings.append(f"{len(table) - len(named):,} {noun}s have no patient; each counts as a patient of its own.")

    copies = [
        {"files": list(group.file), "labels": list(group.label), "conflicting": group.label.nunique() > 1}
        for _, group in table[table.digest.duplicated(keep=False)].groupby("digest", sort=False)
    ]
    conflicting = sum(group["conflicting"] for group in copies)
    if conflicting:
        warnings.append(
            f"{conflicting:,} groups of exact copies carry different labels. Each counts as one case in a bound."
        )

    leaks = {"patients": _on_two_sides(named, "patient", "patient"), "images": _on_two_sides(table, "digest", "file")}
    if "part" in table and (moved := int((without_leaks(table) != table.part).sum())):
        text = (
            f"The given split leaks: some patients or copies lie in more than one part. So that none does, {moved:,} "
            f"{noun}s join their patient or copy in the earliest of train, validation, calibration and test."
        )
        warnings.append(Notice(text, OF_THE_SPLIT))
    near = table[table.copy_group != ""].groupby("copy_group", sort=False) if "copy_group" in table else ()
    sizes = collections.Counter(inspection.size for inspection in inspections)
    return Audit(
        images=len(table),
        patients=len(per_patient),
        classes=classes,
        patients_by_class={name: named.patient[has[name][named.index]].nunique() for name in class_names},
        images_per_patient={}
        if named.empty
        else {"fewest": int(per_patient.min()), "median": float(per_patient.median()), "most": int(per_patient.max())},
        parts={part: count for part in PARTS if "part" in table and (count := int((table.part == part).sum()))},
        sizes={"x".join(map(str, size[::-1])): count for size, count in sizes.most_common()},
        depths=dict(collections.Counter(inspection.depth for inspection in inspections).most_common()),
        duplicate_groups=len(copies),
        conflicting_groups=conflicting,
        copies=copies,
        leaks=leaks,
        skipped=catalogue.skipped,
        notes=catalogue.notes,
        warnings=warnings,
        near_copies=[list(group.file) for _, group in near],
        unlabelled=catalogue.unlabelled,
        sample_fault=catalogue.sample_fault,
        noun=noun,
    )


def _on_two_sides(table: pd.DataFrame, identity: str, shown: str) -> list[str]:
    if "part" not in table:
        return []
    return sorted(set(table[shown][table.groupby(identity).part.transform("nunique") > 1]))
