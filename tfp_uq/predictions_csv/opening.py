"""What every table of predictions has, labelled or not: rows that may be counted, and whose they are."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.marks import may_only_train
from tfp_uq.data.sheets.columns import FILE_NAMES, PATIENT_NAMES, Columns, unless_missing
from tfp_uq.data.sheets.patients import patient_column, patient_ids, unit_column, unit_note
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import unify
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import find_column, key, notes_of, read_table
from tfp_uq.predictions_csv.cells import refuse
from tfp_uq.tasks.classes.probability_columns import is_probability_heading
from tfp_uq.tasks.classes.table import HEADINGS


class Opened:
    """`typed` has the cells as they were typed. In `table`, those that mean "missing" are empty."""

    def __init__(self, path: Path, named: Columns, encoding: str | None) -> None:
        headings = {*FILE_NAMES, *HEADINGS, *PATIENT_NAMES, *map(key, filter(None, dataclasses.astuple(named)))}
        typed = read_table(path, lambda cell: key(cell) in headings or is_probability_heading(cell), encoding)
        self.path, self.notes, self.warnings = path, notes_of(typed), list[str]()
        if (chosen := may_only_train(typed, np.arange(len(typed)))).all():
            raise InputError(f"{path}: `select` chose all of these rows, so they are no random sample of any cases.")
        if chosen.any():
            self.notes.append(f"{chosen.sum():,} rows that `select` chose are no random sample, and were left out.")
        self.typed = typed[~chosen]
        self.table = table = self.typed.map(unless_missing)
        exact = [column for column in table if key(column) == "patient" and not named.patient]
        rivals = [column for column in table if exact and key(column) in PATIENT_NAMES - {"patient"}]
        self.patient = patient_column(table.drop(columns=rivals), named, path)
        # Files only name the rows here, so of several columns the one that tells most rows apart will do.
        headed = [column for column in table if key(column) in FILE_NAMES and key(column) != key(named.patient)]
        headed.sort(key=lambda column: (key(column) != "file", -table[column].nunique(), key(column).startswith("id")))
        self.file = find_column(table, named.file, path) if named.file else next(iter(headed), None)

    def keep(self, rows: np.ndarray | pd.Series, why: str) -> None:
        if not rows.all():
            self.warnings.insert(0, f"Left out for {why}: line {listing(self.table.index[~rows])}.")
            self.table = self.table[rows]

    def score(self, column: str) -> np.ndarray:
        cells = self.table[column]
        numbers = read_numbers(cells, column, self.table.head(20).drop(columns=column).to_numpy().ravel())
        refuse(~np.isfinite(numbers), cells, self.path, "is not a number.")
        return numbers

    def columns(self, read: list[str], classes: int, last_resort: str | None = None) -> dict[str, np.ndarray]:
        """Those that were not `read`, with `file` and `patient`. A unit, or the `last_resort`, may be the patient."""
        table = self.table
        rest = table.drop(columns=[*read, "label", "patient", "file", "digest", "part"], errors="ignore")
        columns = {name: cells.to_numpy() for name, cells in rest.items()}
        if self.file:
            columns["file"] = table[self.file].to_numpy()
        if not self.patient:
            units = rest.drop(columns=[self.file], errors="ignore")
            self.patient = unit_column(units, classes, self.path) or last_resort
            self.notes += [unit_note(self.patient)] if self.patient else []
        if self.patient and (ids := patient_ids(table[self.patient], self.path)).any():
            patients, merged = unify(ids, "Patient IDs")
            columns["patient"] = np.array(patients, object)
            self.warnings += merged
        return columns
