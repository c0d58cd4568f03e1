"""Writing files and folders whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

PathLike = str | os.PathLike[str]
_PARTIAL = ".partial-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def staged(target: PathLike) -> Iterator[Path]:
    """A hidden path to write a file or a new folder at, which replaces `target` if the block succeeds."""
    real = Path(target).resolve()
    with naming(target), scratch_for(real) as stage:
        yield stage / real.name
        (stage / real.name).replace(real)


@contextlib.contextmanager
def scratch_for(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, for the length of the block."""
    stage = target.parent / f"{_PARTIAL}{uuid.uuid4().hex[:8]}"
    try:
        with naming(target):
            stage.mkdir(parents=True)
            yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextlib.contextmanager
def naming(target: PathLike) -> Iterator[None]:
    """A write that finds no room names no file, and others name a hidden one. Both should name what the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or _PARTIAL in str(error.filename):
            raise OSError(error.errno, os.strerror(error.errno or 0), os.fspath(target)) from error
        raise


def write_json(path: PathLike, content: Any) -> None:
    with staged(path) as partial:
        text = json.dumps(plain(content), indent=1, ensure_ascii=False) + "\n"
        partial.write_text(text, "utf-8", "backslashreplace")  # a file's name need not be valid Unicode


def plain(value: Any) -> Any:
    """`value` in JSON's own types, with null for what is undefined."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parsed(stored: Any, kind: Any, name: str) -> Any:
    """Stored JSON as a dataclass. The error names the field that is wrong."""
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {str(error).replace('$.', '')}") from None
