"""Reading one class for each image, from a sheet's column, a folder's name or a one-hot matrix."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import is_one_hot
from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.label_checks import check_are_classes
from tfp_uq.data.sheets.unknown import may_say_unknown, says_unknown
from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.io.names import class_order, same_form, unify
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
    reads_classes = True

    def __init__(self, task: Task, healthy: Any = None) -> None:
        self.task, self.known, self.healthy = task, task.names or None, as_list(healthy)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.expect(None, None)

    def expect(self, unknown: Any, kept: Any) -> None:
        """The labels that the user says mean "not known", and those that do not."""
        self._unknown = set(map(same_form, as_list(unknown)))
        self._kept = set(map(same_form, [*as_list(kept), *self.healthy, *self.task.names]))

    def likely_columns(self, sheet: pd.DataFrame, source: str, *, optional: bool = False) -> list[str]:
        if not optional:
            return columns.label_columns(sheet, source)
        candidates = columns.known_label_columns(sheet, self.task.names)
        if len(candidates) > 1:
            self.notes.append(f"Labels could be in {listing(candidates)}, so none are read without --label-column.")
        return candidates * (len(candidates) == 1)

    def texts(self, sheet: pd.DataFrame, names: Sequence[str], source: object) -> list[str]:
        """A row with no label gets an empty text."""
        texts = columns.labels_in(sheet[list(names)], str(source))
        lone = {text: re.fullmatch(r"""\[\s*(['"])([^'"]+)\1\s*\]""", text) for text in set(texts) - {*self.task.names}}
        return [match[2].strip() if (match := lone.get(text)) else text for text in texts]

    def merged(self, texts: pd.Series) -> pd.Series | None:
        """By file, one text for several rows that differ. None if they then contradict each other."""
        return None

    def screened(self, texts: pd.Series, origin: str) -> pd.Series:
        """Empty where a label is not known. What cannot be classes is refused here, before any image is opened."""
        counts = collections.Counter(unify(texts, "")[0])
        if self.known is None:
            check_are_classes({name: counts[name] for name in class_order(counts) if not self._says_unknown(name)})
        return texts.mask(texts.isin(self._unknown_among(set(texts), origin)), "")

    def for_matrix(self, matrix: np.ndarray) -> LabelReader:
        """A matrix in which some row has two labels is one of findings."""
        if ((matrix == 1).sum(axis=1) > 1).any():
            return task_for(self.known, "findings").label_reader(self.healthy)
        return self

    def of_matrix(self, matrix: np.ndarray, headings: Sequence[str] | None = None) -> list[str]:
        if not is_one_hot(matrix):
            raise InputError(
                f"The labels are shaped {matrix.shape} and not one-hot. If a case can have several, give --multi-label."
            )
        return list(map(str, matrix.argmax(axis=1)))

    def coded(self, texts: Iterable[str], origin: str, *, lenient: bool = False) -> tuple[Task, np.ndarray]:
        """The task with its names, and the labels. With `lenient`, classes that the model lacks count as unknown."""
        cells = pd.Series(list(texts), dtype=object)
        task = self.task.named(self.known or class_order(cells))
        place = {same_form(name): at for at, name in enumerate(task.names)}
        if strangers := sorted(text for text in set(cells) if same_form(text) not in place and not says_unknown(text)):
            self._refuse(strangers, "classes", origin, lenient)
        return task, cells.map({text: place.get(same_form(text), -1) for text in set(cells)}).to_numpy(int)

    def _says_unknown(self, name: str) -> bool:
        return same_form(name) in self._unknown or (says_unknown(name) and same_form(name) not in self._kept)

    def _unknown_among(self, names: set[str], origin: str) -> set[str]:
        """A label that could be a class or a mark is asked about, unless a trained model's classes settle it."""
        doubtful = may_say_unknown(names) - self._kept - self._unknown
        if doubtful and self.known is None:
            unknown, kept = (
                " ".join(f"--{how}-label='{form}'" for form in sorted(doubtful)) for how in ("unknown", "keep")
            )
            raise InputError(
                f"{origin}: the label {listing(sorted(doubtful))} could be a class, or a mark for not known. To leave "
                f"those labels out, give {unknown}. To learn them as classes, give {kept}."
            )
        marks = {name for name in names - {""} if self._says_unknown(name) or same_form(name) in doubtful}
        if marks:
            advice = " --keep-label makes it a class." * (self.known is None)
            self.notes.append(f"The label {listing(map(repr, sorted(marks)))} was read as not known.{advice}")
        return marks

    def _refuse(self, strangers: list[str], what: str, origin: str, lenient: bool) -> None:
        names = self.task.names
        message = f"{origin} has {what} that the model does not: {listing(strangers)}. It knows {listing(names, 20)}."
        if not lenient:
            raise InputError(message + did_you_mean(strangers[0], names))
        self.warnings.append(f"{message} The others were left out.{did_you_mean(strangers[0], names)}")
