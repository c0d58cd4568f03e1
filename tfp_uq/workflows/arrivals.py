"""New images, in any of the forms that `monitor` takes, as predictions with their patients and days."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.given import Given, Listed, are_paths, as_cases
from tfp_uq.data.marks import may_only_train
from tfp_uq.data.sheets.columns import Columns, unless_missing
from tfp_uq.data.source import Source
from tfp_uq.decisions import Decisions
from tfp_uq.drift.dates import read_days
from tfp_uq.drift.log import SUFFIXES, read_log
from tfp_uq.drift.result import counted
from tfp_uq.errors import InputError, listing
from tfp_uq.io.progress import log
from tfp_uq.io.tables import as_text, find_column
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents

Pictures = Callable[[np.ndarray], np.ndarray]  # from rows to pixels


class Dating(NamedTuple):
    date_column: str | None
    date_order: str | None

    def days_in(self, columns: Mapping[str, Any]) -> np.ndarray | None:
        if self.date_column is None:
            return None
        days = read_days(_column(columns, self.date_column), self.date_column, self.date_order)
        if np.isnat(days).all():
            raise InputError(f"The column '{self.date_column}' holds no dates.")
        return days


@dataclasses.dataclass(frozen=True, eq=False)
class Arrivals:
    predictions: Predictions
    is_calibrated: bool = False
    pictures: Pictures | None = None
    warnings: Sequence[str] = ()
    days: np.ndarray | None = None


def gather(study: StudyContents, images: Any, dating: Dating, sheet: dict[str, Any]) -> Arrivals:
    paths = [images] if isinstance(images, str | os.PathLike) else images
    sheet = {name: value for name, value in sheet.items() if value is not None}
    is_table = are_paths(paths) and any(
        Path(path).suffix.lower() in SUFFIXES and not Path(path).is_dir() for path in paths
    )
    if are_paths(paths) and not is_table:
        arrivals = _from_files(study, study.listed(paths, **sheet), dating)
    elif set(sheet) - {"file_column", "label_column", "patient_column", "encoding"}:
        raise InputError("--labels, --layout and --patient-pattern describe files, and none were given.")
    elif is_table:
        arrivals = _from_table(study, paths, sheet)
    else:
        arrivals = _with_patients(_from_memory(study, images), sheet.get("patient_column"))
    if not len(arrivals.predictions):
        raise InputError("There are no cases to test.")
    days = dating.days_in(arrivals.predictions.columns)
    return arrivals if days is None else _dated(arrivals, days)


def pictures_of_files(study: StudyContents, predictions: Predictions, roots: Sequence[Path]) -> Pictures | None:
    """From the first of these folders that holds the files."""
    names = list(map(str, predictions.columns.get("file", ())))
    for root in roots if names and study.preprocessing.has_pictures else ():
        if all(os.path.exists(root / name) for name in names):
            source = Source(names, root)
            return lambda rows: source.read(rows.tolist(), study.preprocessing, gated=False)
    return None


def _from_files(study: StudyContents, files: Listed, dating: Dating) -> Arrivals:
    if (chosen := may_only_train(files.table, np.arange(len(files.table)))).any():
        files = files.subset(~chosen)
        files.warnings = [*files.warnings, f"Left out {counted(int(chosen.sum()), 'case')} that `select` chose."]
    dating.days_in(dict(files.table.items()))  # a question about dates should not wait for the predictions
    if (predictions := study.predictor.predict_files(files)) is None:
        raise InputError(f"No case could be read: {listing(files.faults)}.")
    left_out = [f"Left out {counted(len(files.faults), 'case')}: {listing(files.faults)}."] * bool(files.faults)
    return Arrivals(predictions, False, _pictures(study, files), [*files.warnings, *left_out])


def _from_table(study: StudyContents, paths: Sequence[Any], sheet: dict[str, Any]) -> Arrivals:
    if len(paths) > 1:
        raise InputError("Give either files or one table of predictions. A sheet about files goes with --labels.")
    path = Path(paths[0])
    named = Columns(*(sheet.get(f"{name}_column") for name in ("file", "label", "patient")))
    calibrated, notes, warnings = read_log(path, study.policy.task, named, sheet.get("encoding"))
    if "images" in calibrated.columns and ("file" not in calibrated.columns or "refer_reason" in calibrated.columns):
        raise InputError(f"{path} has a row for several cases together. Give the table from `predict --images-out`.")
    for note in notes:
        log.info(note)
    return Arrivals(calibrated, True, pictures_of_files(study, calibrated, [Path(), path.parent]), warnings)


def _from_memory(study: StudyContents, images: Any) -> Arrivals:
    if isinstance(images, Predictions | Decisions):
        if tuple(images.class_names) not in (study.class_names, tuple(map(str, range(len(study.class_names))))):
            raise InputError(f"The study has classes {study.class_names}, but these have {images.class_names}.")
        return Arrivals(images.calibrated, True) if isinstance(images, Decisions) else Arrivals(images)
    if isinstance(images, list | tuple) and not images:
        raise InputError("There are no cases to test.")
    given = as_cases(images, study.policy.task, study.preprocessing)
    return Arrivals(study.predictor.predict(given), pictures=_pictures(study, given))


def _pictures(study: StudyContents, given: Given) -> Pictures | None:
    rule = study.preprocessing
    return (lambda rows: rule.apart(given.read(rows))) if given.total is not None and rule.has_pictures else None


def _with_patients(arrivals: Arrivals, column: str | None) -> Arrivals:
    if column is None:
        return arrivals
    names = [unless_missing(as_text(cell)) for cell in _column(arrivals.predictions.columns, column)]
    return dataclasses.replace(arrivals, predictions=arrivals.predictions.with_columns(patient=names))


def _dated(arrivals: Arrivals, days: np.ndarray) -> Arrivals:
    rows, pictures = np.flatnonzero(~np.isnat(days)), arrivals.pictures
    undated = len(days) - len(rows)
    return Arrivals(
        arrivals.predictions[rows],
        arrivals.is_calibrated,
        None if pictures is None else lambda some: pictures(rows[some]),
        [*arrivals.warnings, *[f"Left out {counted(undated, 'case')} with no date."] * bool(undated)],
        days[rows],
    )


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if not set(columns) - {"file", "label", "patient", "x", "y"} and name not in columns:
        raise InputError(f"These cases have no column '{name}'. Give a sheet that has it with --labels.")
    return columns[find_column(pd.DataFrame(columns=list(columns)), name, "The table")]
