"""How a case's truth is kept in its one `label` value."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.io.names import class_index


@dataclasses.dataclass(frozen=True)
class Coding:
    """`labels` are `[case]`: a class's index, or -1 if it is unknown. The column holds the same."""

    names: tuple[str, ...]
    holds: ClassVar[str] = "one class"
    how_to_write: ClassVar[str] = ""  # in a sheet
    takes_several: ClassVar[bool] = False

    @property
    def choices(self) -> tuple[str, ...]:
        """What an answer is chosen from. There are none where it is a number."""
        return self.names

    def __str__(self) -> str:
        return f"classes {list(self.names)}"

    def verdict(self, given: Sequence[str]) -> str:
        """A sheet's cell for the names that a person chose."""
        if len(given) != 1:
            raise InputError(f"Choose one of {listing(self.names, 20)}.")
        return self.names[class_index(given[0], self.names, "The class")]

    def keras_order(self) -> tuple[str, ...]:
        """Keras numbers class folders as text, so "10" comes before "2"."""
        return tuple(sorted(self.names))

    def labels(self, column: Any) -> np.ndarray:
        return np.asarray(column, int)

    def column(self, labels: Any) -> np.ndarray:
        """From labels in any form that a user has them in."""
        values = np.asarray(labels)
        if values.dtype == object:
            values = np.array(values.tolist())
        if values.ndim == 2:
            if ((values == 1).sum(axis=1) > 1).any():
                raise InputError(
                    "Some cases have several labels. Load them, or their predictions, with `multi_label=True`."
                )
            values = values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)
        if values.dtype.kind in "biuf":
            known = np.isin(values, range(-1, len(self.names)))
        else:
            names = values.astype(str)
            known = np.isin(names, [*self.names, ""])
            values = np.where(known, pd.Index(self.names).get_indexer(names), values)
        if not known.all():
            raise InputError(
                f"The label {values[~known][0]} is not one of the classes {self.names}, nor an index into them."
            )
        return values.astype(int)

    def texts(self, labels: Any) -> np.ndarray:
        """As a table shows them. An unknown one is empty."""
        return np.array([*self.names, ""], object)[self.labels(labels)]

    def present(self, labels: np.ndarray) -> np.ndarray:
        """`[case, choice]`."""
        return labels[:, None] == np.arange(len(self.names))

    def known(self, labels: np.ndarray) -> np.ndarray:
        """`[case, name]`."""
        return np.broadcast_to(labels[:, None] >= 0, (len(labels), len(self.names)))

    def counts(self, labels: np.ndarray) -> dict[str, int]:
        return dict(zip(self.choices, self.present(labels).sum(axis=0).tolist(), strict=True))

    def decision_texts(self, decided: np.ndarray) -> np.ndarray:
        return self.texts(decided)

    def indices(self, decided: Array, xp: Any = np) -> Array:
        """Decisions as an export gives them: indices into the names."""
        return decided

    def is_exact(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return xp.equal(decided, labels)

    def is_restated(self, values: pd.Series, labels: np.ndarray) -> bool:
        """Whether a column holds these labels in another form, in a way that no one choice would show."""
        return False

    def check_like(self, other: Coding) -> None:
        if type(other) is not type(self):
            raise InputError(
                f"The model gives {self.holds} for each case, but these cases have {other.holds}. Load them with its "
                "`class_names`, as `study.load_data` does."
            )

    def renumbered(self, column: Any, other: Coding) -> np.ndarray:
        """A column of `other`'s, in the order of our own names."""
        self.check_like(other)
        return np.array([class_index(name, self.names, "The class") for name in other.names])[column]
