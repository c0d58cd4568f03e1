"""Images with their labels, and their four-part split."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.audit import Audit
from tfp_uq.data.codings import coding_of
from tfp_uq.data.copies import near_copies
from tfp_uq.data.names import PARTS
from tfp_uq.data.source import ImageSource
from tfp_uq.data.splitting import SHARES, assign_parts
from tfp_uq.errors import InputError
from tfp_uq.inputs.image.augmentation import check_augmentation
from tfp_uq.inputs.image.preprocessing import Preprocessing, with_source_sizes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """Labelled images, read when needed. `load` makes them; `cases[rows]` takes a subset.

    Attributes:
        table: One row for each image: `file`, `label` (an index into `class_names`), `digest` (of its
            pixels), `copy_group` (of near copies), `patient` and `part` where known, and a sheet's other columns.
        class_names: In natural order: "2" comes before "10".
        preprocessing: How files become pixels.
        augment: What `batches` applies unless told otherwise. Held-out parts have none.
        audit: What `load` found in the whole data set.
    """

    table: pd.DataFrame
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    augment: str
    audit: Audit
    _source: ImageSource
    # The values that each deep image of the source spans, where a range is still to be fitted.
    _spans: np.ndarray | None = None
    _held_out: bool = False
    _gated: bool = False  # where the rule was made for other images

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> Cases:
        return dataclasses.replace(self, table=self.table.iloc[np.atleast_1d(np.arange(len(self))[rows])])

    @property
    def labels(self) -> np.ndarray:
        """Each case's class index. With several labels, `[case, label]`: 1, 0, or -1 if unknown."""
        return coding_of(self.class_names).labels(self.table.label)

    @property
    def patients(self) -> np.ndarray | None:
        return self.table.patient.to_numpy(dtype=object) if "patient" in self.table else None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.preprocessing.size, 3)

    def images(self, rows: Any = slice(None)) -> np.ndarray:
        """Float32 `[case, height, width, 3]`, 0 to 255."""
        in_source = np.atleast_1d(self.table.index.to_numpy()[rows]).tolist()
        return self._source.read(in_source, self.preprocessing, gated=self._gated)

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
            augmentation=check_augmentation(augment or self.augment),
            seed=seed,
        )

    def split(self, seed: int = 0, shares: Sequence[float] = SHARES) -> Split:
        """Train, validation, calibration and test: stratified, with no patient or copy on two sides.

        A data set's own split is kept, and its validation part is halved for calibration. A patient or copy that it has
        in several parts goes to the earliest of them.
        """
        check_classes(self)
        return split_as(self, assign_parts(self.table, shares, seed, self.labels))

    def __repr__(self) -> str:
        counts = counts_of(self)
        patients = f" of {counts['patients']:,} patients" if counts["patients"] else ""
        return f"Cases({len(self):,} images{patients}, classes {counts['classes']})"


class Split(NamedTuple):
    """`train` fits weights, `validation` makes every choice, `calibration` sets bounds, `test` is reported."""

    train: Cases
    validation: Cases
    calibration: Cases
    test: Cases


def source_of(cases: Cases) -> ImageSource:
    return cases._source


def near_copies_of(known: Cases, new: Cases) -> np.ndarray:
    """Whether each of the `new` cases shows the same picture as one of the `known`."""
    rows = [(cases, row) for cases in (known, new) for row in cases.table.index]
    sketches = np.concatenate([cases._source.sketches[cases.table.index] for cases in (known, new)])
    pairs = near_copies(sketches, lambda at: rows[at][0]._source.raster(rows[at][1], known.preprocessing.frame).values)
    first, second = np.sort(pairs).T
    return np.isin(np.arange(len(new)), second[first < len(known)] - len(known))


def check_classes(cases: Cases) -> None:
    if cases.table.label.nunique() < 2:
        only = coding_of(cases.class_names).texts(cases.labels)[0]
        raise InputError(
            f"{cases._source.origin or 'The data'} has only one class, '{only}'. Training needs two or more."
        )


def split_as(cases: Cases, parts: np.ndarray) -> Split:
    whole = dataclasses.replace(
        cases,
        table=cases.table.assign(part=parts),
        preprocessing=with_source_sizes(_fitted_preprocessing(cases[parts == "train"]), cases.audit.sizes),
        _spans=None,
    )
    held_out = dataclasses.replace(whole, augment="none", _held_out=True)
    return Split(*((whole if part == "train" else held_out)[parts == part] for part in PARTS))


def _fitted_preprocessing(cases: Cases) -> Preprocessing:
    """With one intensity range for all, where these images leave their declared depth mostly unused."""
    if cases._spans is None or not len(spans := pd.DataFrame(cases._spans[cases.table.index]).dropna()):
        return cases.preprocessing
    # A stray hot pixel in one scan should not set the range for all.
    low, high = spans[0].quantile(0.01, "lower"), spans[1].quantile(0.99, "higher")
    floor, ceiling = spans[2].min(), spans[3].max()
    fits = floor <= low and high <= ceiling and high - low > (ceiling - floor) / 2
    return (
        cases.preprocessing if fits or low == high else dataclasses.replace(cases.preprocessing, intensity=(low, high))
    )


def as_seen_by(cases: Cases, preprocessing: Preprocessing, class_names: tuple[str, ...]) -> Cases:
    """With a trained model's rule and class order."""
    table = cases.table.assign(label=coding_of(class_names).renumbered(cases.table.label.to_numpy(), cases.class_names))
    return dataclasses.replace(cases, table=table, class_names=class_names, preprocessing=preprocessing, _gated=True)


def chunks_of(cases: Cases, size: int) -> Iterator[np.ndarray]:
    return (cases.images(slice(start, start + size)) for start in range(0, len(cases), size))


def columns_of(cases: Cases) -> dict[str, np.ndarray]:
    return {name: column.to_numpy() for name, column in cases.table.items()}


def counts_of(cases: Cases) -> dict[str, Any]:
    return {
        "images": len(cases),
        "patients": None if cases.patients is None else len(set(cases.patients) - {""}),
        "classes": coding_of(cases.class_names).counts(cases.labels),
    }
