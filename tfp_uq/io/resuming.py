"""Long work that a later run takes up where a killed one stopped."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfp_uq.errors import InputError, listing
from tfp_uq.io.storage import naming, plain, write_json

UNFINISHED = "unfinished"
_SETTINGS = "settings.json"
_LOCK, _ENTRY = ".lock", ".entry"


def unfinished_settings(out: Path) -> dict[str, Any] | None:
    """Those of the run that was cut off in `out`, if there is one."""
    path = out / UNFINISHED / _SETTINGS
    return json.loads(path.read_bytes()) if path.exists() else None


@contextlib.contextmanager
def unfinished_work(
    out: Path, settings: dict[str, Any], overwrite: bool, *, resumes: bool = True, part: int | None = None
) -> Iterator[Path]:
    """A locked folder for checkpoints, which a later run with the same settings finds again.

    It is removed when the block succeeds or, for work that never `resumes`, fails. Processes that each do another
    `part` of the work share the folder, and leave it for the run that does the whole.
    """
    work, is_new = out / UNFINISHED, not out.exists()
    if work.exists() and any(path.name[0] != "." for path in work.iterdir()) and not (work / _SETTINGS).exists():
        raise InputError(f"{work} holds files that tfp-uq did not write. Choose another folder.")
    work.mkdir(parents=True, exist_ok=True)
    own = work / (_LOCK if part is None else f"{_LOCK}-{part}")
    lock = filelock.FileLock(own)
    with contextlib.ExitStack() as held:
        with filelock.FileLock(work / _ENTRY):
            busy = {path for path in work.glob(f"{_LOCK}*") if _is_held(path)}
            if busy and (part is None or busy & {own, work / _LOCK}):
                raise InputError(f"Another process is writing {out}.")
            held.enter_context(lock)
            _take_up(out, plain(settings), overwrite, is_alone=not busy)
        try:
            with naming(out):
                yield work
        except BaseException:
            if not resumes:
                held.close()
                shutil.rmtree(work)
                if is_new and not any(out.iterdir()):
                    out.rmdir()
            raise
    if part is None:
        shutil.rmtree(work)


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True


def _take_up(out: Path, settings: dict[str, Any], overwrite: bool, is_alone: bool) -> None:
    work, earlier = out / UNFINISHED, unfinished_settings(out) or settings
    # A later release may know more settings than the one that began the run.
    changed = [name.replace("_", " ") for name in earlier if _as_set(earlier[name]) != _as_set(settings.get(name))]
    if not is_alone:
        if changed:
            raise InputError(
                f"Another process is writing {out}, and these differ from its own: {listing(changed, 10)}."
            )
        return
    saved = [path for path in work.iterdir() if not path.name.startswith((_LOCK, _ENTRY, _SETTINGS))]
    if changed and saved and not overwrite:
        raise InputError(
            f"{out} holds an unfinished run that cannot resume, since these changed: {listing(changed, 10)}. "
            "Run it as before, or start again with --overwrite."
        )
    for path in saved:
        if changed or path.name.startswith(".partial-"):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
    write_json(work / _SETTINGS, settings)


def _as_set(value: Any) -> Any:
    return (
        {name: _as_set(part) for name, part in value.items() if part is not None} if isinstance(value, dict) else value
    )
