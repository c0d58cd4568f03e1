"""Reading another model's predictions from a table."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.marks import is_only_referred, sample_fault
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.sheets.label_checks import check_class_limit
from tfp_uq.decisions import REASONS, Decisions, Roles
from tfp_uq.errors import listing
from tfp_uq.io.names import NO_FINDING, SEPARATOR, same_form
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import refuse
from tfp_uq.predictions_csv.opening import Opened
from tfp_uq.tasks import task_for
from tfp_uq.tasks.classes.table import Table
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
        interval = task.table_reader.interval(self.predictions.columns)
        return Decisions(self.predictions, roles, prediction, reason, unfamiliar, sets, in_doubt, interval=interval)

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
    opened = Opened(path := Path(path), named, encoding)
    table, file = opened.table, opened.file
    kind = kind or next((name for name in TASKS if task_for((), name).table_reader.is_surely_own(table)), None)
    reader = task_for((), kind).table_reader
    ours = {name: column for name in (*_SCORES, *_DECIDED) for column in table if key(column) == key(name)}
    identifiers = list(filter(None, (opened.patient, file)))
    source = Table(table, opened.typed, path, named, ours, identifiers)
    answers, usable, read, said, opened.warnings = reader.read(source, goals)
    check_class_limit(len(answers.class_names))
    is_partial = _is_of_referred_cases(table, usable) or bool(sample_fault(table.assign(label=usable)))
    opened.keep(usable, "having no label or probabilities")
    table = opened.table
    filled = {
        name: table[column]
        for name, column in ours.items()
        if column not in read and (table[column].any() or (name == "prediction" and reader.may_decide_nothing))
    }
    columns = opened.columns([*read, *ours.values()], len(answers.class_names), _repeating(table, file))
    said += [
        f"{name}s in '{column}'" for name, column in (("patient", opened.patient), ("file", file)) if name in columns
    ]
    if filled:
        said.append(f"and the table's own {listing((repr(cells.name) for cells in filled.values()), 10)}")
    scores = {name: opened.score(ours[name]) for name in _SCORES if name in filled}
    decided = pd.DataFrame({name: filled[name] for name in _DECIDED if name in filled})
    predictions = dataclasses.replace(answers, columns={**answers.columns, **columns}, scores=scores)
    notes = ["; ".join(said) + ".", *opened.notes]
    return PredictionsFile(path, predictions, decided, opened.warnings, notes, is_partial)


def _repeating(table: pd.DataFrame, file: str | None) -> str | None:
    """Rows that name one file are not independent cases."""
    return file if file and table[file][table[file] != ""].duplicated().any() else None


def _is_of_referred_cases(table: pd.DataFrame, is_labelled: np.ndarray) -> bool:
    cells = {key(column): table[column] for column in table}
    if "refer" not in cells:
        return False
    reasons = cells.get("referreason", pd.Series("uncertain", table.index))
    is_readable = ~reasons.str.startswith("unreadable").to_numpy()
    return not is_labelled[is_readable].all() or is_only_referred(cells["refer"], reasons)
