"""Images with their labels, and their four-part split."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.audit import Audit
from tfp_uq.data.source import Source
from tfp_uq.data.splitting import SHARES, assign_parts
from tfp_uq.errors import InputError
from tfp_uq.inputs.feeding import chunk_length, prefetched
from tfp_uq.inputs.input import Input
from tfp_uq.io.display import rows_as_html
from tfp_uq.io.names import PARTS
from tfp_uq.tasks import Task


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """Labelled images, read when needed. `load` makes them; `cases[rows]` takes a subset.

    Attributes:
        table: One row for each image: `file`, `label` (an index into `class_names`), `digest` (of its
            pixels), `copy_group` (of near copies), `patient` and `part` where known, and a sheet's other columns.
        task: What is asked of each case.
        preprocessing: How files become pixels.
        augment: What `batches` applies unless told otherwise. Held-out parts have none.
        audit: What `load` found in the whole data set.
    """

    table: pd.DataFrame
    task: Task
    preprocessing: Input
    augment: str
    audit: Audit
    _source: Source
    _is_open: bool = False  # whether a split may still fit the preprocessing
    _held_out: bool = False
    _gated: bool = False  # where the rule was made for other images

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> Cases:
        return dataclasses.replace(self, table=self.table.iloc[np.atleast_1d(np.arange(len(self))[rows])])

    @property
    def class_names(self) -> tuple[str, ...]:
        """In natural order: "2" comes before "10"."""
        return self.task.names

    @property
    def labels(self) -> np.ndarray:
        """Each case's class index. With several labels, `[case, label]`: 1, 0, or -1 if unknown. Or its number."""
        return self.task.coding.labels(self.table.label)

    @property
    def patients(self) -> np.ndarray | None:
        return self.table.patient.to_numpy(dtype=object) if "patient" in self.table else None

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Without any covariates."""
        return self.preprocessing.alone.shape

    def images(self, rows: Any = slice(None)) -> np.ndarray:
        """Float32 `[case, height, width, 3]`, 0 to 255. With covariates, each is flattened and followed by them."""
        in_source = np.atleast_1d(self.table.index.to_numpy()[rows]).tolist()
        own = self._source.read(in_source, self.preprocessing, gated=self._gated)
        return self._source.joined(own, in_source, self.preprocessing)

    def batches(
        self, batch_size: int = 64, *, shuffle: bool | None = None, augment: str | None = None, seed: int = 0
    ) -> Any:
        """A `tf.data.Dataset` of `(images, labels)` for `model.fit`, in a new order each epoch.

        Held-out parts of a split are neither shuffled nor augmented unless asked. `augment` is `"none"`,
        `"flips"` (right for tissue, wrong for digits) or `"stain"` (flips, and stain strength).
        """
        from tfp_uq.data.batches import make_batches

        if batch_size < 1:
            raise InputError(f"`batch_size` must be positive. Received: {batch_size}")
        return make_batches(
            self.images,
            self.labels,
            batch_size,
            shuffle=not self._held_out if shuffle is None else shuffle,
            augmentation=self.preprocessing.augmentation(augment or self.augment),
            seed=seed,
            augment=self.preprocessing.augmented,
            shape=self.preprocessing.shape,
        )

    def split(self, seed: int = 0, shares: Sequence[float] = SHARES) -> Split:
        """Train, validation, calibration and test: stratified, with no patient or copy on two sides.

        A data set's own split is kept, and its validation part is halved for calibration. A patient or copy that it has
        in several parts goes to the earliest of them.
        """
        check_classes(self)
        return split_as(self, assign_parts(self.table, shares, seed, self.labels))

    def to_frame(self) -> pd.DataFrame:
        """One row for each case: its file, its label as text, and what else is known of it."""
        table = self.table.drop(columns=["digest", "copy_group"], errors="ignore").reset_index(drop=True)
        return table.assign(label=self.task.coding.texts(self.table.label.to_numpy()))

    def _repr_html_(self) -> str:
        return rows_as_html(self.to_frame(), repr(self))

    def __repr__(self) -> str:
        counts = counts_of(self)
        patients = f" of {counts['patients']:,} patients" if counts["patients"] else ""
        labels = f"classes {counts['classes']}" if counts["classes"] else self.task.coding
        return f"Cases({len(self):,} {self.preprocessing.noun}s{patients}, {labels})"


class Split(NamedTuple):
    """`train` fits weights, `validation` makes every choice, `calibration` sets bounds, `test` is reported."""

    train: Cases
    validation: Cases
    calibration: Cases
    test: Cases


def source_of(cases: Cases) -> Source:
    return cases._source


def without_columns(cases: Cases) -> Cases:
    return dataclasses.replace(cases, preprocessing=cases.preprocessing.alone)


def sheet_of(cases: Cases) -> pd.DataFrame:
    return cases._source.sheet.iloc[cases.table.index]


def near_copies_of(known: Cases, new: Cases) -> np.ndarray:
    """Whether each of the `new` cases shows the same picture as one of the `known`."""
    rows = [(cases, row) for cases in (known, new) for row in cases.table.index]
    rule, found = known.preprocessing, [cases._source.found[row] for cases, row in rows]
    pairs = rule.near_copies(found, lambda at: rows[at][0]._source.decoded(rows[at][1], rule))
    first, second = np.sort(pairs).T
    return np.isin(np.arange(len(new)), second[first < len(known)] - len(known))


def check_classes(cases: Cases) -> None:
    if cases.table.label.nunique() < 2:
        only = cases.task.coding.texts(cases.labels)[0]
        raise InputError(
            f"{cases._source.origin or 'The data'} has only one class, '{only}'. Training needs two or more."
        )


def split_as(cases: Cases, parts: np.ndarray) -> Split:
    rule, training = cases.preprocessing, cases.table.index[parts == "train"]
    rule = rule.fitted([cases._source.found[row] for row in training]) if cases._is_open else rule
    rule = rule.scaled_on(cases._source.sheet.iloc[training])
    whole = dataclasses.replace(
        cases, table=cases.table.assign(part=parts), preprocessing=rule.knowing(cases.audit.sizes), _is_open=False
    )
    held_out = dataclasses.replace(whole, augment="none", _held_out=True)
    return Split(*((whole if part == "train" else held_out)[parts == part] for part in PARTS))


def as_seen_by(cases: Cases, preprocessing: Input | None, task: Task) -> Cases:
    """With a trained model's rule, if it has one, and its class order."""
    if task.coding != cases.task.coding:
        table = cases.table.assign(label=task.coding.renumbered(cases.table.label.to_numpy(), cases.task.coding))
        cases = dataclasses.replace(cases, table=table, task=task.with_roles(cases.task.roles))
    return cases if preprocessing is None else dataclasses.replace(cases, preprocessing=preprocessing, _gated=True)


def read_ahead(cases: Cases) -> Iterator[np.ndarray]:
    size = chunk_length(cases.input_shape)
    return prefetched(cases.images(slice(start, start + size)) for start in range(0, len(cases), size))


def columns_of(cases: Cases) -> dict[str, np.ndarray]:
    return {name: column.to_numpy() for name, column in cases.table.items()}


def counts_of(cases: Cases) -> dict[str, Any]:
    return {
        "images": len(cases),
        "patients": None if cases.patients is None else len(set(cases.patients) - {""}),
        "classes": cases.task.coding.counts(cases.labels),
    }
