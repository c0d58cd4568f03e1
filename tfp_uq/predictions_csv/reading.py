"""Reading another model's predictions from a table."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.marks import is_only_referred
from tfp_uq.data.sheets.columns import (
    FILE_NAMES,
    PATIENT_NAMES,
    Columns,
    check_not_rounded,
    patient_column,
    unit_column,
    unit_note,
)
from tfp_uq.decisions import REASONS, Decisions, Roles
from tfp_uq.errors import listing
from tfp_uq.io.names import NO_FINDING, SEPARATOR, same_form, unify, whole_number
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import MISSING, find_column, key, notes_of, read_table
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import numbers_in, refuse
from tfp_uq.tasks import task_for
from tfp_uq.tasks.classes.probability_columns import is_probability_heading
from tfp_uq.tasks.classes.table import HEADINGS, Table
from tfp_uq.tasks.kinds import TASKS

_SCORES = ("aleatoric", "epistemic", "unfamiliarity", "uncertainty")
_DECIDED = ("prediction", "refer", "refer_reason", "unfamiliar", "prediction_set", "in_doubt", "ruled_out")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True, eq=False)
class PredictionsFile:
    """A table's predictions, the decisions that it records (as text), and how it was read."""

    path: Path
    predictions: Predictions
    decided: pd.DataFrame
    warnings: list[str]
    notes: list[str]
    is_of_referred_cases: bool = False  # or of any other choice among a rule's decisions

    def decisions(self, roles: Roles) -> Decisions:
        """The file's own decisions; where it has none, the most probable class."""
        task, decided = self.predictions.task, self.decided
        prediction = task.decide(self.predictions.probabilities)
        if "prediction" in decided:
            prediction = task.table_reader.decided(decided.prediction, self._listed("prediction"), self.path)
        refer, unfamiliar = (self._flags(name) for name in ("refer", "unfamiliar"))
        reason = None
        if refer is not None:
            stated = pd.Index(REASONS).get_indexer(decided.get("refer_reason", [""] * len(refer)))
            reason = np.where(refer, np.maximum(stated, 1), 0)
        sets, in_doubt = map(self._listed, ("prediction_set", "in_doubt"))
        return Decisions(self.predictions, roles, prediction, reason, unfamiliar, sets, in_doubt)

    def _listed(self, column: str) -> np.ndarray | None:
        """`[case, class]`, if the column's cells list classes."""
        if column not in self.decided:
            return None
        members = [{same_form(name) for name in cell.split(SEPARATOR)} for cell in self.decided[column]]
        forms = [same_form(name) for name in self.predictions.class_names]
        if not set().union(*members) <= {"", same_form(NO_FINDING), *forms}:
            return None
        return np.array([[form in listed for form in forms] for listed in members])

    def _flags(self, name: str) -> np.ndarray | None:
        if name not in self.decided:
            return None
        flags = self.decided[name].str.casefold().map(_TRUTHS)
        refuse(flags.isna(), self.decided[name], self.path, "is not true or false.")
        return flags.to_numpy(bool)


def read_predictions(
    path: PathLike, named: Columns, goals: Goals, encoding: str | None = None, kind: str | None = None
) -> PredictionsFile:
    """`kind` is the task, if the user named it."""
    path = Path(path)
    headings = {*FILE_NAMES, *HEADINGS, *PATIENT_NAMES, *map(key, filter(None, dataclasses.astuple(named)))}
    typed = read_table(path, lambda cell: key(cell) in headings or is_probability_heading(cell), encoding)
    table, notes = typed.mask(typed.map(lambda cell: cell.casefold() in MISSING), ""), notes_of(typed)
    kind = kind or next((name for name in TASKS if task_for((), name).table_reader.is_surely_own(table)), None)
    reader = task_for((), kind).table_reader
    ours = {name: column for name in (*_SCORES, *_DECIDED) for column in table if key(column) == key(name)}
    patient, file = _patient_column(table, named, path), _file_column(table, named, path)
    identifiers = list(filter(None, (patient, file)))
    answers, usable, read, said, warnings = reader.read(Table(table, typed, path, named, ours, identifiers), goals)
    if not usable.all():
        warnings.insert(0, f"Left out for having no label or probabilities: line {listing(table.index[~usable])}.")
    is_partial, table = _is_of_referred_cases(table, pd.Series(usable, table.index)), table[usable]

    rest = table.drop(columns=[*read, *ours.values(), *identifiers])
    filled = {
        name: table[column]
        for name, column in ours.items()
        if column not in read and (table[column].any() or (name == "prediction" and reader.may_decide_nothing))
    }
    columns = dict(answers.columns)
    if not patient and (patient := unit_column(rest, len(answers.class_names), path) or _repeating(table, file)):
        notes.append(unit_note(patient))
    if patient and table[patient].any():
        check_not_rounded(table[patient], path)
        patients, merged = unify(table[patient].map(whole_number), "Patient IDs")
        columns["patient"] = np.array(patients, object)
        warnings += merged
        said.append(f"patients in '{patient}'")
    if file:
        columns["file"] = table[file].to_numpy()
        said.append(f"files in '{file}'")
    if filled:
        said.append(f"and the table's own {listing((repr(cells.name) for cells in filled.values()), 10)}")
    rest = rest.drop(columns=["label", "patient", "file", "digest", "part"], errors="ignore")
    scores = {name: numbers_in(filled[name], path) for name in _SCORES if name in filled}
    columns |= {name: rest[name].to_numpy() for name in rest}
    decided = pd.DataFrame({name: filled[name] for name in _DECIDED if name in filled})
    predictions = dataclasses.replace(answers, columns=columns, scores=scores)
    return PredictionsFile(path, predictions, decided, warnings, ["; ".join(said) + ".", *notes], is_partial)


def _patient_column(table: pd.DataFrame, named: Columns, path: Path) -> str | None:
    exact = [column for column in table if key(column) == "patient"]
    return patient_column(table[exact] if exact and not named.patient else table, named, path)


def _file_column(table: pd.DataFrame, named: Columns, path: Path) -> str | None:
    """Files only name the rows here, so of several columns the one that tells most rows apart will do."""
    if named.file:
        return find_column(table, named.file, path)
    headed = [column for column in table if key(column) in FILE_NAMES and key(column) != key(named.patient)]
    return max(headed, key=lambda column: (table[column].nunique(), not key(column).startswith("id")), default=None)


def _repeating(table: pd.DataFrame, file: str | None) -> str | None:
    """Rows that name one file are not independent cases."""
    return file if file and table[file][table[file] != ""].duplicated().any() else None


def _is_of_referred_cases(table: pd.DataFrame, is_labelled: pd.Series) -> bool:
    cells = {key(column): table[column] for column in table}
    if "refer" not in cells:
        return False
    reasons = cells.get("referreason", pd.Series("uncertain", table.index))
    is_readable = ~reasons.str.startswith("unreadable")
    return not is_labelled[is_readable].all() or is_only_referred(cells["refer"], reasons)
