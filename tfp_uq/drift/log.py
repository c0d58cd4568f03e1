"""Reading a study's own answers, with no labels, from the table that `predict` or a server's client wrote."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from tfp_uq.data.sheets.columns import Columns
from tfp_uq.drift.samples import UNFAMILIARITY
from tfp_uq.errors import InputError, listing
from tfp_uq.io.tables import find_column, key
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.opening import Opened
from tfp_uq.tasks import Task

SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".xlsx", ".xlsm", ".xls", ".ods")
VERDICT = "label as written"


class Log(NamedTuple):
    calibrated: Predictions
    notes: list[str]
    warnings: list[str]


def read_log(path: Path, task: Task, named: Columns, encoding: str | None = None) -> Log:
    opened = Opened(path, named, encoding)
    read, probabilities_of = task.table_reader.logged(opened.table, path)
    if not (answered := (opened.table[read] != "").any(axis=1)).any():
        raise InputError(f"{path}: no row has an answer.")
    opened.keep(answered, "having no answer")
    if opened.file:
        of_a_service = opened.table.filter(["rule", "sampled"])
        repeats = opened.table.duplicated([opened.file, *filter(None, [opened.patient]), *read, *of_a_service])
        opened.keep(~repeats, "repeating an earlier case and its answer")
    scored = [name for name, cells in opened.table.items() if key(name) == UNFAMILIARITY and cells.any()]
    scores = {UNFAMILIARITY: opened.score(scored[0])} if scored else {}
    if not scores:
        opened.warnings.append(f"{path.name} has no `unfamiliarity`, which shows a change in the inputs best.")
    if (label := find_column(opened.table, named.label, path) if named.label else "label") in opened.table:
        opened.table = opened.table.rename(columns={label: VERDICT})
    columns = opened.columns(read, len(task.names))
    said = f"Answers in {listing(map(repr, read), 20)}"
    said += f"; patients in '{opened.patient}'" * ("patient" in columns)
    logits = task.link.logits_of(probabilities_of(opened.table))[None]
    return Log(Predictions(logits, (), columns, scores, task), [f"{said}.", *opened.notes], opened.warnings)
