"""Fetching preprocessed pixels by row, from files or an array."""

from __future__ import annotations

import dataclasses
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.inputs.image.decoding import decode
from tfp_uq.inputs.image.gate import is_off_scale
from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import Raster, UnreadableImage

Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 8)
_WORTH_A_THREAD = 12_000  # bytes; smaller files spend their time in Python, where threads only queue
_ROWS_IN_FLIGHT = 256


class ImageSource:
    """Undecoded images, addressed by row."""

    def __init__(self, files: Sequence[str], root: Path = Path(), array: np.ndarray | None = None) -> None:
        self.files, self.root, self.array = list(files), root, array
        self.origin = root.resolve() if array is None else None  # where a later run can find the images
        self.sketches = np.zeros((0, 0, 0), np.uint8)  # by row, once `load` has opened the images
        self._stores: dict[Preprocessing, _Store] = {}

    def raster(self, row: int, frame: int | None) -> Raster:
        if self.array is None:
            return decode(os.path.join(self.root, self.files[row]), frame)
        try:
            return Raster.from_array(self.array[row])
        except ValueError as error:
            raise UnreadableImage(f"Image {self.files[row]}", str(error)) from None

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

    def read(self, rows: Sequence[int], preprocessing: Preprocessing, *, gated: bool = True) -> np.ndarray:
        """Float32 `[row, height, width, 3]`. Each file is decoded only the first time. See `preprocess`."""
        images = np.empty((len(rows), *preprocessing.size, 3), np.float32)
        array, as_they_are = self.array, [(*preprocessing.size, *channels) for channels in ((), (1,), (3,))]
        if (
            array is not None
            and array.dtype == np.uint8
            and array.shape[1:] in as_they_are
            and preprocessing.intensity != "stretch"
        ):
            images[:] = array[rows].reshape(*images.shape[:3], -1)
            return images
        if gated and array is not None and _is_preprocessed(array, preprocessing):
            images[:] = array[rows]
            return images
        if preprocessing not in self._stores:
            self._stores[preprocessing] = _Store()
        store = self._stores[preprocessing]
        missing = [at for at, row in enumerate(rows) if not store.fetch(row, images[at])]

        def prepare(row: int) -> np.ndarray:
            name = self.files[row] if array is None else f"Image {self.files[row]}"
            raster = dataclasses.replace(self.raster(row, preprocessing.frame), name=name)
            return preprocess(raster, preprocessing, gated=gated)

        for at, image in zip(missing, self.map(prepare, [rows[at] for at in missing]), strict=True):
            images[at] = image
            store.keep(rows[at], image)
        return images


def _is_preprocessed(array: np.ndarray, rule: Preprocessing) -> bool:
    """Whether these are images that `rule` has already read. An error where they could as well be raw."""
    if rule.intensity in ("window", "depth") or array.dtype.kind != "f" or array.shape[1:] != (*rule.size, 3):
        return False
    sample = array[:: -(-len(array) // _ROWS_IN_FLIGHT) or 1]
    if not sample.size or not 0 <= sample.min() <= sample.max() <= 255 or is_off_scale(sample.min(), sample.max()):
        return False
    if rule.intensity == "stretch":
        if (np.ptp(sample, axis=(1, 2, 3)) > 254.9).all():
            return False  # stretching them again changes nothing
    else:
        low, high = rule.intensity
        if np.mean((sample < low) | (sample > high)) > 0.5:
            return True
    raise InputError(
        "These pixels could be raw values, or already scaled to 0 to 255 by this study's intensity rule. Pass the "
        "files, or raw values as whole numbers, or pass scaled pixels to `uq.predict(study.model, ...)`."
    )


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
