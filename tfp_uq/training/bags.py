"""Training on bags that are read a batch at a time, so that memory does not grow with their number."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator

import keras
import numpy as np

from tfp_uq.data.cases import Cases, source_of
from tfp_uq.data.given import Given
from tfp_uq.errors import InputError
from tfp_uq.inputs.bag.starting import first_attention
from tfp_uq.inputs.feeding import prefetched
from tfp_uq.io.progress import bar
from tfp_uq.models.columns import with_columns
from tfp_uq.predictions import sample_rows
from tfp_uq.training.building import build, defaults
from tfp_uq.training.loop import Examples
from tfp_uq.training.members import started_head
from tfp_uq.training.recipes import Recipe
from tfp_uq.training.starting import refined

MOST_MEMBERS = 1024  # that a step of training sees of one bag
_SAMPLED = 4096  # members, for their mean and deviation
# Over the root of their number, it scales the features. One prior and learning rate then suit vectors of any length.
_GAIN = 28.0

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
    pooling, task, rule = defaults(recipe)["pooling"], train.task, train.preprocessing
    pool = operator.methodcaller("max" if pooling == "max" else "mean", axis=0)
    pooled, gain = _each(train, pool), _GAIN / math.sqrt(rule.alone.shape[1])
    if pooling == "attention":
        read, held_out = _sampler(train), _sampler(validation)
        sample = _some_members(train)
        stddev = np.sqrt(sample.var(axis=0) + 1e-3 * sample.var(axis=0).mean() + 1e-30)
        each, present = functools.partial(_each, train), task.coding.present(train.labels)
        weights, pooled = first_attention(each, pooled, present, sample, stddev)
    else:  # these have no weights, so each bag is pooled once, and stands for itself as a bag of one
        read, held_out = (own[:, None].__getitem__ for own in (pooled, _each(validation, pool)))

    def started() -> keras.Model:
        model = build(recipe, rule.alone.shape, len(task.names), len(train))
        layer = started_head(model.get_layer("head"), pooled, train.labels, task, scaled=False).get_layer("standardize")
        layer.moving_variance.assign(layer.moving_variance / gain**2)
        layer.epsilon /= gain**2
        if pooling == "attention":
            model.get_layer("pooling").start(sample.mean(axis=0), stddev / gain, weights * stddev / gain)
        return refined(with_columns(model, rule.added), pooled, train)

    judged = _InBatches(_joined(held_out, validation), validation, recipe.schedule(len(train)).batch_size)
    examples = Examples(_joined(read, train), train.labels, "none", judged if len(validation) else None, task)
    return started, recipe, examples


def _joined(read: Read, cases: Cases) -> Read:
    return lambda rows: source_of(cases).joined(read(rows), cases.table.index.to_numpy()[rows], cases.preprocessing)


def _bags(cases: Cases, rows: np.ndarray) -> Iterator[np.ndarray]:
    source = source_of(cases)
    return (source.prepared(row, cases.preprocessing.alone, gated=False) for row in cases.table.index[rows])


def _each(cases: Cases, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    values = []
    with bar("Reading bags", len(cases), "bag") as progress:
        for bag in prefetched(_bags(cases, np.arange(len(cases)))):
            values.append(function(bag))
            progress.update()
    return np.array(values, np.float32)


def _some_members(cases: Cases) -> np.ndarray:
    rows, rng = sample_rows(len(cases), _SAMPLED // 2), np.random.default_rng(0)
    return np.concatenate([bag[rng.integers(len(bag), size=_SAMPLED // len(rows))] for bag in _bags(cases, rows)])


def _sampler(cases: Cases) -> Read:
    """Batches of one length. What is drawn from a longer bag follows from the batch, so a resumed run repeats it."""
    count = min(max((source_of(cases).found[row].size[0] for row in cases.table.index), default=1), MOST_MEMBERS)

    def read(rows: np.ndarray) -> np.ndarray:
        batch, rng = (
            np.zeros((len(rows), count, cases.preprocessing.alone.shape[1]), np.float32),
            np.random.default_rng(rows),
        )
        for own, bag in zip(batch, _bags(cases, rows), strict=True):
            own[: len(bag)] = bag if len(bag) <= count else bag[rng.choice(len(bag), count, replace=False)]
        return batch

    return read
