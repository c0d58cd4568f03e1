"""The store: one SQLite file of cases, pictures and verdicts. A write is on the disk before it returns."""

from __future__ import annotations

import contextlib
import datetime
import io
import json
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.errors import InputError, listing
from tfp_uq.io.storage import plain
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents

FILE, FORMAT_VERSION = "cases.sqlite", 1
_OURS = 0x74667571  # SQLite's application ID
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    PRAGMA application_id = {_OURS};
    PRAGMA user_version = {FORMAT_VERSION};
    -- Each study that has served: why it was stopped, and the round of cases that the test for drift is in.
    CREATE TABLE studies (
        name TEXT PRIMARY KEY, asks TEXT, reads TEXT, stop_reason TEXT, stop_text TEXT, stop_since INTEGER,
        stop_verdict INTEGER, drift_round INTEGER DEFAULT 1, drift_after INTEGER DEFAULT 0
    );
    -- `row` is the case's row of a predictions table. `sampled` is the random draw, whether it was kept or not.
    CREATE TABLE cases (
        id INTEGER PRIMARY KEY, received TEXT, study TEXT, rule TEXT, name TEXT, digest TEXT, patient TEXT, grp TEXT,
        kept INTEGER, audited INTEGER, sampled INTEGER, waiting INTEGER, urgency REAL, turn INTEGER, verdict INTEGER,
        pictures INTEGER, row TEXT
    );
    -- What the model read. `prepared` is kept only for a case that a doctor is to label.
    CREATE TABLE members (
        case_id INTEGER, position INTEGER, name TEXT, columns TEXT, found TEXT, unfamiliarity REAL, logits BLOB,
        prepared BLOB, PRIMARY KEY (case_id, position)
    );
    CREATE TABLE pictures (case_id INTEGER, position INTEGER, content BLOB, PRIMARY KEY (case_id, position));
    -- None is ever deleted. An empty label says that the case cannot be judged.
    CREATE TABLE verdicts (
        id INTEGER PRIMARY KEY, case_id INTEGER, label TEXT, note TEXT, reviewer TEXT, given TEXT, undone TEXT
    );
    CREATE TABLE tokens (token TEXT);
    CREATE INDEX queue ON cases (urgency DESC, id) WHERE waiting;
    CREATE INDEX judged ON cases (verdict) WHERE verdict IS NOT NULL;
    CREATE INDEX unseen ON cases (id) WHERE kept AND NOT audited;
    CREATE INDEX turns ON cases (turn) WHERE turn IS NOT NULL;
    CREATE INDEX copies ON cases (study, digest) WHERE sampled;
    CREATE INDEX sample ON cases (rule, sampled, patient, grp, kept);
    COMMIT;
"""


def is_store(path: Any) -> bool:
    return isinstance(path, str | Path) and Path(path, FILE).is_file()


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def packed(array: np.ndarray) -> bytes:
    whole, content = array.clip(0, 255).astype(np.uint8), io.BytesIO()
    np.save(content, whole if np.array_equal(whole, array) else array)
    return content.getvalue()


def unpacked(content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content)).astype(np.float32)


def observed(raw: Predictions, row: int) -> tuple[float | None, bytes]:
    """A member's `unfamiliarity` and `logits`."""
    score = raw.scores.get("unfamiliarity")
    return None if score is None else float(score[row]), raw.logits[:, row].astype(np.float32).tobytes()


def read_by(study: StudyContents) -> str:
    """How its files became what is stored as `prepared`. The limits on what it takes do not matter."""
    rule = study.preprocessing.alone
    return json.dumps(plain([rule.shape, rule.options, str(rule)]))


def asked_by(study: StudyContents) -> str:
    """What all studies of one store share, so that its verdicts and its table mean one thing."""
    policy, rule = study.policy, study.preprocessing
    unit = f", for each '{policy.units.column}'" if policy.units else ""
    columns = "".join(f" and '{each.name}'" for each in rule.covariates)
    return f"{policy.task.coding.holds} of {json.dumps(policy.class_names)} from {rule.noun}s{columns}{unit}"


class Store:
    """One connection, which any thread may use."""

    def __init__(self, folder: Path, study: StudyContents) -> None:
        self.path, self.lock = folder / FILE, threading.RLock()
        if not self.path.exists():
            self.path.touch(0o600)
        self._database = sqlite3.connect(self.path, timeout=30, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        try:
            self._open(study)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise InputError(f"{self.path} cannot be opened as a store ({error}).") from None
            raise

    def _open(self, study: StudyContents) -> None:
        if not self.value("SELECT count(*) FROM sqlite_master"):
            self._database.executescript(_SCHEMA)
        if self.value("PRAGMA application_id") != _OURS:
            raise InputError(f"{self.path} is not a store that `tfp-uq serve` wrote. Choose another folder.")
        if self.value("PRAGMA user_version") > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer release. Upgrade tfp-uq.")
        self._database.execute("PRAGMA synchronous = FULL")
        if others := {row["asks"] for row in self.rows("SELECT asks FROM studies")} - {asked_by(study)}:
            raise InputError(
                f"The store {self.path.parent} is for studies that give {listing(others)}, but this one gives "
                f"{asked_by(study)}. Each needs a store of its own."
            )

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self.lock:
            return self._database.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(query, *values)), None)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """All that is done within it is kept, or none."""
        with self.lock, self._database:
            yield

    def insert(self, table: str, values: Mapping[str, Any]) -> int:
        query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        return self._database.execute(query, tuple(values.values())).lastrowid or 0

    def token(self) -> str:
        """Made once, so that a restart locks nobody out."""
        with self.writing():
            if not self.value("SELECT token FROM tokens"):
                self.insert("tokens", {"token": secrets.token_urlsafe(24)})
            return self.value("SELECT token FROM tokens")

    def close(self) -> None:
        with self.lock:
            self._database.close()
