"""Keras's own data: a `tf.data.Dataset`, a `PyDataset` or a generator, read once as NumPy batches."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from tfp_uq.errors import InputError, listing
from tfp_uq.io.tables import key

MOST_IMAGES = 1_000_000  # where the length is not known beforehand
_GATHERED = 64
_INFINITE = -1  # tf.data's cardinality
_IMAGE_KEYS = {"image", "images", "img", "x", "input", "inputs", "pixels", "pixelvalues"}
_LABEL_KEYS = {"label", "labels", "y", "target", "targets", "class", "classes", "diagnosis", "grade"}
_WEIGHT_KEYS = {"weight", "weights", "sampleweight", "sampleweights"}
_FOR_ONE_PASS = "Give one pass over the images: leave out `.repeat()` or `while True`, or use `.take(steps)`."


def is_feed(thing: Any) -> bool:
    """Whether `thing` hands out batches, rather than being an array, a table, a path or `Cases`."""
    if isinstance(thing, Sequence | Mapping | Set) or hasattr(thing, "__array__"):
        return False
    return isinstance(thing, Iterable)


class Feed:
    """Iterating gives batches of images. Labels come from the same pass, so shuffling cannot misalign them.

    Attributes:
        class_names: Keras's, in Keras's order, or `()`.
        labels: After a whole pass, each image's class index; None if the batches hold no labels.
        has_length: Whether the source is known to end. If not, it may give `MOST_IMAGES`.
    """

    def __init__(self, thing: Any, *, has_classes: bool = True) -> None:
        self._thing, self._has_classes = thing, has_classes
        self._name = "The dataset" if hasattr(thing, "element_spec") else f"The {type(thing).__name__}"
        names = getattr(thing, "class_names", None)
        if names is None:
            indices = getattr(thing, "class_indices", {})  # `flow_from_directory`
            names = sorted(indices, key=indices.__getitem__)
        self.class_names = tuple(map(str, names)) if has_classes else ()
        self.labels: np.ndarray | None = None
        self._length = self._known_length()
        self.has_length = self._length is not None

    def __iter__(self) -> Iterator[np.ndarray]:
        self.labels = None
        labels, count = [], 0
        for images, given in self._batches():
            count += max(len(images), 1)
            if count > MOST_IMAGES and not self.has_length:
                raise InputError(f"{self._name} has not ended after {MOST_IMAGES:,} images. {_FOR_ONE_PASS}")
            if len(images):
                labels.append(None if given is None else self._indices(given, len(images)))
                yield images
        known = [part for part in labels if part is not None]
        if len(known) not in (0, len(labels)):
            raise InputError(f"{self._name} gives labels with some batches and not with others.")
        if known:
            self.labels = self._within_classes(np.concatenate(known))

    def _known_length(self) -> int | None:
        thing, length = self._thing, None
        endless = isinstance(thing, itertools.cycle)
        if hasattr(thing, "element_spec") and hasattr(thing, "cardinality"):
            length = int(thing.cardinality())
            endless = length == _INFINITE
        elif _is_py_dataset(thing):
            try:
                length = thing.num_batches
            except NotImplementedError:
                raise InputError(f"{self._name} does not say how many batches it has: give it `__len__`.") from None
            endless = length is None
        if endless:
            raise InputError(f"{self._name} never ends. {_FOR_ONE_PASS}")
        return None if length is None or length < 0 else length

    def _elements(self) -> Iterable[Any]:
        if _is_py_dataset(self._thing):  # by index, since many wrap around and never raise IndexError
            return (self._thing[at] for at in range(self._length or 0))
        return self._thing.as_numpy_iterator() if hasattr(self._thing, "as_numpy_iterator") else self._thing

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        def kind(pair: tuple[np.ndarray, np.ndarray | None]) -> tuple[Any, ...]:
            return _is_one_case(*pair), pair[0].shape, None if pair[1] is None else pair[1].shape

        for (single, _, label_shape), run in itertools.groupby(map(self._unpacked, self._elements()), kind):
            if not single:
                yield from run
                continue
            while some := list(itertools.islice(run, _GATHERED)):
                images, labels = zip(*some, strict=True)
                yield np.stack(images), None if label_shape is None else np.stack(labels)

    def _unpacked(self, element: Any) -> tuple[np.ndarray, np.ndarray | None]:
        images, labels = element, None
        if isinstance(element, tuple) or (isinstance(element, list) and len({np.ndim(part) for part in element}) > 1):
            if not 1 <= len(element) <= 3:
                raise InputError(f"{self._name} gives {len(element)} things at a time, not (images, labels, weights).")
            images, labels = element[0], element[1] if len(element) > 1 else None
        if isinstance(images, Mapping):
            entries = {name: self._array(value) for name, value in images.items()}
            numeric = [name for name, value in entries.items() if value.dtype.kind in "biuf"]
            shaped = [name for name in numeric if entries[name].ndim > 2] or numeric
            chosen = self._only(entries, _named(shaped, _IMAGE_KEYS) or shaped, "images")
            images = entries[chosen]
            others = [name for name in numeric if name not in shaped and key(name) not in _WEIGHT_KEYS]
            named = _named(entries, _LABEL_KEYS)
            if labels is None and (named or others):  # an unnamed number may as well be an age or an ID
                labels = entries[self._only(entries, named, "labels")]
        if isinstance(labels, Mapping):
            labels = labels[self._only(labels, _named(labels, _LABEL_KEYS) or list(labels), "labels")]
        if isinstance(images, tuple):
            raise InputError(f"{self._name} gives {len(images)} inputs for each case. One image is expected.")
        pixels = self._array(images)
        if pixels.dtype.kind not in "biuf" or not pixels.ndim:
            raise InputError(f"{self._name} must give images as numbers, not {pixels.dtype} {pixels.shape}.")
        return pixels, None if labels is None else self._array(labels)

    def _array(self, value: Any) -> np.ndarray:
        try:
            return np.array(value)  # a copy, since a generator may fill one buffer again and again
        except ValueError:
            raise InputError(f"{self._name} gives a batch whose members differ in shape.") from None

    def _only(self, entries: Collection[Any], candidates: list[Any], what: str) -> Any:
        if len(candidates) != 1:
            raise InputError(
                f"{self._name} gives dicts with the keys {listing(entries, 20)}, and which holds the {what} is not "
                "clear. Give (images, labels) instead, as `.map(lambda batch: (batch[...], batch[...]))` does."
            )
        return candidates[0]

    def _indices(self, labels: np.ndarray, count: int) -> np.ndarray:
        if labels.ndim not in (1, 2) or len(labels) != count:
            raise InputError(f"{self._name} gives {count} images with labels shaped {labels.shape}, not one for each.")
        if not self._has_classes and labels.size == count and labels.dtype.kind in "biuf":
            return labels.ravel().astype(float)
        if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
            raise InputError(
                f"{self._name} must give labels as class indices or one-hot rows, not {listing(labels.ravel(), 3)}."
            )
        if labels.size == count:
            return labels.ravel().astype(int)
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(f"{self._name} gives labels shaped {labels.shape} that are not one-hot: one class each.")
        return labels.argmax(axis=1)

    def _within_classes(self, labels: np.ndarray) -> np.ndarray:
        names = self.class_names
        if not names or (labels.min() >= 0 and labels.max() < len(names)):
            return labels
        if set(map(str, np.unique(labels))) <= set(names):  # Keras names a list of labels by their values
            return np.array([names.index(str(label)) for label in labels])
        raise InputError(f"{self._name} has labels {listing(np.unique(labels))}, but classes {listing(names)}.")


def _is_py_dataset(thing: Any) -> bool:
    return hasattr(type(thing), "num_batches") and hasattr(thing, "__getitem__")


def _named(names: Iterable[Any], usual: set[str]) -> list[Any]:
    return [name for name in names if key(name) in usual]


def _is_one_case(images: np.ndarray, labels: np.ndarray | None) -> bool:
    if images.ndim > 3:
        return False
    if images.ndim == 1 or (images.ndim == 3 and images.shape[-1] in (1, 3, 4)):
        return True
    return labels is not None and (labels.ndim == 0 or (images.ndim == 2 and len(labels) != len(images)))
