"""A table of a measurement: a `prediction` for each case, and perhaps its interval or its variances."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.io.tables import as_text, find_column, key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import refuse
from tfp_uq.tasks.classes.table import Answers, Table, TableReader, likely_truth
from tfp_uq.tasks.measurement.coding import UNNAMED, names_for
from tfp_uq.tasks.measurement.reading import numbers_in

_VARIANCES = ("aleatoric", "epistemic")
_DEVIATIONS_WIDE = 3.29  # a normal 90% interval


class NumberTable(TableReader):
    @property
    def answer_columns(self) -> list[str]:
        return ["prediction", "low", "high"]

    def is_surely_own(self, table: pd.DataFrame) -> bool:
        return {*self.answer_columns, "refer_reason"} <= set(table) and not table.columns.str.match("p_").any()

    def decisions(self, cells: pd.Series) -> np.ndarray:
        return _numbers(cells)

    def decided(self, cells: pd.Series, listed: np.ndarray | None, path: Path) -> np.ndarray:
        return _filled(cells, path)

    def interval(self, columns: Mapping[str, Any]) -> np.ndarray | None:
        if not {"low", "high"} <= set(columns):
            return None
        ends = np.column_stack([_numbers(pd.Series(columns[end], name=end)) for end in ("low", "high")])
        return None if np.isnan(ends).any() else ends

    def logged(self, table: pd.DataFrame, path: Path) -> tuple[list[str], Callable[[pd.DataFrame], np.ndarray]]:
        if not {"prediction", *_VARIANCES} <= set(table):
            raise InputError(
                f"{path} should have the columns prediction, aleatoric and epistemic, but its columns are "
                f"{listing(table, 20)}. A sheet that describes cases goes with --labels."
            )
        return ["prediction", *_VARIANCES], lambda rows: self._moments(rows, "prediction", path)

    def read(self, source: Table, goals: Goals) -> Answers:
        table, _, path, named, ours, _ = source
        if (predicted := ours.get("prediction")) is None:
            raise InputError(f"{path}: name the model's numbers `prediction`. Its columns are {listing(table, 20)}.")
        label = find_column(table, named.label, path) if named.label else likely_truth(table, path)
        if key(label) == key(predicted):
            raise InputError(f"{path}: '{label}' holds the model's answers, and cannot be the true values too.")
        reader = self.task.named(names_for(UNNAMED)).label_reader()
        task, labels = reader.coded(reader.texts(table, [label], path), str(path))
        if not (usable := ~np.isnan(labels) & (table[predicted] != "").to_numpy()).any():
            raise InputError(f"{path}: no row has both a label and a prediction.")
        logits = task.link.logits_of(self._moments(table[usable], predicted, path))[None]
        predictions = Predictions(logits, columns={"label": labels[usable]}, task=task)
        said = [f"A measurement. True values in '{label}'", f"predictions in '{predicted}'"]
        return Answers(predictions, usable, [label, predicted], said, [])

    def _moments(self, table: pd.DataFrame, predicted: str, path: Path) -> np.ndarray:
        """The variance is as stated, or as the interval implies, or else 1, which a policy will rescale."""
        variance = sum(np.nan_to_num(_numbers(table[name])).clip(0) for name in _VARIANCES if name in table)
        if not np.all(variance):
            ends = self.interval(dict(table.items()))
            variance = np.ones(len(table)) if ends is None else np.square(np.diff(ends)[:, 0] / _DEVIATIONS_WIDE)
        return np.column_stack([_filled(table[predicted], path), np.maximum(variance, 1e-24)])


def _numbers(cells: pd.Series) -> np.ndarray:
    return numbers_in(cells.map(as_text).astype(object), ["0.5"])


def _filled(cells: pd.Series, path: Path) -> np.ndarray:
    refuse(~np.isfinite(numbers := _numbers(cells)), cells, path, "is not a number.")
    return numbers
