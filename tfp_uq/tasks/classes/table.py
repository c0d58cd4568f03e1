"""A table of one class for each case: which column is the truth, and the probabilities beside it.

A model that is scored against its own answers looks perfect, so a column of true classes must have no rival.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.columns import LABEL_NAMES, TRUTH_NAMES, Columns
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import NO_FINDING
from tfp_uq.io.tables import find_column, key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import as_classes, classes_in, known_labels
from tfp_uq.tasks.classes.probability_columns import (
    probability_columns,
    read_probabilities,
    study_columns,
    study_probabilities,
)
from tfp_uq.tasks.task import Task

HEADINGS = LABEL_NAMES | TRUTH_NAMES | {"y"}


class Table(NamedTuple):
    """A table, and what is known of it whatever its task.

    Attributes:
        typed: Its cells as they were typed. In `table`, those that mean "missing" are empty.
        ours: Its columns that are named as in our own tables, by our name.
        identifiers: Its columns of files and patients.
    """

    table: pd.DataFrame
    typed: pd.DataFrame
    path: Path
    named: Columns
    ours: dict[str, str]
    identifiers: list[str]


class Answers(NamedTuple):
    """The labelled predictions in the rows that are `usable`, the columns that were `read`, and how."""

    predictions: Predictions
    usable: np.ndarray
    read: list[str]
    said: list[str]
    warnings: list[str]


class TableReader:
    may_decide_nothing = False

    def __init__(self, task: Task) -> None:
        self.task = task

    def is_surely_own(self, table: pd.DataFrame) -> bool:
        """Whether a table is of this task although the user did not say so."""
        return False

    @property
    def answer_columns(self) -> list[str]:
        return ["prediction", *(f"p_{name}" for name in self.task.names)]

    def decisions(self, cells: pd.Series) -> np.ndarray:
        """From the `prediction` column of one of our own tables."""
        return self.task.label_reader().coded([cell or NO_FINDING for cell in cells], "The predictions")[1]

    def interval(self, columns: Mapping[str, Any]) -> np.ndarray | None:
        """`[case, end]`, if the table's other columns have one."""
        return None

    def logged(self, table: pd.DataFrame, path: Path) -> tuple[list[str], Callable[[pd.DataFrame], np.ndarray]]:
        """The columns that hold a study's own answers, and a function from rows that have them to probabilities."""
        of_class = study_columns(table, self.task, path)
        return list(of_class.values()), lambda rows: study_probabilities(rows, of_class, self.task, path)

    def decided(self, cells: pd.Series, listed: np.ndarray | None, path: Path) -> np.ndarray:
        """From a `prediction` column. `listed` is `[case, class]`, if its cells list classes."""
        return classes_in(cells, self.task.names, path)

    def read(self, source: Table, goals: Goals) -> Answers:
        table, _, path, named, ours, identifiers = source
        label = find_column(table, named.label, path) if named.label else likely_truth(table, path)
        table = table.assign(**{label: known_labels(table[label], list(table))})
        scored = [column for name, column in ours.items() if name != "prediction"]
        of_class = probability_columns(table.drop(columns=[label, *scored]), table[label], path)
        read = [label, *of_class.values()]
        usable = ((table[label] != "") & (table[read[1:]] != "").any(axis=1)).to_numpy()
        if (table := table[usable]).empty:
            raise InputError(f"{path}: no row has both a label and probabilities.")
        given = read_probabilities(table, label, of_class, goals, path)
        labels, warnings = classes_in(table[label], given.class_names, path), given.warnings
        answered = ours.get("prediction", label)
        echoes = repeats_the_model(labels, given.values) or (
            answered not in read and np.array_equal(labels, as_classes(table[answered], given.class_names))
        )
        if not named.label:
            rest = table.drop(columns=[*read, *ours.values(), *identifiers])
            check_truth(table[label], rest, given.class_names, echoes, path)
        if echoes:
            warnings.append(
                f"'{label}' agrees with the model in every row. If it holds the model's own answers, these results "
                "mean nothing: name the column of true labels with --label-column."
            )
        logits = self.task.link.logits_of(given.values)[None]
        predictions = Predictions(logits, given.class_names, {"label": labels}, task=self.task)
        return Answers(predictions, usable, read, [f"True labels in '{label}'", given.description], warnings)


def likely_truth(table: pd.DataFrame, path: Path) -> str:
    """The column to try. `check_truth` then looks for its rivals."""
    headed = [column for column in table if key(column) in HEADINGS]
    if any(key(column) == "x" for column in table):  # then `y` is a coordinate
        headed = [column for column in headed if key(column) != "y"] or headed
    headed = [column for column in headed if key(column) == "label"] or headed or columns.headed_as_labels(table)
    if not headed:
        raise InputError(f"{path}: no column of true labels among {listing(table, 20)}. Name it with --label-column.")
    if len(readings := columns.distinct_readings(table, headed)) > 1:
        raise _unclear(table, readings, path)
    return readings[0]


def repeats_the_model(labels: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether the labels follow from the probabilities: by any threshold for two classes, else by the largest."""
    if probabilities.shape[1] == 2 and len(set(labels)) == 2:
        highest, lowest = probabilities[labels == 0, 1].max(), probabilities[labels == 1, 1].min()
        return bool(highest <= lowest and probabilities[:, 1].std() > 0)
    return bool((probabilities[np.arange(len(labels)), labels] == probabilities.max(axis=1)).all())


def check_truth(labels: pd.Series, others: pd.DataFrame, class_names: Sequence[str], echoes: bool, path: Path) -> None:
    """Refuse if another column could be the truth. Any could, where `labels` only `echoes` the model."""
    headed = {*columns.headed_as_labels(others), *(column for column in others if key(column) in HEADINGS)}
    own, rivals = columns.forms_of(labels), []
    for column, cells in others.items():
        forms = columns.forms_of(cells)
        filled = forms != ""
        if not filled.any() or columns.sounds_predicted(column):
            continue
        holds_classes = (as_classes(cells[filled], class_names) >= 0).mean() > 0.9
        pairs = len(set(zip(own[filled], forms[filled], strict=True)))
        recodes = not holds_classes and pairs == own[filled].nunique() == forms[filled].nunique()
        if recodes or (forms == own)[filled].all():
            continue
        says_truth = not TRUTH_NAMES.isdisjoint([key(column), *columns.words_of(column)])
        could_be_classes = 1 < forms[filled].nunique() <= len(class_names)
        if says_truth or column in headed:
            is_rival = holds_classes or (could_be_classes and (says_truth or echoes))
        else:
            is_rival = echoes and holds_classes and could_be_classes and not columns.is_circumstance(cells)
        if is_rival:
            rivals.append(column)
    if rivals:
        why = f"'{labels.name}' agrees with the model in every row, so it may be the model's answers. " * echoes
        raise _unclear(others.join(labels), [str(labels.name), *rivals], path, why)


def _unclear(table: pd.DataFrame, readings: list[str], path: Path, why: str = "") -> InputError:
    return InputError(
        f"{path}: the true labels could be in {listing(readings)}. {why}Say which with --label-column."
        + columns.examples(table, readings)
    )
