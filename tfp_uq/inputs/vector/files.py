"""One file of features: a `.npy` array, or an `.h5` with `features` and perhaps `coords`. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.lib import format as npy

from tfp_uq.errors import Unreadable, listing
from tfp_uq.inputs.image.raster import naming_the_cause
from tfp_uq.io.storage import PathLike

_HDF5, _TORCH = (".h5", ".hdf5"), (".pt", ".pth")
SUFFIXES = (".npy", *_HDF5, *_TORCH)  # PyTorch's are found, so that they are refused with the way out
_KEYS = ("features", "feats")
_NOTES = "tfp_uq"
_LONGEST_NOTES = 1 << 16  # bytes
_LARGEST = 1e15  # beyond it, a sum of squares leaves float32
_PICKLED = "holds pickled objects, which could run code and are never opened; save an array of numbers alone"
_FROM_TORCH = (
    "is a PyTorch file, which could run code and is never opened; convert each with "
    "`numpy.save(path.with_suffix('.npy'), torch.load(path, 'cpu', weights_only=True).detach().float().numpy())`"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """`values` are finite float32, shaped `(d,)` or `(n, d)`. A bag may be empty.

    Attributes:
        depth: The type that they were stored in.
        coords: `(n, 2)`: each member's x and y, in a slide's full-resolution pixels.
        notes: What `embed` recorded. Of another program's file, the attributes of its `coords`, such as `patch_size`.
    """

    values: np.ndarray
    name: str = ""
    depth: str = "float32"
    coords: np.ndarray | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)


def read_features(source: PathLike | np.ndarray, name: str = "") -> Features:
    """From a file, or from an array of one case. Raises `Unreadable`."""
    name = name or ("The array" if isinstance(source, np.ndarray) else os.fspath(source))
    with naming_the_cause(name):
        if isinstance(source, np.ndarray):
            values, coords, notes = source, None, dict[str, Any]()
        elif _is_hdf5(source):
            with _hdf5(source) as (stored, places, notes):
                values, coords = stored[()], None if places is None else places[()]
        else:
            with open(source, "rb") as file:
                shape, is_by_column, dtype = _header(file)
                file.readinto((values := np.empty(math.prod(shape), dtype)).view(np.uint8).data)
                values, coords, notes = values.reshape(shape, order="F" if is_by_column else "C"), None, _notes(file)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"holds {values.dtype.name}, not numbers")
        values = values.reshape(_case_shape(values.shape))
        if values.size and not max(-float(values.min()), float(values.max())) < _LARGEST:
            raise ValueError(f"holds {'far too large' if np.isfinite(values).all() else 'NaN or infinite'} numbers")
        if coords is not None and (values.ndim != 2 or coords.shape != (len(values), 2)):
            if values.ndim == 2:
                raise ValueError(f"has coords shaped {coords.shape} for {len(values):,} vectors")
            coords = None  # a whole slide's vector, beside the places of the tiles that it sums up
        return Features(values.astype(np.float32, copy=False), name, values.dtype.name, coords, notes)


def peek(path: PathLike) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The shape and notes that `read_features` would give, without reading the values. Raises `Unreadable`."""
    with naming_the_cause(path):
        if _is_hdf5(path):
            with _hdf5(path) as (stored, _, notes):
                return _case_shape(stored.shape), notes
        with open(path, "rb") as file:
            shape, _, dtype = _header(file)
            file.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR)
            return _case_shape(shape), _notes(file)


def are_bags(sample: Sequence[PathLike]) -> bool:
    """Whether most of those that can be read hold several vectors. A single row or column is one vector."""
    votes = []
    for path in sample:
        with contextlib.suppress(Unreadable):
            shape = peek(path)[0]
            votes.append(len(shape) == 2 and 1 not in shape)
    return 2 * sum(votes) > len(votes)


def write_features(path: PathLike, features: Features) -> None:
    """An `.h5` file keeps the notes as an attribute. A `.npy` has them as a second array, which `np.load` leaves."""
    notes = json.dumps({_NOTES: features.notes})
    if _is_hdf5(path):
        with h5py.File(path, "w") as file:
            file["features"], file.attrs[_NOTES] = features.values, notes
            if features.coords is not None:
                file["coords"] = features.coords
                file["coords"].attrs.update({k: v for k, v in features.notes.items() if isinstance(v, int | float)})
    else:
        with open(path, "wb") as file:
            np.save(file, features.values)
            np.save(file, np.bytes_(notes))


def _is_hdf5(path: PathLike) -> bool:
    if (name := os.fspath(path).lower()).endswith(_TORCH):
        raise ValueError(_FROM_TORCH)
    return name.endswith(_HDF5)


def _case_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without the batch axis, or the pooled height and width, that a network leaves around its output."""
    own = shape[:-2] if len(shape) > 2 and shape[-2:] == (1, 1) else shape
    while len(own) > 2 and own[0] == 1:
        own = own[1:]
    if len(own) not in (1, 2) or not own[-1]:
        raise ValueError(f"is shaped {shape}, which is neither a vector, (d,), nor a bag of them, (n, d)")
    return own


def _header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    start = file.read(npy.MAGIC_LEN)
    if not start.startswith(npy.MAGIC_PREFIX):
        causes = {b"": "is empty", b"\x80": _PICKLED, b"P": "is a zip archive, as `np.savez` and `torch.save` write"}
        raise ValueError(causes.get(start[:1], "is not a .npy or .h5 file of features"))
    length = file.read(2 if start[-2] == 1 else 4)
    shape, is_by_column, dtype = _parsed(length, file.read(min(int.from_bytes(length, "little"), _LONGEST_NOTES)))
    if dtype.hasobject:
        raise ValueError(_PICKLED)
    if os.fstat(file.fileno()).st_size - file.tell() < math.prod(shape) * dtype.itemsize:
        raise ValueError("is cut short")
    return shape, is_by_column, dtype


@functools.lru_cache(maxsize=64)  # parsing takes longer than reading a vector, and most files have one header
def _parsed(length: bytes, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if len(length) == 2 else npy.read_array_header_2_0)(io.BytesIO(length + header))


def _notes(file: BinaryIO) -> dict[str, Any]:
    rest = file.read(_LONGEST_NOTES)
    if (start := rest.find(b'{"%b"' % _NOTES.encode())) < 0 and rest.startswith(npy.MAGIC_PREFIX):
        raise ValueError("holds several arrays; save each case in a file of its own")
    return {} if start < 0 else json.loads(rest[start:])[_NOTES]


@contextlib.contextmanager
def _hdf5(path: PathLike) -> Iterator[tuple[h5py.Dataset, h5py.Dataset | None, dict[str, Any]]]:
    with open(path, "rb"):  # h5py words a missing or forbidden file badly
        if not h5py.is_hdf5(path):
            raise ValueError("is not an HDF5 file")
    with h5py.File(path, "r", locking=False) as file:  # locks fail on many clusters' file systems
        stored = next((file[key] for key in _KEYS if key in file), None)
        if not isinstance(stored, h5py.Dataset):
            raise ValueError(f"has no array named `features`, only {listing(file) or 'an empty group'}")
        coords = file.get("coords")
        theirs = {} if coords is None else {name: np.asarray(value).tolist() for name, value in coords.attrs.items()}
        yield stored, coords, json.loads(file.attrs[_NOTES])[_NOTES] if _NOTES in file.attrs else theirs
