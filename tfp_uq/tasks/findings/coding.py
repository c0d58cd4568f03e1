"""How several findings are kept in one `label` value."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.io.names import NO_FINDING, SEPARATOR, class_index
from tfp_uq.tasks.classes.coding import Coding

UNSURE = "?"
_MARKS = np.array(["0", "1", UNSURE])  # indexed by 0, 1 and -1


class Marks(Coding):
    """`labels` are `[case, label]`: 1, 0, or -1 if unknown. The column holds a text such as "01?" for each case."""

    holds: ClassVar[str] = "several labels"
    how_to_write: ClassVar[str] = f", joined by {SEPARATOR} (or {NO_FINDING})"
    takes_several: ClassVar[bool] = True

    def verdict(self, given: Sequence[str]) -> str:
        found = sorted({class_index(name, self.names, "The finding") for name in given})
        return SEPARATOR.join(self.names[at] for at in found) or NO_FINDING

    def keras_order(self) -> tuple[str, ...]:
        return self.names

    def labels(self, column: Any) -> np.ndarray:
        values = np.asarray(column)
        if values.ndim == 2:
            return self._checked(values)
        which, distinct = pd.factorize(values.astype(object), use_na_sentinel=False)
        rows = [self._row(text) for text in distinct]
        return np.array(rows, int).reshape(-1, len(self.names))[which]

    def column(self, labels: Any) -> np.ndarray:
        return np.array(list(map("".join, _MARKS[self.labels(labels)].tolist())), object)

    def texts(self, labels: Any) -> np.ndarray:
        labels = self.labels(labels)
        texts = self.decision_texts(labels)
        return np.where((labels < 0).all(axis=1), "", np.where(texts == "", NO_FINDING, texts))

    def decision_texts(self, marks: np.ndarray) -> np.ndarray:
        """For each row, the names that it marks. One marked -1 gets a question mark before it."""
        distinct, which = np.unique(marks.astype(np.int8), axis=0, return_inverse=True)
        texts = [
            SEPARATOR.join(UNSURE * (mark < 0) + name for name, mark in zip(self.names, row, strict=True) if mark)
            for row in distinct.tolist()
        ]
        return np.array(texts, object)[which]

    def present(self, labels: np.ndarray) -> np.ndarray:
        return labels == 1

    def known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def indices(self, decided: Array, xp: Any = np) -> Array:
        """Each label's own index where it was found, and otherwise that past the last."""
        return xp.where(decided > 0, np.arange(len(self.names), dtype=np.int32), len(self.names))

    def is_exact(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return xp.all(xp.logical_or(xp.equal(decided, labels), labels < 0), axis=-1)

    def renumbered(self, column: Any, other: Coding) -> np.ndarray:
        """A label that `other` lacks is unknown."""
        self.check_like(other)
        labels = np.full((len(column), len(self.names)), -1)
        labels[:, [class_index(name, self.names, "The label") for name in other.names]] = other.labels(column)
        return self.column(labels)

    def _row(self, text: Any) -> list[int]:
        if not isinstance(text, str) or len(text) != len(self.names) or text.strip("".join(_MARKS)):
            raise InputError(f"Each case needs a 0 or 1 for each of {listing(self.names, 20)}, not {text!r}.")
        return [-1 if mark == UNSURE else int(mark) for mark in text]

    def _checked(self, matrix: np.ndarray) -> np.ndarray:
        matrix = np.where(pd.isna(matrix), -1, matrix)
        if matrix.shape[1] != len(self.names) or not np.isin(matrix, (-1, 0, 1)).all():
            raise InputError(
                f"The labels must have a column for each of {listing(self.names, 20)}, with 1, 0, or -1 for unknown."
            )
        return matrix.astype(int)
