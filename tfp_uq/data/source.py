"""Fetching prepared cases by row, from files or an array."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tfp_uq.inputs.feeding import stacked
from tfp_uq.inputs.input import Input, Inspection

Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 8)
_WORTH_A_THREAD = 12_000  # bytes; smaller files spend their time in Python, where threads only queue
_ROWS_IN_FLIGHT = 256


class Source:
    """Undecoded cases, addressed by row."""

    def __init__(
        self,
        files: Sequence[str],
        root: Path = Path(),
        array: np.ndarray | None = None,
        members: Sequence[list[str]] | None = None,
    ) -> None:
        """With `members`, the files of each case, `files` only name the cases."""
        self.files, self.root, self.array, self.members = list(files), root, array, members
        self.origin = root.resolve() if array is None else None  # where a later run can find the images
        self.found: dict[int, Inspection] = {}  # by row, once `load` has opened the cases
        # By row, for a rule's covariates. They stay here, and so out of every table that a study stores.
        self.sheet = pd.DataFrame(index=range(len(self.files)))
        self._stores: dict[Input, _Store] = {}
        self._encoded: dict[Input, np.ndarray] = {}

    def joined(self, own: np.ndarray, rows: Any, rule: Input) -> np.ndarray:
        """These rows' prepared cases, or their features, with the columns that `rule` reads."""
        if rule not in self._encoded:  # all at once, since other rows can show which mark is the decimal one
            self._encoded[rule] = rule.encoded(self.sheet)
        return rule.joined(own, self._encoded[rule][rows])

    def decoded(self, row: int, rule: Input) -> Any:
        name = self.files[row]
        if self.members is not None:
            return rule.decode([os.path.join(self.root, file) for file in self.members[row]], name)
        return rule.decode(os.path.join(self.root, name) if self.array is None else self.array[row], name)

    def map(self, function: Callable[[int], Result], rows: Sequence[int]) -> Iterator[Result]:
        """`function` over rows, in order, on several threads where that pays."""
        for start in range(0, len(rows), _ROWS_IN_FLIGHT):
            some = rows[start : start + _ROWS_IN_FLIGHT]
            first = self.root / self.files[some[0]]
            if self.array is None and first.is_file() and first.stat().st_size > _WORTH_A_THREAD:
                with ThreadPoolExecutor(_THREADS) as pool:
                    yield from pool.map(function, some)
            else:
                yield from map(function, some)

    def read(self, rows: Sequence[int], rule: Input, *, gated: bool = True) -> np.ndarray:
        """Float32 `[row, *rule.alone.shape]`. Each file is decoded only the first time."""
        rule = rule.alone
        if None in rule.shape:
            return stacked([self.prepared(row, rule, gated=gated) for row in rows], rule.shape)
        images = np.empty((len(rows), *rule.shape), np.float32)
        if self.array is not None and rule.as_they_are(self.array, gated=gated):
            images[:] = self.array[rows].reshape(*images.shape[:-1], -1) if len(rows) else 0
            return images
        store, missing = self._store(rule), []
        for at, row in enumerate(rows):
            if (image := store.fetch(row)) is None:
                missing.append(at)
            else:
                images[at] = image
        made = self.map(lambda row: self.prepared(row, rule, gated=gated), [rows[at] for at in missing])
        for at, image in zip(missing, made, strict=True):
            images[at] = image
        return images

    def prepared(self, row: int, rule: Input, *, gated: bool = True) -> np.ndarray:
        """One case, with no padding."""
        if (case := self._store(rule).fetch(row)) is not None:
            return case.astype(np.float32, copy=False)
        case = rule.prepare(decoded := self.decoded(row, rule), gated=gated)
        if rule.is_worth_keeping(decoded, case):
            self._store(rule).keep(row, case)
        return case

    def _store(self, rule: Input) -> _Store:
        return self._stores.get(rule) or self._stores.setdefault(rule, _Store())


class _Store:
    """Preprocessed images in a temporary file, so that memory does not grow with the data set."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the store
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, np.dtype, int, tuple[int, ...]]] = {}
        self._lock = threading.Lock()

    def keep(self, row: int, image: np.ndarray) -> None:
        whole = image.astype(np.uint8)
        compact = whole if np.array_equal(whole, image) else image
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            try:
                written = self._file.write(compact.tobytes())
            except OSError:  # with the disk full, the image is decoded again next time
                return
            if written == compact.nbytes:
                self._places[row] = (offset, compact.dtype, written, compact.shape)

    def fetch(self, row: int) -> np.ndarray | None:
        if row not in self._places:
            return None
        offset, dtype, length, shape = self._places[row]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(length)
        return np.frombuffer(content, dtype).reshape(shape)
