"""One face for whatever a user passes as cases: `Cases`, files, an array or Keras's data."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.arrays import as_images
from tfp_uq.data.cases import Cases, as_seen_by, read_ahead, source_of
from tfp_uq.data.covariates import beside_array, doubts
from tfp_uq.data.feeds import Feed, is_feed
from tfp_uq.data.files import find_files
from tfp_uq.data.source import Source
from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.feeding import as_array, chunk_length, in_chunks, prefetched, stacked
from tfp_uq.inputs.input import Input
from tfp_uq.io.progress import log
from tfp_uq.tasks import Task, task_for

Check = Callable[[np.ndarray], None]


class Given:
    """Cases to read for a model. This base holds an array that is ready for it.

    Attributes:
        task: What the labels count through. It may have no names.
        total: How many there are, if that is known before they are read.
        cases: The `Cases`, if that is what was given.
    """

    cases: Cases | None = None

    def __init__(self, array: np.ndarray, task: Task, columns: dict[str, Any]) -> None:
        self.array, self.task, self.columns = array, task, columns
        self.total: int | None = len(array)

    def chunks(self) -> Iterator[np.ndarray]:
        """All that can be read, in order. `columns` are then those of these cases."""
        return in_chunks(self.array)

    def read(self, rows: Any = slice(None)) -> np.ndarray:
        return self.array[rows]

    def held(self) -> Given:
        """Ones that can be read again, and by row."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Given:
        return self  # Keras Tuner copies callbacks for each trial


class _Loaded(Given):
    cases: Cases

    def __init__(self, cases: Cases) -> None:
        self.cases, self.task, self.total = cases, cases.task, len(cases)
        self.columns = {name: column.to_numpy() for name, column in cases.table.items()}

    def chunks(self) -> Iterator[np.ndarray]:
        return read_ahead(self.cases)

    def read(self, rows: Any = slice(None)) -> np.ndarray:
        return self.cases.images(rows)


class _Fed(Given):
    def __init__(self, feed: Feed, task: Task, check: Check) -> None:
        self.feed, self.check, self.total, self.columns = feed, check, None, {}
        self.task = task if task.names else task.named(feed.class_names)

    def chunks(self) -> Iterator[np.ndarray]:
        for batch in self.feed:
            self.check(batch)
            yield batch
        if (labels := self.feed.labels) is not None:
            own = task_for(self.feed.class_names).coding
            self.columns = {"label": self.task.coding.renumbered(labels, own) if own.names else labels}

    def held(self) -> Given:
        if not (batches := list(self.chunks())):
            raise InputError("The dataset gave no cases. A generator can be read only once.")
        return Given(np.concatenate(batches), self.task, self.columns)


class Listed(Given):
    """Cases with a row each, of which some may prove `unreadable`. `skipped` were left out when they were listed."""

    def __init__(self, source: Source, table: pd.DataFrame, task: Task, rule: Input) -> None:
        self.source, self.table, self.task, self.rule, self.total = source, table, task, rule, len(table)
        self.may_skip, self.unreadable = True, dict[int, str]()
        self.skipped: list[dict[str, str]] = []
        self.warnings: list[str] = []

    def each(self, work: Callable[[Any], Any], rows: list[int]) -> list[Any]:
        """`work` on each of these rows' cases, decoded. Those that fail are left out, and gather in `unreadable`."""

        def one(row: int) -> Any:
            try:
                return work(self.source.decoded(row, self.rule))
            except Unreadable as error:
                if not self.may_skip:
                    raise Unreadable(self.table.file[row], error.reason) from None
                self.unreadable[row] = error.reason

        return [result for result in self.source.map(one, rows) if result is not None]

    def chunks(self) -> Iterator[np.ndarray]:
        rows, length = self.table.index.tolist(), chunk_length(self.rule.alone.shape)

        def batches() -> Iterator[np.ndarray]:
            for some in (rows[start : start + length] for start in range(0, len(rows), length)):
                if own := self.each(self.rule.prepare, some):
                    read = [row for row in some if row not in self.unreadable]
                    yield self.source.joined(stacked(own, self.rule.alone.shape), read, self.rule)

        yield from prefetched(batches())
        self.columns = {name: column.to_numpy() for name, column in self.readable.items()}

    def read(self, rows: Any = slice(None)) -> np.ndarray:
        """`rows` count through the readable ones."""
        in_source = self.readable.index[rows].tolist()
        return self.source.joined(self.source.read(in_source, self.rule), in_source, self.rule)

    def subset(self, rows: np.ndarray) -> Listed:
        """Some of the readable ones."""
        some = copy.copy(self)
        some.table, some.unreadable = self.readable[rows], {}
        some.total = len(some.table)
        return some

    @property
    def readable(self) -> pd.DataFrame:
        return self.table.drop(index=list(self.unreadable))

    @property
    def faults(self) -> list[str]:
        return [f"{self.table.file[row]} {reason}" for row, reason in sorted(self.unreadable.items())]


def are_paths(given: Any) -> bool:
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, str | os.PathLike)


def as_listed(given: Any, task: Task, rule: Input, **sheet: Any) -> Listed:
    """Files, `Cases` or an array, with a name for each. `sheet` has `find_files`'s options."""
    if are_paths(given):
        source, catalogue = find_files([given] if isinstance(given, str | os.PathLike) else given, task, rule, **sheet)
        listed = Listed(source, catalogue.table, task, rule)
        listed.skipped, listed.warnings = catalogue.skipped, catalogue.warnings
        for note in catalogue.notes:
            log.info(note)
        if catalogue.skipped:
            log.info("Skipped: " + listing(f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped) + ".")
        return listed
    beside = None if isinstance(given, Cases | Listed) else sheet.pop("covariates", None)
    if sheet:
        raise InputError(f"{listing(sheet)} can only describe files, and none were given.")
    if isinstance(given, Cases):
        files = [(source_of(given).root / name).as_posix() for name in given.table.file]
        return Listed(source_of(given), given.table.assign(file=files), task, rule)
    if isinstance(given, Listed):
        return given
    names = list(map(str, range(len(array := _batch(as_array(given), rule.alone)))))
    listed = Listed(Source(names, array=array), pd.DataFrame({"file": names}), task, rule)
    if beside is not None:
        listed.source.sheet = beside_array(beside, listed.source)
    listed.warnings = doubts(rule, listed.source.sheet)
    return listed


def as_cases(given: Any, task: Task | None = None, rule: Input | None = None, check: Check | None = None) -> Given:
    """`task` and `rule` are a trained model's, if it has them. Labels are then numbered in its order.

    With a `check`, arrays are taken to be on the model's own scale. Otherwise the `rule` prepares them as it does
    files.
    """
    task = task or task_for()
    if isinstance(given, Given):
        return given
    if isinstance(given, Cases):
        return _Loaded(as_seen_by(given, rule, task if task.names else given.task))
    if is_feed(given):
        return _Fed(
            Feed(given, has_classes=task.label_reader().reads_classes),
            task,
            check or (rule.check if rule else lambda batch: None),
        )
    if rule is not None and check is None:
        listed = as_listed(given, task, rule)
        listed.may_skip = False
        return listed if are_paths(given) else Given(listed.read(), task, {})
    if isinstance(given, tuple) and any(isinstance(part, Cases) for part in given):
        raise InputError("Give one part of the split, such as `split.train`, and not the whole split.")
    is_labelled = isinstance(given, tuple | list) and len(given) in (2, 3) and _are_labels_of(*given[:2])
    array, *columns = given if is_labelled else [given]
    if (array := as_array(array)).dtype.kind not in "biuf" or array.ndim < 2:
        raise InputError(f"Expected an array of cases, not {array.dtype} {array.shape}. `data.load` reads files.")
    if check is not None:
        check(array)
    return Given(array, task, dict(zip(("label", "patient"), columns, strict=False)))


def _are_labels_of(cases: Any, labels: Any) -> bool:
    """And not a second case. Features and their findings both have two axes."""
    cases, labels = as_array(cases), np.asarray(labels)
    return cases.ndim > labels.ndim or (cases.ndim == 2 and (cases.dtype.kind, labels.dtype.kind) == ("f", "i"))


def _batch(array: np.ndarray, rule: Input) -> np.ndarray:
    if array.ndim == len(rule.shape) and array.shape[-1] in (1, rule.shape[-1]):
        raise InputError(f"Expected a batch, but got one {rule.noun} of shape {array.shape}. Pass `{rule.noun}[None]`.")
    is_padded = None in rule.shape and array.ndim == len(rule.shape) + 1  # which short vectors alone would not show
    if not (rule.is_array(as_images(array)) or is_padded):
        raise InputError(f"This model takes {rule.noun}s, such as {(len(array), *rule.shape)}, not {array.shape}.")
    return array
