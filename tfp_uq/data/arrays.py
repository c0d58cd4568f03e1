"""Images that are already arrays: NumPy pairs, and `.npz` files with Keras's or MedMNIST's keys."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.feeds import Feed
from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.feeding import as_array
from tfp_uq.inputs.input import Input, input_kinds
from tfp_uq.io.names import MEDMNIST, UNNAMED, part_named
from tfp_uq.io.tables import as_text, key

_MOST_FED_BYTES = 4 << 30  # where a feed's length is not known beforehand
_KEY_PAIRS = [
    *((f"x_{part}", f"y_{part}", part) for part in ("train", "val", "test")),
    *((f"{part}_images", f"{part}_labels", part) for part in ("train", "val", "test")),
    ("x", "y", ""),
    ("images", "labels", ""),
]


def as_images(images: Any) -> np.ndarray:
    images = as_array(images)
    kind_of(images)
    return images


def kind_of(cases: np.ndarray) -> type[Input]:
    for kind in input_kinds():
        if cases.dtype.kind in "biuf" and cases.size and kind.is_array(cases):
            return kind
    raise InputError(
        "Images must be numbers shaped [case, height, width] or [case, height, width, channels], and vectors floats "
        "shaped [case, length]. "
        f"Received: {cases.dtype} {cases.shape}"
    )


def catalogue_arrays(images: np.ndarray, labels: Any, patients: Any = None, prefix: str = "") -> Catalogue:
    table = pd.DataFrame({"file": [f"{prefix}{row}" for row in range(len(images))]}, dtype=object)
    matrix = None
    for name, given in (("label", labels), ("patient", patients)):
        if given is None:
            continue
        values = np.asarray(given)
        if values.ndim == 2 and values.shape[1] > 1:
            values = np.where(pd.isna(values), -1, values)
            if not np.isin(values, (0, 1, -1)).all() or not (name == "label" or is_one_hot(values)):
                raise InputError(f"Each case needs one {name}, but they are shaped {values.shape} and not one-hot.")
            matrix = values.astype(int) if name == "label" else matrix
            values = values.argmax(axis=1) if is_one_hot(values) else np.full(len(values), "")
        if values.size != len(images):
            raise InputError(f"There are {len(images):,} cases but {values.size:,} {name}s.")
        table[name] = [as_text(value) for value in values.ravel().tolist()]
    return Catalogue(table, matrix=matrix)


def is_one_hot(matrix: np.ndarray) -> bool:
    return bool(np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all())


def read_feed(feed: Feed, labels: Any = None, patients: Any = None) -> tuple[np.ndarray, Catalogue]:
    """All of a feed, in memory, labelled by its class names where it has them."""
    if labels is not None or patients is not None:
        raise InputError(
            "A dataset or generator may shuffle, so `labels` and `patients` cannot be matched to it. "
            "Give arrays, or the folder."
        )
    batches, held = [], 0
    for batch in map(as_images, feed):
        with np.errstate(invalid="ignore"):
            whole = batch.astype(np.uint8)
        # Keras's loaders give 8-bit pixels as floats, which take four times the memory.
        batches.append(whole if batch.dtype.kind == "f" and batch.max() > 1 and np.array_equal(whole, batch) else batch)
        held += batches[-1].nbytes
        if held > _MOST_FED_BYTES and not feed.has_length:
            raise InputError(
                f"The batches have not ended after {_MOST_FED_BYTES >> 30} GB. Give one pass over the cases, "
                "or their folder."
            )
    if not batches:
        raise InputError("The dataset gave no cases. A generator can be read only once.")
    if len(shapes := {batch.shape[1:] for batch in batches}) > 1:
        raise InputError(f"The dataset's cases differ in shape ({listing(sorted(shapes))}). Resize them to one.")
    if feed.labels is None:
        raise InputError("The dataset has no labels: it must give (inputs, labels).")
    images = np.concatenate(batches)
    catalogue = catalogue_arrays(images, np.array(feed.class_names)[feed.labels] if feed.class_names else feed.labels)
    if not feed.class_names and feed.labels.dtype.kind == "i" and feed.labels.max() >= 10:
        catalogue.warnings.append(
            "The dataset has no `class_names` (`.map` and `.prefetch` drop them), so classes are named by their index. "
            'Keras numbers a folder "10" before "2": set `dataset.class_names` again to keep the folders\' names.'
        )
    return images, catalogue


def read_npz(path: Path, known: Sequence[str] | None = None) -> tuple[np.ndarray, Catalogue]:
    """`known` are a trained model's classes."""
    try:
        with np.load(path) as archive:
            arrays = {name.casefold(): archive[name] for name in archive}
    except (ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable .npz file ({error}).") from None
    pairs = [pair for pair in _KEY_PAIRS if pair[0] in arrays and pair[1] in arrays]
    if not pairs:
        raise InputError(
            f"{path} holds {listing(arrays, 10)}. Expected x_train and y_train, train_images and train_labels, "
            "or x and y."
        )
    images = [as_images(arrays[name]) for name, _, _ in pairs]
    if len({(part.shape[1:], part.dtype) for part in images}) > 1:
        raise InputError(f"{path}: its parts differ in shape or type.")
    tables, matrices = [], []
    for pixels, (name, labels, part) in zip(images, pairs, strict=True):
        patients = None if part else arrays.get("patients")
        own = catalogue_arrays(pixels, arrays[labels], patients, f"{name}/")
        tables.append(own.table.assign(part=part_named(part)) if part else own.table)
        matrices += [] if own.matrix is None else [own.matrix]
    are_alike = len(matrices) == len(tables) and len({matrix.shape[1] for matrix in matrices}) == 1
    matrix = np.concatenate(matrices) if are_alike else None
    catalogue = Catalogue(pd.concat(tables, ignore_index=True), matrix=matrix)
    if pairs[0][0].endswith("_images") and set(catalogue.table.label) == {"0", "1"}:
        _name_medmnist_classes(catalogue, path, known)
    return np.concatenate(images), catalogue


def _name_medmnist_classes(catalogue: Catalogue, path: Path, known: Sequence[str] | None) -> None:
    """Elsewhere 0 is taken as healthy, but in BreastMNIST it is malignant. Nothing inside a file says so."""
    if known and set(known) <= {"0", "1"}:
        return
    names = next((names for name, names in MEDMNIST.items() if name in key(path.stem)), UNNAMED)
    if known and set(known) in map(set, (*MEDMNIST.values(), UNNAMED)) and UNNAMED in (names, tuple(known)):
        names = next(own for own in (*MEDMNIST.values(), UNNAMED) if set(own) == set(known))
    catalogue.table["label"] = catalogue.table.label.map(dict(zip("01", names, strict=True)))
    catalogue.notes.append(f"This file has MedMNIST's keys. Its label 0 is named '{names[0]}', and 1 '{names[1]}'.")
