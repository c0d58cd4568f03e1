"""Reading another model's predictions from a table."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.codings import NO_FINDING
from tfp_uq.data.marks import is_only_referred
from tfp_uq.data.names import same_form, unify, whole_number
from tfp_uq.data.sheets.columns import (
    FILE_NAMES,
    PATIENT_NAMES,
    Columns,
    check_not_rounded,
    patient_column,
    unit_column,
    unit_note,
)
from tfp_uq.decisions import REASONS, SET_SEPARATOR, Decisions, Roles
from tfp_uq.errors import InputError, listing
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import MISSING, find_column, key, notes_of, read_table
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv import truth
from tfp_uq.predictions_csv.cells import as_classes, classes_in, numbers_in, refuse
from tfp_uq.predictions_csv.findings import holds_findings, read_findings
from tfp_uq.predictions_csv.probabilities import is_probability_heading, probability_columns, read_probabilities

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
        names, decided = self.predictions.class_names, self.decided
        prediction = self.predictions.task.decide(self.predictions.probabilities)
        if "prediction" in decided and prediction.ndim == 1:
            prediction = classes_in(decided.prediction, names, self.path)
        elif "prediction" in decided:
            if (listed := self._listed("prediction")) is None:
                raise InputError(
                    f"{self.path}: 'prediction' must list findings among {listing(names, 20)}, joined by |."
                )
            prediction = listed.astype(int)
        refer, unfamiliar = (self._flags(name) for name in ("refer", "unfamiliar"))
        reason = None
        if refer is not None:
            stated = pd.Index(REASONS).get_indexer(decided.get("refer_reason", [""] * len(refer)))
            reason = np.where(refer, np.maximum(stated, 1), 0)
        return Decisions(
            self.predictions, roles, prediction, reason, unfamiliar, *map(self._listed, ("prediction_set", "in_doubt"))
        )

    def _listed(self, column: str) -> np.ndarray | None:
        """`[case, class]`, if the column's cells list classes."""
        if column not in self.decided:
            return None
        members = [{same_form(name) for name in cell.split(SET_SEPARATOR)} for cell in self.decided[column]]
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
    path: PathLike, named: Columns, goals: Goals, encoding: str | None = None, multi_label: bool = False
) -> PredictionsFile:
    path = Path(path)
    headings = {*FILE_NAMES, *truth.HEADINGS, *PATIENT_NAMES, *map(key, filter(None, dataclasses.astuple(named)))}
    table = read_table(path, lambda cell: key(cell) in headings or is_probability_heading(cell), encoding)
    notes, warnings = notes_of(table), list[str]()
    typed, table = table, table.mask(table.map(lambda cell: cell.casefold() in MISSING), "")
    if multi_label or holds_findings(table):
        several = read_findings(table, named, goals, path, typed)
        ours = {name: column for name in (*_SCORES, *_DECIDED) for column in table if key(column) == key(name)}
        logits = Predictions.from_probabilities(several.probabilities, multi_label=True).logits
        is_partial = _is_of_referred_cases(table, table.index.to_series().isin(several.table.index))
        answers = Predictions(logits, several.names, {"label": several.labels})
        told = PredictionsFile(path, answers, pd.DataFrame(), warnings + several.warnings, notes, is_partial)
        return _with_columns(told, several.table, ours, named, several.said, several.read)
    label = find_column(table, named.label, path) if named.label else truth.likely_truth(table, path)
    ours = {name: column for name in (*_SCORES, *_DECIDED) for column in table if key(column) == key(name)}
    scored = [column for name, column in ours.items() if name != "prediction"]
    of_class = probability_columns(table.drop(columns=[label, *scored]), table[label], path)
    ours = {name: column for name, column in ours.items() if column not in (label, *of_class.values())}

    usable = (table[label] != "") & (table[list(of_class.values())] != "").any(axis=1)
    if not usable.all():
        warnings.append(f"Left out for having no label or probabilities: line {listing(table.index[~usable])}.")
    is_partial, table = _is_of_referred_cases(table, usable), table[usable]
    if table.empty:
        raise InputError(f"{path}: no row has both a label and probabilities.")
    given = read_probabilities(table, label, of_class, goals, path)
    warnings += given.warnings
    labels = classes_in(table[label], given.class_names, path)
    rest = table.drop(
        columns=[label, *of_class.values(), *ours.values(), *filter(None, _identifiers(table, named, path))]
    )
    filled = {name: table[column] for name, column in ours.items() if table[column].any()}

    echoes = truth.repeats_the_model(labels, given.values) or (
        "prediction" in filled and np.array_equal(labels, as_classes(filled["prediction"], given.class_names))
    )
    if not named.label:
        truth.check_truth(table[label], rest, given.class_names, echoes, path)
    if echoes:
        warnings.append(
            f"'{label}' agrees with the model in every row. If it holds the model's own answers, these results "
            "mean nothing: name the column of true labels with --label-column."
        )

    answers = Predictions(Predictions.from_probabilities(given.values).logits, given.class_names, {"label": labels})
    told, said = (
        PredictionsFile(path, answers, pd.DataFrame(), warnings, notes, is_partial),
        [f"True labels in '{label}'", given.description],
    )
    return _with_columns(told, table, ours, named, said, read=[label, *of_class.values()])


def _with_columns(
    told: PredictionsFile, table: pd.DataFrame, ours: dict[str, str], named: Columns, said: list[str], read: list[str]
) -> PredictionsFile:
    """With the patients, files, scores, decisions and other columns, besides those that were `read`."""
    path, answers, warnings = told.path, told.predictions, list(told.warnings)
    patient, file = _identifiers(table, named, path)
    rest = table.drop(columns=[*read, *ours.values(), *filter(None, (patient, file))])
    may_be_empty = ("prediction",) * answers.task.roles.multi_label  # nothing was found in any case
    filled = {name: table[column] for name, column in ours.items() if table[column].any() or name in may_be_empty}
    columns = dict(answers.columns)
    notes = list(told.notes)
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
    return PredictionsFile(
        path, predictions, decided, warnings, ["; ".join(said) + ".", *notes], told.is_of_referred_cases
    )


def _identifiers(table: pd.DataFrame, named: Columns, path: Path) -> tuple[str | None, str | None]:
    return _patient_column(table, named, path), _file_column(table, named, path)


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
