"""Reading a study's own answers, with no labels, from the table that `predict` or a server's client wrote."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.sheets.columns import Columns
from tfp_uq.drift.samples import UNFAMILIARITY
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.tables import key
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import probabilities_in
from tfp_uq.predictions_csv.opening import Opened
from tfp_uq.tasks import Task
from tfp_uq.tasks.classes.probability_columns import probability_columns

SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".xlsx", ".xlsm", ".xls", ".ods")


class Log(NamedTuple):
    calibrated: Predictions
    notes: list[str]
    warnings: list[str]


def read_log(path: Path, task: Task, named: Columns, encoding: str | None = None) -> Log:
    opened = Opened(path, named, encoding)
    of_class = _class_columns(opened.table, task, path)
    # The study's own cases were decided without their neighbours.
    of_class = {at: f"alone_{name}" if f"alone_{name}" in opened.table else name for at, name in of_class.items()}
    read = list(of_class.values())
    if not (answered := (opened.table[read] != "").any(axis=1)).any():
        raise InputError(f"{path}: no row has probabilities.")
    opened.keep(answered, "having no probabilities")
    if opened.file:
        repeats = opened.table.duplicated([opened.file, *filter(None, [opened.patient]), *read])
        opened.keep(~repeats, "repeating an earlier case and its answer")
    scored = [name for name, cells in opened.table.items() if key(name) == UNFAMILIARITY and cells.any()]
    scores = {UNFAMILIARITY: opened.score(scored[0])} if scored else {}
    if not scores:
        opened.warnings.append(f"{path.name} has no `unfamiliarity`, which shows a change in the inputs best.")
    columns = opened.columns(read, len(task.names))
    said = f"Probabilities in {listing(map(repr, read), 20)}"
    said += f"; patients in '{opened.patient}'" * ("patient" in columns)
    logits = task.link.logits_of(_probabilities(opened.table, of_class, task, path))[None]
    return Log(Predictions(logits, (), columns, scores, task), [f"{said}.", *opened.notes], opened.warnings)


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
            f"but its columns are {listing(table, 20)}. A sheet that describes cases goes with --labels."
        )
    return of_class


def _probabilities(table: pd.DataFrame, of_class: dict[int, str], task: Task, path: Path) -> np.ndarray:
    values = {at: probabilities_in(table[column], path) for at, column in of_class.items()}
    rest = 1 - sum(values.values())
    probabilities = np.stack([values.get(at, rest) for at in range(len(task.names))], axis=1)
    if len(off := np.flatnonzero(~task.link.are_probabilities(probabilities))):
        total = probabilities[off[0]].sum()
        raise InputError(f"{path}, line {table.index[off[0]]}: {listing(of_class.values())} sum to {total:.3g}, not 1.")
    return probabilities
