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
from tfp_uq.drift.audited import RULE, is_audited, study_name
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

    def only(self, rows: np.ndarray, others: str) -> Arrivals:
        """`others` describes the cases that are left out."""
        pictures, left_out = self.pictures, len(self.predictions) - len(rows)
        return Arrivals(
            self.predictions[rows],
            self.is_calibrated,
            None if pictures is None else lambda some: pictures(rows[some]),
            [*self.warnings, *[f"Left out {counted(left_out, 'case')} {others}."] * bool(left_out)],
            None if self.days is None else self.days[rows],
        )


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
    if days is None:
        return arrivals
    return dataclasses.replace(arrivals, days=days).only(np.flatnonzero(~np.isnat(days)), "with no date")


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
    columns, units = calibrated.columns, study.policy.units
    if "images" in columns and ("file" not in columns or "refer_reason" in columns):
        if units is None or not is_audited(columns):
            raise InputError(f"{path} has a row for several cases together. Give the table of `predict --images-out`.")
        calibrated = dataclasses.replace(calibrated, unit=units.column)
    for note in notes:
        log.info(note)
    arrivals = Arrivals(calibrated, True, pictures_of_files(study, calibrated, [Path(), path.parent]), warnings)
    return _own(study, arrivals, path) if is_audited(columns) and RULE in columns else arrivals


def _own(study: StudyContents, arrivals: Arrivals, path: Path) -> Arrivals:
    """Of the table of a service, which several studies may have run in turn."""
    cases = arrivals.predictions
    is_own = np.char.startswith(cases.columns[RULE].astype(str), study_name(study.record.identity))
    if not is_own.any():
        raise InputError(f"Another study decided every case in {path}. Give the study that was served.")
    is_whole = cases.columns.get(cases.unit or RULE, cases.columns[RULE]) != ""
    return arrivals.only(np.flatnonzero(is_own & is_whole), "that another study decided, or that had no unit")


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


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if not set(columns) - {"file", "label", "patient", "x", "y"} and name not in columns:
        raise InputError(f"These cases have no column '{name}'. Give a sheet that has it with --labels.")
    return columns[find_column(pd.DataFrame(columns=list(columns)), name, "The table")]
