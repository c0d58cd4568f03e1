"""One entry point for every way that labelled images arrive."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import as_images, catalogue_arrays, is_one_hot, read_feed, read_npz
from tfp_uq.data.audit import Inspection, inspect, summarise
from tfp_uq.data.cases import Cases
from tfp_uq.data.codings import coding_of
from tfp_uq.data.copies import SIDE, near_copies
from tfp_uq.data.feeds import Feed, is_feed
from tfp_uq.data.findings import Findings
from tfp_uq.data.folders.catalogue import Catalogue, read_names
from tfp_uq.data.folders.reading import check_unread_sheets, open_sheet, read_folder
from tfp_uq.data.marks import count_unlabelled, sample_fault
from tfp_uq.data.names import class_order, same_form, unify
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.sheets.label_checks import check_are_classes
from tfp_uq.data.sheets.reading import join_sheet, listed_files, read_sheet
from tfp_uq.data.source import ImageSource
from tfp_uq.data.splitting import components
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.inputs.image.augmentation import check_augmentation
from tfp_uq.inputs.image.preprocessing import Intensity, Preprocessing, Size

_SIDES = (8, 224)  # bounds on the size chosen when none is given


def load(
    data: Any,
    labels: Any = None,
    *,
    patients: Any = None,
    file_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    patient_pattern: str | None = None,
    layout: str | None = None,
    class_names: Sequence[str] | None = None,
    size: Size | None = None,
    intensity: Intensity | None = None,
    frame: int | None = None,
    augment: str | None = None,
    encoding: str | None = None,
    mpp: float | None = None,
    multi_label: bool = False,
    healthy_class: str | Sequence[str] | None = None,
) -> Cases:
    """Find, check and label images. What was skipped, and why, is in the result's `audit`.

    Args:
        data: A folder, an `.npz` file, a DataFrame with a column of paths, an array of images,
            `(images, labels)`, or a `tf.data.Dataset`, `PyDataset` or generator of them, which is read into memory.
        labels: For a folder without class folders, a CSV, TSV or Excel sheet, or a DataFrame. For an
            array, one label for each image, or a matrix with a column for each of several labels.
        patients: For an array, one patient for each image.
        file_column, label_column, patient_column: The sheet's columns, where they are not obvious.
        patient_pattern: A regular expression whose first group finds the patient in a file's name.
        layout: The folder levels, where they are not obvious: `"patient/class"`, `"*/class"`, ...
        class_names: A trained model's classes, to number the labels as it does.
        size: What to stretch images to. By default their commonest size, at most 224 a side.
        intensity, frame: See `Preprocessing`. By default, images over 8 bits that use less than half of
            their depth get one range, fitted on the training part.
        augment: See `Cases.batches`. By default `"stain"` for the IDC collection, otherwise `"none"`.
        encoding: Of a CSV or TSV sheet that is not Unicode, such as `"cp1250"`.
        mpp: The files' microns per pixel. A study that knows it can be run over whole slides.
        multi_label: An image can have several labels: columns of 1 and 0, with -1 or an empty cell for unknown,
            or cells such as `A|B`. A matrix in which some row has two says so itself; `class_names` names its columns.
        healthy_class: With several labels, a column or name that means no finding, and so is no label.
    """
    preprocessing = Preprocessing(size, "window" if intensity is None else intensity, frame, mpp=mpp)
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    named = Columns(file_column, label_column, patient_column)
    findings = Findings.if_wanted(multi_label, class_names, healthy_class)
    if isinstance(data, str | Path) and Path(data).expanduser().is_dir():
        if patients is not None:
            raise InputError("`patients` is for arrays. For a folder, give a sheet, a `layout` or a `patient_pattern`.")
        array, sheet = None, open_sheet(labels, named, encoding, patient_pattern)
        catalogue = read_folder(Path(data).expanduser(), layout, class_names, for_sheet=sheet is not None, frame=frame)
        if sheet is not None:
            sheet.join(catalogue, findings=findings)
    else:
        array, catalogue = _catalogue(data, labels, patients, named, findings, class_names)
    if (matrix := catalogue.matrix) is not None and (findings or not is_one_hot(matrix)):
        findings = findings or Findings.if_wanted(((matrix == 1).sum(axis=1) > 1).any(), class_names, healthy_class)
        if findings is None:
            raise InputError(
                f"The labels are shaped {matrix.shape} and not one-hot. "
                "If an image can have several, give --multi-label."
            )
        headings = list(map(str, labels)) if isinstance(labels, pd.DataFrame) else None
        catalogue.table["label"] = findings.of_matrix(matrix, headings)
    if array is None:
        read_names(catalogue, patient_pattern)
    origin = str(data) if isinstance(data, str | Path) else "The data"
    if labels is None and array is None and not isinstance(data, pd.DataFrame):
        check_unread_sheets(catalogue, layout, class_names)
    if "label" not in catalogue.table:
        raise InputError(
            f"{origin} has no labels: put images in one folder for each class, or give a sheet with --labels."
        )

    source = ImageSource(catalogue.table.file, catalogue.root, array)
    if isinstance(data, str | Path):
        source.origin = Path(data).expanduser().resolve()
    inspections = _keep_usable(catalogue, source, frame, origin)
    table = catalogue.table
    _mark_near_copies(table, source, inspections, frame)
    for column, what in (("label", "Labels"), ("patient", "Patient IDs")):
        if column in table:
            table[column], merged = unify(table[column], what)
            catalogue.warnings += merged
    if "patient" in table and not table.patient.any():
        del table["patient"]
    names, truth = _coded(catalogue, class_names, findings, origin)
    coding = coding_of(names)
    if class_names is None and findings is None:
        check_are_classes(coding.counts(truth))
    coded = coding.column(truth)
    if augment is None and catalogue.augment != "none":
        catalogue.notes.append(
            "These are IDC tissue patches, which have no upright and whose staining differs between slides. So "
            "`train` flips them and varies their stains; --augment flips or --augment none changes that."
        )

    spans = np.full((len(source.files), 4), np.nan)
    spans[table.index] = [(found.low, found.high, *found.limits) for found in inspections]
    needs_range = intensity is None and any(not found.windowed and found.low <= found.high for found in inspections)
    return Cases(
        table.assign(label=pd.Series(coded, table.index, coded.dtype)),
        names,
        dataclasses.replace(preprocessing, size=preprocessing.size or _usual_size(inspections)),
        check_augmentation(augment or catalogue.augment),
        summarise(catalogue, inspections, names, coding.present(truth)),
        source,
        spans if needs_range else None,
    )


def _catalogue(
    data: Any, labels: Any, patients: Any, named: Columns, findings: Findings | None, class_names: Sequence[str] | None
) -> tuple[np.ndarray | None, Catalogue]:
    if isinstance(data, pd.DataFrame):
        sheet = read_sheet(data, named)
        catalogue = listed_files(sheet, named)
        join_sheet(catalogue, sheet, named, "the table", whole_paths=True, findings=findings)
        return None, catalogue
    if is_feed(data):
        return read_feed(Feed(data), labels, patients)
    if not isinstance(data, str | Path):
        array = as_images(data)
        return array, catalogue_arrays(array, labels, patients)

    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.suffix.lower() != ".npz" or labels is not None:
        raise InputError(f"{path}: expected a folder of images (with a sheet as --labels), or an .npz file alone.")
    if named != Columns():
        raise InputError("The column options describe a sheet, and an .npz file has none.")
    return read_npz(path, class_names)


def _keep_usable(catalogue: Catalogue, source: ImageSource, frame: int | None, origin: str) -> list[Inspection]:
    """Drop what cannot be used. The table's index stays the source's row."""
    table = catalogue.table
    parts = table.part if "part" in table else ["train"] * len(table)
    usable, catalogue.unlabelled = {}, count_unlabelled(table)
    catalogue.sample_fault = sample_fault(table)
    for row, (file, label, part, found) in enumerate(
        zip(table.file, table.label, parts, inspect(source, frame), strict=True)
    ):
        if not isinstance(found, Inspection):
            catalogue.skip(file, found.reason)
        elif not label:
            catalogue.skip(file, "has an empty label or no class folder")
        elif not part:
            catalogue.skip(file, "belongs to no part of the given split")
        else:
            usable[row] = found
    if not usable:
        reasons = listing((f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped[::-1]), 3)
        raise InputError(f"{origin} has no usable image: {reasons}.")
    catalogue.table = table.iloc[list(usable)].assign(digest=[found.digest for found in usable.values()])
    return list(usable.values())


def _mark_near_copies(table: pd.DataFrame, source: ImageSource, found: list[Inspection], frame: int | None) -> None:
    """Give the images of one picture a `copy_group`: the least of their digests."""
    source.sketches = np.zeros((len(source.files), SIDE, SIDE), np.uint8)
    source.sketches[table.index] = np.frombuffer(b"".join(each.sketch for each in found), np.uint8).reshape(
        -1, SIDE, SIDE
    )
    distinct = table.digest.drop_duplicates().sort_values()
    pairs = near_copies(source.sketches[distinct.index], lambda at: source.raster(distinct.index[at], frame).values)
    if len(pairs):
        groups = distinct.groupby(components(pairs.T, len(distinct)))
        names = groups.transform("first").where(groups.transform("size") > 1, "")
        table["copy_group"] = table.digest.map(dict(zip(distinct, names, strict=True)))


def _coded(
    catalogue: Catalogue, class_names: Sequence[str] | None, findings: Findings | None, origin: str
) -> tuple[tuple[str, ...], np.ndarray]:
    table = catalogue.table
    if findings is None:
        names = class_order(table.label) if class_names is None else _as_known(table, tuple(class_names), origin)
        return names, table.label.map({name: at for at, name in enumerate(names)}).to_numpy(int)
    coded = findings.coded(table.label, origin)
    catalogue.notes += findings.notes
    catalogue.warnings += findings.warnings
    return coded


def _as_known(table: pd.DataFrame, class_names: tuple[str, ...], origin: str) -> tuple[str, ...]:
    known = {same_form(name): name for name in class_names}
    if strangers := sorted(label for label in set(table.label) if same_form(label) not in known):
        raise InputError(
            f"{origin} has classes that the model does not: {listing(strangers)}. It knows {listing(class_names, 20)}."
            + did_you_mean(strangers[0], class_names)
        )
    table["label"] = table.label.map({label: known[same_form(label)] for label in set(table.label)})
    return class_names


def _usual_size(inspections: list[Inspection]) -> tuple[int, int]:
    height, width = collections.Counter(found.size for found in inspections).most_common(1)[0][0]
    if max(height, width) > _SIDES[1]:
        return _SIDES[1], _SIDES[1]
    return max(height, _SIDES[0]), max(width, _SIDES[0])
