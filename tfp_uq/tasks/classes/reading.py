"""Reading one class for each image, from a sheet's column, a folder's name or a one-hot matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.label_checks import check_are_classes
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.io.names import class_order, same_form
from tfp_uq.tasks.roles import as_list
from tfp_uq.tasks.task import Task, task_for


class LabelReader:
    """Gives each row a text, and then codes those texts.

    Attributes:
        known: A trained model's classes, if the cases are for one.
        healthy: Names that the user said are free of disease.
        reads_folders: Whether a folder's name is a whole label.
    """

    reads_folders = True

    def __init__(self, task: Task, healthy: Any = None) -> None:
        self.task, self.known, self.healthy = task, task.names or None, as_list(healthy)
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def likely_columns(self, sheet: pd.DataFrame, source: str, *, optional: bool = False) -> list[str]:
        if not optional:
            return columns.label_columns(sheet, source)
        candidates = columns.known_label_columns(sheet, self.task.names)
        if len(candidates) > 1:
            self.notes.append(f"Labels could be in {listing(candidates)}, so none are read without --label-column.")
        return candidates * (len(candidates) == 1)

    def texts(self, sheet: pd.DataFrame, names: Sequence[str], source: object) -> list[str]:
        """A row with no label gets an empty text."""
        return list(columns.labels_in(sheet[list(names)], str(source)))

    def for_matrix(self, matrix: np.ndarray) -> LabelReader:
        """A matrix in which some row has two labels is one of findings."""
        if ((matrix == 1).sum(axis=1) > 1).any():
            return task_for(self.known, "findings").label_reader(self.healthy)
        return self

    def of_matrix(self, matrix: np.ndarray, headings: Sequence[str] | None = None) -> list[str]:
        if not (np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all()):
            raise InputError(
                f"The labels are shaped {matrix.shape} and not one-hot. If an image can have several, give "
                "--multi-label."
            )
        return list(map(str, matrix.argmax(axis=1)))

    def coded(self, texts: Iterable[str], origin: str, *, lenient: bool = False) -> tuple[Task, np.ndarray]:
        """The task with its names, and the labels. With `lenient`, classes that the model lacks count as unknown."""
        cells = pd.Series(list(texts), dtype=object)
        task = self.task.named(self.known or class_order(cells))
        place = {same_form(name): at for at, name in enumerate(task.names)}
        if strangers := sorted(text for text in set(cells) if text and same_form(text) not in place):
            self._refuse(strangers, "classes", origin, lenient)
        labels = cells.map({text: place.get(same_form(text), -1) for text in set(cells)}).to_numpy(int)
        if self.known is None:
            check_are_classes(task.coding.counts(labels))
        return task, labels

    def _refuse(self, strangers: list[str], what: str, origin: str, lenient: bool) -> None:
        names = self.task.names
        message = f"{origin} has {what} that the model does not: {listing(strangers)}. It knows {listing(names, 20)}."
        if not lenient:
            raise InputError(message + did_you_mean(strangers[0], names))
        self.warnings.append(f"{message} The others were left out.{did_you_mean(strangers[0], names)}")
