"""One entry point for every way that labelled images arrive."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import as_images, catalogue_arrays, is_one_hot, kind_of, read_feed, read_npz
from tfp_uq.data.audit import inspect, summarise
from tfp_uq.data.bags import array_of_bags, as_bags, gathered
from tfp_uq.data.cases import Cases
from tfp_uq.data.covariates import beside_array, with_covariates
from tfp_uq.data.feeds import Feed, is_feed
from tfp_uq.data.folders.catalogue import Catalogue, read_names
from tfp_uq.data.folders.kinds import kind_in, kind_named
from tfp_uq.data.folders.reading import check_unread_sheets, open_sheet, read_folder
from tfp_uq.data.marks import count_unlabelled, sample_fault
from tfp_uq.data.patients import add_stated_patients
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.sheets.reading import join_sheet, listed_files, read_sheet
from tfp_uq.data.source import Source
from tfp_uq.data.splitting import components
from tfp_uq.data.units import with_units
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.feeding import are_ragged
from tfp_uq.inputs.image.preprocessing import Intensity, Size
from tfp_uq.inputs.input import Input, Inspection, input_kinds
from tfp_uq.io.names import unify
from tfp_uq.io.tables import as_text
from tfp_uq.tasks import task_for
from tfp_uq.tasks.kinds import take_kind

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader


def load(
    data: Any,
    labels: Any = None,
    *,
    patients: Any = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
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
    spacing: float | None = None,
    read_as: str | None = None,
    bags: bool = False,
    per: str | None = None,
    annotations: str | Path | None = None,
    outside: str | None = None,
    multi_label: bool = False,
    continuous: bool = False,
    healthy_class: str | Sequence[str] | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    keep_labels: str | Sequence[str] | None = None,
    covariates: Any = (),
    **other_tasks: bool,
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
        augment: See `Cases.batches`. By default `"stain"` for IDC, `"shifts"` for volumes, otherwise `"none"`.
        encoding: Of a CSV or TSV sheet that is not Unicode, such as `"cp1250"`.
        mpp: The files' microns per pixel. A study that knows it can be run over whole slides. Slides are cut into
            tiles of `size` pixels at this scale: by default, 224 at 0.5.
        spacing: For volumes, the side of a voxel in millimetres. By default, that which gives about `size` cubed.
        read_as: What a folder's cases are, where that is not obvious: `"image"`, `"volume"`, `"vector"` or `"bag"`.
        bags: A label belongs to all the files of a folder, or of a value of the column `per`. Slides, files of
            `(n, d)` features, and a list of such arrays that differ in `n` are bags without it.
        per: Without `bags`, a column whose units the split keeps whole.
        annotations: For a folder of slides, one of QuPath's GeoJSON files, each named after its slide. The cases are
            then the tiles that its regions label, and a sheet gives only the slides' patients and other columns.
        outside: With `annotations`, the class of tissue that no region touches. By default it is left out.
        multi_label: An image can have several labels: columns of 1 and 0, with -1 or an empty cell for unknown,
            or cells such as `A|B`. A matrix in which some row has two says so itself; `class_names` names its columns.
        continuous: The label is a number, such as an age.
        healthy_class: With several labels, a column or name that means no finding, and so is no label.
        unknown_labels: Labels that mean "not known", such as `-1`. Their images are skipped.
        keep_labels: Labels that are classes, though they sound like "not known".
        covariates: Columns of the sheet that the model also reads. For an array, a DataFrame of them.
    """
    flags = {"multi_label": multi_label, "continuous": continuous, **other_tasks}
    reader = task_for(class_names, take_kind(flags)).label_reader(healthy_class)
    reader.expect(unknown_labels, keep_labels)
    if flags:
        raise InputError(f"Unknown setting {listing(flags)}.")
    given = {"size": size, "intensity": intensity, "frame": frame, "mpp": mpp, "spacing": spacing}
    options = {name: value for name, value in given.items() if value is not None}
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    named = Columns(file_column, cast(str | None, label_column), patient_column)
    array: np.ndarray | None
    rule: Input
    if annotations is not None and bags:
        raise InputError("--annotations labels tiles, and --bags whole slides or folders. Give one of them.")
    if annotations is not None:
        from tfp_uq.data.annotations.tiles import read_annotated  # the readers of slides are slow to import

        sheet = open_sheet(labels, named, encoding, patient_pattern)
        array, catalogue, rule = read_annotated(
            data, annotations, outside, sheet, reader, layout, patient_pattern, options
        )
    elif outside is not None:
        raise InputError("--outside needs --annotations.")
    elif isinstance(data, str | Path) and (root := Path(data).expanduser()).is_dir():
        if patients is not None:
            raise InputError("`patients` is for arrays. For a folder, give a sheet, a `layout` or a `patient_pattern`.")
        sheet = open_sheet(labels, named, encoding, patient_pattern)
        kind, notes = (kind_named(read_as), []) if read_as else kind_in(root, sheet, layout, frame=frame, bags=bags)
        array, rule = None, kind.from_options(**options)
        catalogue = read_folder(root, rule, layout, class_names, for_sheet=sheet is not None)
        catalogue.notes += notes
        if sheet is not None:
            sheet.join(catalogue, reader)
    else:
        bags = bags or are_ragged(data)
        array, catalogue = _catalogue(data, labels, patients, named, reader)
        kind = _kind_of_files(catalogue) if array is None else array_of_bags(array, per) if bags else kind_of(array)
        rule = kind.from_options(**options)
    if (matrix := catalogue.matrix) is not None and not (reader.reads_folders and is_one_hot(matrix)):
        reader, headings = (
            reader.for_matrix(matrix),
            list(map(str, labels)) if isinstance(labels, pd.DataFrame) else None,
        )
        catalogue.table["label"] = reader.of_matrix(matrix, headings)
    if array is None:
        read_names(catalogue, patient_pattern)
    origin = str(data) if isinstance(data, str | Path) else "The data"
    if labels is None and array is None and not isinstance(data, pd.DataFrame):
        check_unread_sheets(catalogue, layout, class_names)
    if "label" not in catalogue.table:
        raise InputError(
            f"{origin} has no labels: put {rule.noun}s in one folder for each class, or give a sheet with --labels."
        )

    catalogue.table["label"] = reader.screened(catalogue.table.label, origin)
    if array is None:
        rule = as_bags(catalogue, rule, per) if bags else rule
        rule = rule.for_files([catalogue.root / file for file in catalogue.table.file], options)
    if rule.grouping and array is None:
        source = gathered(catalogue, rule.grouping, is_training=True)
    else:
        source = Source(catalogue.table.file, catalogue.root, array)
    source.sheet = beside_array(covariates, source) if isinstance(covariates, pd.DataFrame) else catalogue.table
    if isinstance(data, str | Path):
        source.origin = Path(data).expanduser().resolve()
    inspections = _keep_usable(catalogue, source, rule, origin)
    table = catalogue.table
    mark_near_copies(table, source, rule)
    for column, what in (("label", "Labels"), ("patient", "Patient IDs")):
        if column in table:
            table[column], merged = unify(table[column], what)
            catalogue.warnings += merged
    catalogue.notes += add_stated_patients(table, inspections)
    if "patient" in table and not table.patient.any():
        del table["patient"]
    task, truth = reader.coded(table.label, origin)
    catalogue.notes += reader.notes
    catalogue.warnings += reader.warnings
    coded, table["label"] = task.coding.column(truth), list(map(as_text, task.coding.texts(truth)))
    if augment is None and catalogue.augment != "none":
        catalogue.notes.append(
            "These are patches of tissue, which have no upright and whose staining differs between slides. So "
            "`train` flips them and varies their stains; --augment flips or --augment none changes that."
        )

    cases = Cases(
        table.assign(label=pd.Series(coded, table.index, coded.dtype)),
        task,
        with_covariates(rule.settled(inspections), covariates, source.sheet, catalogue, task, truth),
        rule.augmentation(augment or (catalogue.augment if catalogue.augment != "none" else None)),
        summarise(catalogue, rule, inspections, task.coding.choices, task.coding.present(truth)),
        source,
        intensity is None,
    )
    return cases if bags else with_units(cases, per)


def _kind_of_files(catalogue: Catalogue) -> type[Input]:
    kinds, files = input_kinds(), catalogue.table.file
    return next((kind for kind in kinds if any(kind.is_file(Path(file)) for file in files)), kinds[0])


def _catalogue(
    data: Any, labels: Any, patients: Any, named: Columns, reader: LabelReader
) -> tuple[np.ndarray | None, Catalogue]:
    if isinstance(data, pd.DataFrame):
        sheet = read_sheet(data, named)
        catalogue = listed_files(sheet, named)
        join_sheet(catalogue, sheet, named, "the table", reader, whole_paths=True)
        return None, catalogue
    if is_feed(data):
        return read_feed(Feed(data, has_classes=reader.reads_classes), labels, patients)
    if not isinstance(data, str | Path):
        array = as_images(data)
        return array, catalogue_arrays(array, labels, patients)

    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.suffix.lower() != ".npz" or labels is not None:
        raise InputError(
            f"{path}: expected a folder with a file for each case (and a sheet as --labels), or an .npz file alone."
        )
    if named != Columns():
        raise InputError("The column options describe a sheet, and an .npz file has none.")
    return read_npz(path, reader.known)


def _keep_usable(catalogue: Catalogue, source: Source, rule: Input, origin: str) -> list[Inspection]:
    """Drop what cannot be used. The table's index stays the source's row."""
    table = catalogue.table
    parts = table.part if "part" in table else ["train"] * len(table)
    usable, catalogue.unlabelled = source.found, count_unlabelled(table)
    catalogue.sample_fault = sample_fault(table)
    for row, (file, label, part, found) in enumerate(
        zip(table.file, table.label, parts, inspect(source, rule), strict=True)
    ):
        if not isinstance(found, Inspection):
            catalogue.skip(file, found.reason)
        elif not label:
            catalogue.skip(file, "has an unknown or empty label, or no class folder")
        elif not part:
            catalogue.skip(file, "belongs to no part of the given split")
        else:
            usable[row] = found
    if not usable:
        reasons = listing((f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped[::-1]), 3)
        raise InputError(f"{origin} has no usable {rule.noun}: {reasons}.")
    catalogue.table = table.iloc[list(usable)].assign(digest=[found.digest for found in usable.values()])
    return list(usable.values())


def mark_near_copies(table: pd.DataFrame, source: Source, rule: Input) -> None:
    """Give the images of one picture a `copy_group`: the least of their digests."""
    distinct = table.digest.drop_duplicates().sort_values()
    found = [source.found[row] for row in distinct.index]
    pairs = rule.near_copies(found, lambda at: source.decoded(distinct.index[at], rule))
    if len(pairs):
        groups = distinct.groupby(components(pairs.T, len(distinct)))
        names = groups.transform("first").where(groups.transform("size") > 1, "")
        table["copy_group"] = table.digest.map(dict(zip(distinct, names, strict=True)))
