"""Training on bags that are read a batch at a time, so that memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import keras
import numpy as np

from tfp_uq.data.cases import Cases, source_of
from tfp_uq.data.given import Given
from tfp_uq.errors import InputError
from tfp_uq.inputs.feeding import prefetched
from tfp_uq.io.progress import bar
from tfp_uq.models.columns import with_columns
from tfp_uq.training.building import build, defaults
from tfp_uq.training.loop import Examples
from tfp_uq.training.members import started_head
from tfp_uq.training.recipes import Recipe

MOST_MEMBERS = 1024  # that a step of training sees of one bag

Read = Callable[[np.ndarray], np.ndarray]


class _InBatches(Given):
    def __init__(self, read: Read, cases: Cases, size: int) -> None:
        self._read, self._size = read, size
        self.task, self.total, self.columns = cases.task, len(cases), {"label": cases.labels}

    def chunks(self) -> Iterator[np.ndarray]:
        rows = np.arange(len(self.columns["label"]))
        return prefetched(self._read(rows[start : start + self._size]) for start in rows[:: self._size])


def prepare(recipe: Recipe, train: Cases, validation: Cases) -> tuple[Callable[[], keras.Model], Recipe, Examples]:
    """The first arguments of `fit`."""
    if train.augment != "none":
        raise InputError("--augment does not apply to bags, whose members are embedded once.")
    pooling, task, added = defaults(recipe)["pooling"], train.task, train.preprocessing.added
    fixed = np.max if pooling == "max" else np.mean  # attention starts as the mean
    pooled, largest, mean, stddev = _summary(train, fixed)

    def started() -> keras.Model:
        model = build(recipe, train.preprocessing.alone.shape, len(task.names), len(train))
        started_head(model.get_layer("head"), pooled, train.labels, task)
        if pooling == "attention":
            model.get_layer("pooling").standardize(mean, stddev)
        return with_columns(model, added)

    if pooling == "attention":
        read, held_out = _sampler(train, largest), _sampler(validation, largest)
    else:  # these have no weights, so each bag is pooled once, and stands for itself as a bag of one
        read, held_out = (each[:, None].__getitem__ for each in (pooled, _summary(validation, fixed)[0]))
    judged = _InBatches(_joined(held_out, validation), validation, recipe.schedule(len(train)).batch_size)
    examples = Examples(_joined(read, train), train.labels, "none", judged if len(validation) else None, task)
    return started, recipe, examples


def _joined(read: Read, cases: Cases) -> Read:
    return lambda rows: source_of(cases).joined(read(rows), cases.table.index.to_numpy()[rows], cases.preprocessing)


def _bags(cases: Cases, rows: np.ndarray) -> Iterator[np.ndarray]:
    source = source_of(cases)
    return (source.prepared(row, cases.preprocessing.alone, gated=False) for row in cases.table.index[rows])


def _summary(cases: Cases, pool: Callable[..., np.ndarray]) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """Each bag pooled, the size of the largest, and the members' mean and deviation, to which all bags count alike."""
    pooled = np.empty((len(cases), cases.preprocessing.alone.shape[1]), np.float32)
    moments, largest = np.zeros((2, pooled.shape[1])), 1
    with bar("Reading bags", len(cases), "bag") as progress:
        for row, bag in enumerate(prefetched(_bags(cases, np.arange(len(cases))))):
            pooled[row], largest = pool(bag, axis=0), max(largest, len(bag))
            some = bag[:: len(bag) // 256 + 1].astype(float)
            moments += np.stack([some.mean(axis=0), np.square(some).mean(axis=0)]) / len(cases)
            progress.update()
    variance = np.maximum(moments[1] - np.square(moments[0]), 0)
    return pooled, largest, moments[0], np.sqrt(variance + 1e-3 * variance.mean() + 1e-30)


def _sampler(cases: Cases, largest: int) -> Read:
    """Batches of one length. What is drawn from a longer bag follows from the batch, so a resumed run repeats it."""
    count = min(largest, MOST_MEMBERS)

    def read(rows: np.ndarray) -> np.ndarray:
        batch, rng = (
            np.zeros((len(rows), count, cases.preprocessing.alone.shape[1]), np.float32),
            np.random.default_rng(rows),
        )
        for own, bag in zip(batch, _bags(cases, rows), strict=True):
            own[: len(bag)] = bag if len(bag) <= count else bag[rng.choice(len(bag), count, replace=False)]
        return batch

    return read
