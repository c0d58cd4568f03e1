"""The one record of what we wrote. No command replaces another file, or one of these that was changed since."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.io.storage import staged
from tfp_uq.io.tables import write_table

MANIFEST = ".tfp-uq"
PAGE = "index.html"
# Earlier releases kept no manifest. Their files are known by the title of the page beside them.
_BESIDE_PAGE = {
    "Uncertainty report": ("metrics.json", "predictions.csv"),
    "Drift report": ("drift.json",),
    "Model comparison": ("comparison.csv", "predictions/*.csv"),
    "Explanations": ("predictions.csv",),
    "Worklist": ("slides.csv",),
}
_SECONDS_TO_WRITE_A_PAGE = 60


class _Entry(NamedTuple):
    name: str
    writer: str
    digest: str


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The files that one `writer`, a command or a kind of page, has in a folder. Names are relative to it."""

    folder: Path
    writer: str

    def names(self) -> list[str]:
        return [name for name in self._digests() if (self.folder / name).is_file()]

    def check(self, names: Iterable[str]) -> None:
        """Refuse to replace what the writer did not write, or what was changed since."""
        digests = self._digests()
        there = [name for name in dict.fromkeys(names) if _has_content(self.folder / name)]
        if others := [self.folder / name for name in there if name not in digests or (self.folder / name).is_dir()]:
            raise InputError(
                f"This would replace {listing(others)}, which this command has no record of writing. "
                "Choose another place to write to, or move that away."
            )
        if edited := [self.folder / name for name in there if _digest(self.folder / name) not in digests[name]]:
            raise InputError(
                f"This would replace {listing(edited)}, which changed after tfp-uq wrote there. "
                "Choose another place to write to, or move that away."
            )

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """As `staged`."""
        with staged(self.folder / name) as partial:
            yield partial
            self.check([name])
            self._record({name: partial})

    def replace_all(self, stage: Path) -> None:
        """Move in the files of a folder, in place of all of the writer's."""
        new = {path.relative_to(stage).as_posix(): path for path in sorted(stage.rglob("[!.]*")) if path.is_file()}
        self.check(new)
        self.remove(self.names())
        self.folder.mkdir(parents=True, exist_ok=True)
        self._record(new)
        for name, path in new.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            path.replace(self.folder / name)

    def remove(self, names: Iterable[str]) -> None:
        self.check(gone := sorted(names, key=lambda name: name == PAGE))
        kept = [entry for entry in _entries(self.folder) if entry.name not in gone]
        for name in gone:
            (self.folder / name).unlink(missing_ok=True)
        if not kept:
            (self.folder / MANIFEST).unlink(missing_ok=True)
        elif gone:
            with staged(self.folder / MANIFEST) as partial:
                partial.write_text(_lines(kept))

    def _digests(self) -> dict[str, set[str]]:
        digests: dict[str, set[str]] = {}
        for entry in _entries(self.folder):
            if entry.writer == self.writer:
                digests.setdefault(entry.name, set()).add(entry.digest)
            else:
                digests.pop(entry.name, None)
        return digests

    def _record(self, files: dict[str, Path]) -> None:
        """Before they move in, and by appending, so that neither a killed run nor a shard beside it loses a line."""
        entries = [*_unlisted(self.folder), *(_Entry(name, self.writer, _digest(path)) for name, path in files.items())]
        with (self.folder / MANIFEST).open("a") as manifest:
            manifest.write(_lines(entries))


def check_table_path(path: Path, writer: str) -> None:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".xlsx", ".xls") or (suffix != ".csv" and path.exists()):
        raise InputError(f"--out must name a .csv file, which {path} is not.")
    Outputs(path.parent, writer).check([path.name])


def save_table(path: Path, table: pd.DataFrame, writer: str) -> None:
    with Outputs(path.parent, writer).writing(path.name) as partial:
        write_table(partial, table)


def written_in(folder: Path) -> set[str]:
    return {entry.name for entry in _entries(folder)}


def _entries(folder: Path) -> list[_Entry]:
    entries = _unlisted(folder)
    for line in (folder / MANIFEST).read_bytes().splitlines() if (folder / MANIFEST).is_file() else ():
        with contextlib.suppress(ValueError, TypeError):  # an empty line, or one that a full disk cut short
            entries.append(_Entry(*json.loads(line)))
    return [entry for entry in entries if not Path(entry.name).is_absolute() and ".." not in Path(entry.name).parts]


def _unlisted(folder: Path) -> list[_Entry]:
    """What an earlier release wrote. A file counts as changed if it is clearly newer than its page or mark."""
    if (folder / MANIFEST).exists():
        return []
    head = (folder / PAGE).read_bytes()[:1000].decode(errors="replace") if (folder / PAGE).is_file() else ""
    if 'name="generator" content="tfp-uq' in head and (title := re.search("<title>(.*?)<", head)):
        stamp, writer, figures = folder / PAGE, title[1], folder / "figures" / ".figures"
        files = [stamp, *(path for pattern in _BESIDE_PAGE.get(writer, ()) for path in folder.glob(pattern))]
        if figures.is_file():
            files += [figures, *(figures.parent / Path(name).name for name in figures.read_text("utf-8").splitlines())]
    elif (stamp := folder / ".slide.json").is_file():
        writer, files = "slide", [folder / name for name in ("tiles.csv", "regions.geojson", "overlay.png")]
    else:
        return []
    latest = stamp.stat().st_mtime + _SECONDS_TO_WRITE_A_PAGE
    return [
        _Entry(path.relative_to(folder).as_posix(), writer, _digest(path) if path.stat().st_mtime <= latest else "")
        for path in filter(Path.is_file, files)
    ]


def _lines(entries: Iterable[_Entry]) -> str:
    return "".join(f"\n{json.dumps(entry)}" for entry in entries)


def _has_content(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
