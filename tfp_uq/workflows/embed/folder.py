"""The folder that `embed` writes. Its files carry their own record, so shards share nothing and a copy resumes too."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.errors import InputError, Unreadable
from tfp_uq.inputs.input import suffix_of
from tfp_uq.inputs.vector.files import SUFFIXES, peek

Notes = dict[str, Any]

_END = 1 << 20  # bytes of each end of a file that tell it, since a slide is too large to read for that
_LOOKED_AT = 20
_WAY_OUT = "Choose another folder, or give --overwrite."


@dataclasses.dataclass(frozen=True)
class Made:
    """The encoder's name, and its answer to a made-up image, which tells two networks of one name apart."""

    encoder: str
    probe: Sequence[float]

    @classmethod
    def of(cls, notes: Notes) -> Made:
        return cls(notes["encoder"], notes["probe"])

    def matches(self, other: Made) -> bool:
        allowed = 0.02 * np.abs(self.probe).max()  # machines round differently
        return self.encoder == other.encoder and np.allclose(self.probe, other.probe, atol=allowed)


def targets_of(files: Sequence[Path], given: Sequence[Path], out: Path, suffix: str) -> dict[Path, Path]:
    """Each file's place under `out` is its place under the folder that all the `given` paths share."""
    root = os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in given])
    targets, taken = {}, dict[str, Path]()
    for file in files:
        name = os.path.relpath(file, root).removesuffix(suffix_of(file.name)) + suffix
        if (other := taken.setdefault(name.casefold(), file)) != file:
            raise InputError(f"{other} and {file} would both become {name}. Rename one, or embed them apart.")
        targets[file] = out / name
    return targets


def earlier_notes(out: Path) -> Notes:
    """Those of a file that `embed` wrote there before, if there is one."""
    if out.is_file():
        raise InputError(f"--out must name a folder, and {out} is a file.")
    there = (path for path in out.rglob("*") if path.suffix in SUFFIXES and not path.parent.name.startswith("."))
    return next(filter(None, map(_own_notes, itertools.islice(there, _LOOKED_AT))), {})


def check_folder(place: Path, earlier: Notes, made: Made) -> None:
    if earlier and not made.matches(Made.of(earlier)):
        theirs = earlier["encoder"] + (", with other weights" if earlier["encoder"] == made.encoder else "")
        raise InputError(f"{place} holds features from {theirs}. These would be from {made.encoder}. {_WAY_OUT}")


def origin_of(file: Path) -> Notes:
    return {"content": _content_of(file), "place": hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:16]}


def _content_of(file: Path) -> str:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        size, start = file.stat().st_size, opened.read(_END)
        opened.seek(max(size - _END, len(start)))
        return hashlib.sha256(b"%d " % size + start + opened.read()).hexdigest()[:16]
    return ""  # decoding will name the cause


def is_done(target: Path, notes: Notes, overwrite: bool) -> bool:
    """Whether it is what would be written. One that may not be replaced is an error."""
    if not target.exists() or (target.is_file() and not target.stat().st_size):
        return False
    if not (earlier := _own_notes(target)):
        raise InputError(
            f"This would replace {target}, which embed did not write, or which has changed since. "
            "Choose another place to write to, or move that away."
        )
    if not overwrite:
        check_folder(target, earlier, Made.of(notes))
        if all(earlier[name] != notes[name] for name in ("content", "place")):
            raise InputError(f"{target} was made from another file of that name. {_WAY_OUT}")
    is_same = all(earlier.get(name) == notes.get(name) for name in ("content", "patient", "picture"))
    return is_same and Made.of(notes).matches(Made.of(earlier))


def _own_notes(path: Path) -> Notes:
    with contextlib.suppress(Unreadable):
        if "place" in (notes := peek(path)[1]):
            return notes
    return {}
