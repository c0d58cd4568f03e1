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

from tfp_uq.inputs.input import Input, Inspection

Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 8)
_WORTH_A_THREAD = 12_000  # bytes; smaller files spend their time in Python, where threads only queue
_ROWS_IN_FLIGHT = 256


class Source:
    """Undecoded cases, addressed by row."""

    def __init__(self, files: Sequence[str], root: Path = Path(), array: np.ndarray | None = None) -> None:
        self.files, self.root, self.array = list(files), root, array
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
        images = np.empty((len(rows), *rule.shape), np.float32)
        if self.array is not None and rule.as_they_are(self.array, gated=gated):
            images[:] = self.array[rows].reshape(*images.shape[:-1], -1) if len(rows) else 0
            return images
        store = self._stores.get(rule) or self._stores.setdefault(rule, _Store())
        missing = [at for at, row in enumerate(rows) if not store.fetch(row, images[at])]

        def prepare(row: int) -> np.ndarray:
            return rule.prepare(self.decoded(row, rule), gated=gated)

        for at, image in zip(missing, self.map(prepare, [rows[at] for at in missing]), strict=True):
            images[at] = image
            store.keep(rows[at], image)
        return images


class _Store:
    """Preprocessed images in a temporary file, so that memory does not grow with the data set."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the store
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, np.dtype, int]] = {}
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
                self._places[row] = (offset, compact.dtype, written)

    def fetch(self, row: int, image: np.ndarray) -> bool:
        if row not in self._places:
            return False
        offset, dtype, length = self._places[row]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(length)
        image[:] = np.frombuffer(content, dtype).reshape(image.shape)
        return True
