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
from tfp_uq.inputs.slide.opening import Source
from tfp_uq.io.manifest import PAGE, Outputs
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import UNFINISHED
from tfp_uq.io.storage import plain, staged
from tfp_uq.report.worklist import WORKLIST, check_worklist_folder

SUMMARY = "slides.csv"
TILES, REGIONS, OVERLAY = OUTPUTS = ("tiles.csv", "regions.geojson", "overlay.png")
DONE, NO_TISSUE, UNREADABLE = "done", "no tissue", "unreadable"
_MARK = ".slide.json"
_METHOD = 2  # raise it when the same slide and settings would give another result, so that earlier ones are redone


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What is kept of one slide for the summary of them all, as plain data that JSON can hold.

    Attributes:
        cause: Why it is not `DONE`, or is referred whole, as the end of a sentence about the slide.
        figures: Its cells in `slides.csv`.
        urgent: By column, those of its tiles that a worklist could show.
        sample: Some tiles' raw `logits` and scores, for the test of drift.
        has_drifted: Whether that test, over all of the run's slides, had every tile referred.
    """

    status: str
    cause: str = ""
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    urgent: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    sample: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_drifted: bool = False


@dataclasses.dataclass(frozen=True)
class SlideFolder:
    """One slide's. Its hidden mark says what was classified there and how, and holds the outcome."""

    source: Source
    path: Path
    settings: dict[str, Any]
    version: str  # of the scene, and of the way that it is classified

    def finished(self) -> Outcome | None:
        """The stored outcome, if this very file was classified in this way."""
        mark = _read_mark(self.path)
        is_same = (mark.get("version"), mark.get("settings")) == (self.version, self.settings)
        is_whole = mark.get("outcome") and all((self.path / name).exists() for name in OUTPUTS)
        return Outcome(**mark["outcome"]) if is_same and is_whole else None

    def mark(self, outcome: Outcome | None = None) -> None:
        """Without an outcome, this claims the files that are about to be written."""
        mark = {"source": _hashed(self.source.file), "scene": self.source.scene, "method": _METHOD}
        kept = {"version": self.version, "settings": self.settings, "outcome": outcome and vars(outcome)}
        with staged(self.path / _MARK) as partial:
            partial.write_text(json.dumps(plain(mark | kept)))


def plan_folders(
    out: Path, sources: Sequence[Source], settings: dict[str, Any], overwrite: bool, share: slice
) -> list[SlideFolder]:
    """A folder for each slide of the `share`, named as in a run over all.

    Refuses, before any work, to replace what is not ours or was made otherwise.
    """
    check_worklist_folder(out)
    Outputs(out, WORKLIST).check([SUMMARY])
    settings, earlier = plain(settings), _earlier(out)
    names = _names(sources, {(mark["source"], mark.get("scene")): path.name for path, mark in earlier.items()})
    folders = [
        SlideFolder(source, out / name, settings, _version(source))
        for source, name in zip(sources[share], names[share], strict=True)
    ]
    if not overwrite:
        _check_continues(out, earlier, sources[share], settings)
    for path in sorted({*earlier, *(f.path for f in folders)} - {f.path for f in folders if f.finished()}):
        if path.is_file():
            raise InputError(f"This would replace {path}, which `slide` did not write. Choose another folder.")
        outputs_in(path).check(OUTPUTS)
    return folders


def outputs_in(folder: Path) -> Outputs:
    return Outputs(folder, "slide")


def withdraw_outdated(out: Path, folders: Sequence[SlideFolder]) -> None:
    """Remove our files that this run will not stand by, so that none is mistaken for its result."""
    current = {folder.path for folder in folders if folder.finished()}
    Outputs(out, WORKLIST).remove([SUMMARY, PAGE])
    for path in set(_earlier(out)) - current:
        withdraw(path)


def withdraw(folder: Path) -> None:
    outputs_in(folder).remove(OUTPUTS)
    (folder / _MARK).unlink(missing_ok=True)
    for partial in folder.glob(".partial-*"):
        shutil.rmtree(partial)
    if not any(folder.iterdir()):
        folder.rmdir()


def _check_continues(out: Path, earlier: dict[Path, Any], sources: Sequence[Source], settings: dict[str, Any]) -> None:
    # What an earlier method made is redone anyway, and its policy was hashed in another form.
    changed = {
        name
        for mark in earlier.values()
        for name, value in settings.items()
        if mark["settings"].get(name) != value and (name != "its_policy" or mark.get("method") == _METHOD)
    }
    if changed:
        raise InputError(
            f"{out} holds slides that were classified otherwise, since these changed: "
            f"{listing(sorted(name.replace('_', ' ') for name in changed), 10)}. "
            "Run it as before, choose another folder, or start again with --overwrite."
        )
    files = {_hashed(source.file) for source in sources}
    if others := [path.name for path, mark in earlier.items() if mark["source"] not in files]:
        raise InputError(
            f"{out} holds other slides: {listing(others)}. Give those too, which takes no time, or choose another "
            "folder, or remove their results with --overwrite."
        )


def _names(sources: Sequence[Source], earlier: dict[Any, str]) -> list[str]:
    """A slide keeps the name that it had. Namesakes are numbered, also where only their case differs."""
    names = [earlier.get((_hashed(file), scene), "") for file, scene in sources]
    stems = [(file.stem.strip(". ") or "slide") + (f"-scene{scene}" if scene else "") for file, scene in sources]
    taken, uses = set(map(_folded, [*names, SUMMARY, PAGE, UNFINISHED])), collections.Counter(map(_folded, stems))
    for at, stem in enumerate(stems):
        choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        names[at] = names[at] or next(name for name in choices if _folded(name) not in taken)
        taken.add(_folded(names[at]))
        if names[at] != stem or uses[_folded(stem)] > 1:
            log.info(f"The name of {sources[at].file} is not unique. Its results are in the folder {names[at]}.")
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


def _hashed(file: Path) -> str:
    """Not the path itself, whose folders may name a patient."""
    return hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:16]


def _version(source: Source) -> str:
    status = source.file.stat() if source.file.exists() else source.file.lstat()
    return f"{_METHOD}-{_hashed(source.file)}-{source.scene}-{status.st_size}-{status.st_mtime_ns}"
