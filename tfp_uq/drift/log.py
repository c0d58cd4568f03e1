"""Reading a study's own answers, with no labels, from the table that `predict` or a server's client wrote."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.sheets.columns import (
    FILE_NAMES,
    PATIENT_NAMES,
    Columns,
    check_not_rounded,
    patient_column,
    unit_column,
    unless_missing,
)
from tfp_uq.drift.samples import UNFAMILIARITY
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import same_form, unify, whole_number
from tfp_uq.io.tables import find_column, key, notes_of, read_table
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import numbers_in, refuse
from tfp_uq.tasks import Task
from tfp_uq.tasks.classes.probability_columns import is_probability_heading, probability_columns

SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".xlsx", ".xlsm", ".xls", ".ods")


class Log(NamedTuple):
    calibrated: Predictions
    notes: list[str]
    warnings: list[str]


def read_log(path: Path, task: Task, named: Columns, encoding: str | None = None) -> Log:
    headings = {*FILE_NAMES, *PATIENT_NAMES, UNFAMILIARITY, *map(key, filter(None, dataclasses.astuple(named)))}
    table = read_table(path, lambda cell: key(cell) in headings or is_probability_heading(cell), encoding)
    notes, warnings = notes_of(table), []
    table = table.map(unless_missing)
    of_class = _class_columns(table, task, path)
    answered = (table[list(of_class.values())] != "").any(axis=1)
    if not answered.any():
        raise InputError(f"{path}: no row has probabilities.")
    if not answered.all():
        warnings.append(f"Left out for having no probabilities: line {listing(table.index[~answered])}.")
    table = table[answered]

    keys = {key(column): column for column in table}
    files = [column for column in table if key(column) in FILE_NAMES and key(column) != key(named.patient)]
    file = find_column(table, named.file, path) if named.file else keys.get("file", next(iter(files), None))
    exact = "patient" in keys and not named.patient
    patient = keys["patient"] if exact else patient_column(table, named, path)
    if file and (repeats := table.duplicated([file, *filter(None, [patient]), *of_class.values()])).any():
        warnings.append(
            f"Left out for repeating an earlier image and its answer: line {listing(table.index[repeats])}."
        )
        table = table[~repeats]

    scores = {}
    if UNFAMILIARITY in keys and table[keys[UNFAMILIARITY]].any():
        scores[UNFAMILIARITY] = numbers_in(table[keys[UNFAMILIARITY]], path)
    else:
        warnings.append(f"{path.name} has no `unfamiliarity`, which shows a change in the images best.")
    rest = table.drop(columns=[*of_class.values(), "label", "patient", "file"], errors="ignore")
    columns = {name: cells.to_numpy() for name, cells in rest.items()}
    patient = patient or unit_column(rest.drop(columns=[file], errors="ignore"), len(task.names), path)
    if file:
        columns["file"] = table[file].to_numpy()
    if patient:
        check_not_rounded(table[patient], path)
        patients, merged = unify(table[patient].map(whole_number), "Patient IDs")
        columns["patient"] = np.array(patients, object)
        warnings += merged
    said = f"Probabilities in {listing(map(repr, of_class.values()), 20)}" + f"; patients in '{patient}'" * bool(
        patient
    )
    logits = task.link.logits_of(_probabilities(table, of_class, task, path))[None]
    return Log(Predictions(logits, (), columns, scores, task), [f"{said}.", *notes], warnings)


def _class_columns(table: pd.DataFrame, task: Task, path: Path) -> dict[int, str]:
    """By each class's index. One column will do for two classes, if it names its class."""
    class_names = task.names
    expected = listing((f"p_{name}" for name in class_names), 20)
    try:
        named = probability_columns(table, pd.Series(class_names, name="", dtype=object), path)
    except InputError:
        named = {}
    known = {same_form(name): at for at, name in enumerate(class_names)}
    of_class = {known.get(same_form(name), -1): column for name, column in named.items()}
    is_binary = task.link.free_outputs(len(class_names)) == 1
    if -1 in of_class or len(of_class) < (1 if is_binary else len(class_names)):
        raise InputError(
            f"{path} should have one column of probabilities for each of this study's classes ({expected}), "
            f"but its columns are {listing(table, 20)}. A sheet that describes images goes with --labels."
        )
    return of_class


def _probabilities(table: pd.DataFrame, of_class: dict[int, str], task: Task, path: Path) -> np.ndarray:
    values = {at: numbers_in(table[column], path) for at, column in of_class.items()}
    for at, column in of_class.items():
        refuse((values[at] < 0) | (values[at] > 1), table[column], path, "is not a probability between 0 and 1.")
    rest = 1 - sum(values.values())
    probabilities = np.stack([values.get(at, rest) for at in range(len(task.names))], axis=1)
    if len(off := np.flatnonzero(~task.link.are_probabilities(probabilities))):
        total = probabilities[off[0]].sum()
        raise InputError(f"{path}, line {table.index[off[0]]}: {listing(of_class.values())} sum to {total:.3g}, not 1.")
    return probabilities
