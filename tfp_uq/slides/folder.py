"""The folder that `slide` writes: which of its files are ours, and which slides are finished."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import itertools
import json
import os
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfp_uq.errors import InputError, listing
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import UNFINISHED
from tfp_uq.io.storage import plain, staged
from tfp_uq.report.folder import PAGE
from tfp_uq.report.worklist import check_worklist_folder

SUMMARY = "slides.csv"
TILES, REGIONS, OVERLAY = OUTPUTS = ("tiles.csv", "regions.geojson", "overlay.png")
_MARK = ".slide.json"
_SUMMARY_HEADER = b"\xef\xbb\xbfslide,file,status,cause,"


@dataclasses.dataclass(frozen=True)
class SlideFolder:
    """One slide's. Its hidden mark says what was classified there and how, and holds the outcome."""

    file: Path
    path: Path
    settings: dict[str, Any]
    version: str  # of the file

    def finished(self) -> dict[str, Any] | None:
        """The stored outcome, if this very file was classified in this way."""
        mark = _read_mark(self.path)
        is_same = (mark.get("version"), mark.get("settings")) == (self.version, self.settings)
        return mark.get("outcome") if is_same and all((self.path / name).exists() for name in OUTPUTS) else None

    def mark(self, outcome: dict[str, Any] | None = None) -> None:
        """Without an outcome, this claims the files that are about to be written."""
        mark = {"source": _source(self.file), "version": self.version, "settings": self.settings, "outcome": outcome}
        with staged(self.path / _MARK) as partial:
            partial.write_text(json.dumps(plain(mark)))


def plan_folders(
    out: Path, files: Sequence[Path], settings: dict[str, Any], overwrite: bool, share: slice
) -> list[SlideFolder]:
    """A folder for each file of the `share`, named as in a run over all.

    Refuses, before any work, to replace what is not ours or was made otherwise.
    """
    check_worklist_folder(out)
    if (out / SUMMARY).exists() and not (
        (out / SUMMARY).is_file() and (out / SUMMARY).read_bytes().startswith(_SUMMARY_HEADER)
    ):
        raise InputError(f"{out} already holds {SUMMARY}, which this would replace. Choose another folder.")
    settings, earlier = plain(settings), _earlier(out)
    if not overwrite:
        _check_continues(out, earlier, files[share], settings)
    names = _names(files, {mark["source"]: path.name for path, mark in earlier.items()})
    folders = [
        SlideFolder(file, out / name, settings, _version(file))
        for file, name in zip(files[share], names[share], strict=True)
    ]
    for path in (folder.path for folder in folders if not _read_mark(folder.path)):
        if taken := [each for each in (path, *(path / name for name in OUTPUTS)) if each.is_file()]:
            raise InputError(
                f"This would replace {listing(taken)}, which `slide` did not write. Choose another folder."
            )
    return folders


def withdraw_outdated(out: Path, folders: Sequence[SlideFolder]) -> None:
    """Remove our files that this run will not stand by, so that none is mistaken for its result."""
    current = {folder.path for folder in folders if folder.finished()}
    for name in (SUMMARY, PAGE):
        (out / name).unlink(missing_ok=True)
    for path in set(_earlier(out)) - current:
        for name in (*OUTPUTS, _MARK):
            (path / name).unlink(missing_ok=True)
        for partial in path.glob(".partial-*"):
            shutil.rmtree(partial)
        if not any(path.iterdir()):
            path.rmdir()


def _check_continues(out: Path, earlier: dict[Path, Any], files: Sequence[Path], settings: dict[str, Any]) -> None:
    changed = {
        name for mark in earlier.values() for name, value in settings.items() if mark["settings"].get(name) != value
    }
    if changed:
        raise InputError(
            f"{out} holds slides that were classified otherwise, since these changed: "
            f"{listing(sorted(name.replace('_', ' ') for name in changed), 10)}. "
            "Run it as before, choose another folder, or start again with --overwrite."
        )
    sources = set(map(_source, files))
    if others := [path.name for path, mark in earlier.items() if mark["source"] not in sources]:
        raise InputError(
            f"{out} holds other slides: {listing(others)}. Give those too, which takes no time, or choose another "
            "folder, or remove their results with --overwrite."
        )


def _names(files: Sequence[Path], earlier: dict[str, str]) -> list[str]:
    """A slide keeps the name that it had. Namesakes are numbered, also where only their case differs."""
    names = [earlier.get(_source(file), "") for file in files]
    stems = [file.stem.strip(". ") or "slide" for file in files]
    taken, uses = set(map(_folded, [*names, SUMMARY, PAGE, UNFINISHED])), collections.Counter(map(_folded, stems))
    for at, stem in enumerate(stems):
        choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        names[at] = names[at] or next(name for name in choices if _folded(name) not in taken)
        taken.add(_folded(names[at]))
        if names[at] != stem or uses[_folded(stem)] > 1:
            log.info(f"The name of {files[at]} is not unique. Its results are in the folder {names[at]}.")
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _earlier(out: Path) -> dict[Path, dict[str, Any]]:
    return {path.parent: mark for path in sorted(out.glob(f"*/{_MARK}")) if (mark := _read_mark(path.parent))}


def _read_mark(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / _MARK).read_bytes())
    except (OSError, ValueError):
        return {}


def _source(file: Path) -> str:
    """Not the path itself, whose folders may name a patient."""
    return hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:16]


def _version(file: Path) -> str:
    status = file.stat() if file.exists() else file.lstat()
    return f"{_source(file)}-{status.st_size}-{status.st_mtime_ns}"
