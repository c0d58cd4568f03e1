"""The files of a study folder. docs/formats.md describes them."""

from __future__ import annotations

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.io.resuming import UNFINISHED
from tfp_uq.predictions import Predictions
from tfp_uq.study.record import FORMAT_VERSION, Record
from tfp_uq.tasks import Task

RECORD, MODEL, ARRAYS, SPLIT, REPORT = "study.json", "model.keras", "arrays.npz", "split.csv", "report"
DAMAGE = (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def is_study(folder: Path) -> bool:
    """Whether its `study.json` is one of ours, even a damaged one."""
    return (folder / RECORD).is_file() and (
        b'"written_by": "tfp-uq' in (folder / RECORD).read_bytes()
        or ((folder / MODEL).exists() and (folder / ARRAYS).exists())
    )


def changing(folder: Path) -> filelock.BaseFileLock:
    """Held while a study's files are replaced, so that two writers cannot mix theirs."""
    return filelock.FileLock(folder / ".lock")


def read_record(folder: Path) -> Record:
    if not (folder / RECORD).is_file():
        if (folder / UNFINISHED).is_dir():
            raise InputError(f"{folder} is an unfinished study. Run the same command again to finish it.")
        raise InputError(
            f"{folder}: " + (f"not a study, as it has no {RECORD}." if folder.exists() else "no such study.")
        )
    try:
        record = json.loads((folder / RECORD).read_bytes(), parse_constant=str)  # no field may be NaN
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / RECORD} is damaged ({error}).") from None
    if newer:
        raise InputError(
            f"{folder} has format version {record['format_version']}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade tfp-uq."
        )
    try:
        return Record.from_dict(record)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{folder / RECORD} is damaged ({cause}).") from None


def read_model(folder: Path) -> Any:
    import keras

    if not zipfile.is_zipfile(folder / MODEL):
        raise InputError(f"{folder / MODEL} is missing or damaged.")
    try:
        return keras.saving.load_model(folder / MODEL, compile=False, safe_mode=True)
    except (TypeError, ValueError, ImportError, KeyError, *DAMAGE) as error:
        advice = "It needs KerasHub: install the `backbones` extra." if "keras_hub" in str(error) else str(error)[:300]
        raise InputError(f"{folder / MODEL} cannot be loaded. {advice}") from error


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(folder / ARRAYS) as stored:
            return dict(stored)
    except DAMAGE as error:
        raise InputError(f"{folder / ARRAYS} is missing or damaged ({error}).") from None


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def packed(prefix: str, predictions: Predictions) -> dict[str, np.ndarray]:
    """As arrays that load without pickle."""
    columns = {
        name: values.astype(str) if values.dtype == object else values for name, values in predictions.columns.items()
    }
    return {
        f"{prefix}/logits": predictions.logits,
        **{f"{prefix}/columns/{name}": values for name, values in columns.items()},
        **{f"{prefix}/scores/{name}": values for name, values in predictions.scores.items()},
    }


def unpacked(prefix: str, arrays: Mapping[str, np.ndarray], task: Task) -> Predictions:
    columns, scores = (under(f"{prefix}/{kind}/", arrays) for kind in ("columns", "scores"))
    columns = {name: values.astype(object) if values.dtype.kind == "U" else values for name, values in columns.items()}
    return Predictions(arrays[f"{prefix}/logits"], (), columns, scores, task)


def hashes(identifiers: Iterable[str]) -> np.ndarray:
    """Enough to recognise a patient or image that a study has seen, without listing them."""
    digests = (hashlib.sha256(name.casefold().encode(errors="replace")).digest()[:8] for name in identifiers)
    return np.frombuffer(b"".join(digests), "<u8")
