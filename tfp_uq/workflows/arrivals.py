"""New images, in any of the forms that `monitor` takes, as predictions with their patients and days."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import as_images
from tfp_uq.data.cases import Cases, as_seen_by
from tfp_uq.data.feeds import is_feed
from tfp_uq.data.sheets.columns import Columns, unless_missing
from tfp_uq.data.source import ImageSource
from tfp_uq.data.unlabelled import Unlabelled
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


class Reading(NamedTuple):
    """The user's options."""

    labels: Any
    columns: Columns
    patient_pattern: str | None
    layout: str | None
    encoding: str | None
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


def is_table(paths: Sequence[Any]) -> bool:
    return any(Path(path).suffix.lower() in SUFFIXES and not Path(path).is_dir() for path in paths)


def gather(study: StudyContents, images: Any, reading: Reading) -> Arrivals:
    paths = [images] if isinstance(images, str | os.PathLike) else images
    are_paths = isinstance(paths, list | tuple) and len(paths) > 0 and isinstance(paths[0], str | os.PathLike)
    if are_paths and not is_table(paths):
        arrivals = _from_files(study, paths, reading)
    elif reading.labels is not None or reading.patient_pattern or reading.layout:
        raise InputError("--labels, --layout and --patient-pattern describe image files, and none were given.")
    elif are_paths:
        arrivals = _from_table(study, paths, reading)
    else:
        arrivals = _with_patients(_from_memory(study, images), reading.columns.patient)
    if not len(arrivals.predictions):
        raise InputError("There are no images to test.")
    days = reading.days_in(arrivals.predictions.columns)
    return arrivals if days is None else _dated(arrivals, days)


def pictures_of_files(study: StudyContents, predictions: Predictions, roots: Sequence[Path]) -> Pictures | None:
    """From the first of these folders that holds the files."""
    names = list(map(str, predictions.columns.get("file", ())))
    for root in roots if names else ():
        if all(os.path.isfile(root / name) for name in names):
            source = ImageSource(names, root)
            return lambda rows: source.read(rows.tolist(), study.preprocessing, gated=False)
    return None


def _from_files(study: StudyContents, paths: Sequence[Any], reading: Reading) -> Arrivals:
    files = Unlabelled(
        paths,
        study.class_names,
        labels=reading.labels,
        file_column=reading.columns.file,
        label_column=reading.columns.label,
        patient_column=reading.columns.patient,
        patient_pattern=reading.patient_pattern,
        layout=reading.layout,
        encoding=reading.encoding,
    )
    reading.days_in(dict(files.table.items()))  # a question about dates should not wait for the predictions
    for note in files.notes:
        log.info(note)
    if files.skipped:
        log.info("Skipped: " + listing(f"{entry['file']} {entry['reason']}" for entry in files.skipped) + ".")
    predictions = study.predictor.predict_files(files)
    unreadable = listing(f"{files.table.file[row]} {reason}" for row, reason in sorted(files.unreadable.items()))
    if predictions is None:
        raise InputError(f"No image could be read: {unreadable}.")
    left_out = [f"Left out {counted(len(files.unreadable), 'image')}: {unreadable}."] if unreadable else []

    def pictures(rows: np.ndarray) -> np.ndarray:
        return files.source.read(files.readable.index[rows].tolist(), study.preprocessing)

    return Arrivals(predictions, False, pictures, [*files.warnings, *left_out])


def _from_table(study: StudyContents, paths: Sequence[Any], reading: Reading) -> Arrivals:
    if len(paths) > 1:
        raise InputError("Give either images or one table of predictions. A sheet about images goes with --labels.")
    path = Path(paths[0])
    calibrated, notes, warnings = read_log(path, study.class_names, reading.columns, reading.encoding)
    if "images" in calibrated.columns and "file" not in calibrated.columns:
        raise InputError(f"{path} has a row for several images together. Give the table from `predict --images-out`.")
    for note in notes:
        log.info(note)
    return Arrivals(calibrated, True, pictures_of_files(study, calibrated, [Path(), path.parent]), warnings)


def _from_memory(study: StudyContents, images: Any) -> Arrivals:
    if isinstance(images, Predictions | Decisions):
        if tuple(images.class_names) not in (study.class_names, tuple(map(str, range(len(study.class_names))))):
            raise InputError(f"The study has classes {study.class_names}, but these have {images.class_names}.")
        return Arrivals(images.calibrated, True) if isinstance(images, Decisions) else Arrivals(images)
    if isinstance(images, Cases):
        cases = as_seen_by(images, study.preprocessing, study.class_names)
        return Arrivals(study.predictor.predict(cases), pictures=cases.images)
    if is_feed(images):
        return Arrivals(study.predictor.predict(images))
    if isinstance(images, list | tuple) and not images:
        raise InputError("There are no images to test.")
    array = as_images(images)
    if array.ndim == 3 and array.shape[-1] in (1, 3):
        raise InputError(f"Expected a batch of images, but got one of shape {array.shape}. Pass `image[None]`.")
    rows = list(range(len(array)))
    pixels = ImageSource(list(map(str, rows)), array=array).read(rows, study.preprocessing)
    return Arrivals(study.predictor.predict_read(pixels), pictures=pixels.__getitem__)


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
        [*arrivals.warnings, *[f"Left out {counted(undated, 'image')} with no date."] * bool(undated)],
        days[rows],
    )


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if not set(columns) - {"file", "label", "patient", "x", "y"} and name not in columns:
        raise InputError(f"These images have no column '{name}'. Give a sheet that has it with --labels.")
    return columns[find_column(pd.DataFrame(columns=list(columns)), name, "The table")]
