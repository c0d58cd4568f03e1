"""Frozen-trunk features, kept between commands in the user's cache folder. It holds no file name and no pixel."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.io.progress import log

Vectors = dict[bytes, np.ndarray]

_GIGABYTES = 2.0
_TABLE = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, written REAL, checksum INTEGER, vector BLOB);
    CREATE INDEX IF NOT EXISTS oldest_first ON vectors (written);
"""


def cache_file() -> Path | None:
    chosen = os.environ.get("TFP_UQ_CACHE", "")
    if chosen.casefold() in ("off", "0"):
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfp-uq")
    return Path(chosen or usual).expanduser() / "features.sqlite"


def most_bytes() -> float:
    with contextlib.suppress(ValueError):
        if (gigabytes := float(os.environ.get("TFP_UQ_CACHE_GB") or _GIGABYTES)) >= 0:
            return 1e9 * gigabytes
    raise InputError("TFP_UQ_CACHE_GB must be a number of gigabytes, such as 0.5.")


def clear(path: Path) -> None:
    for name in (path.name, f"{path.name}-journal"):
        path.with_name(name).unlink(missing_ok=True)


class FeatureCache:
    """SQLite's transactions make it safe under several processes and a kill. A cache that fails is only slower."""

    def __init__(self, trunk_identity: bytes) -> None:
        self._identity, self._path, self._most_bytes = trunk_identity, cache_file(), most_bytes()

    def features(self, images: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What `compute(images)` gives, asking it only about new images."""
        keys = [hashlib.sha256(self._identity + np.ascontiguousarray(image).data).digest() for image in images]
        vectors = self._transact(lambda database: _fetch(database, keys))
        if new := [at for at, key in enumerate(keys) if key not in vectors]:
            computed = dict(zip([keys[at] for at in new], compute(images[new]).astype(np.float32), strict=True))
            self._transact(lambda database: self._store(database, computed))
            vectors |= computed
        return np.stack([vectors[key] for key in keys])

    def _store(self, database: sqlite3.Connection, vectors: Vectors) -> Vectors:
        rows = [(key, time.time(), _checksum(key, each.tobytes()), each.tobytes()) for key, each in vectors.items()]
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)", rows)
        used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
        oldest = "DELETE FROM vectors WHERE key IN (SELECT key FROM vectors ORDER BY written LIMIT 16)"
        while database.execute(used + "pragma_page_size").fetchone()[0] > self._most_bytes:
            if not database.execute(oldest).rowcount:
                break
        return vectors

    def _transact(self, work: Callable[[sqlite3.Connection], Vectors]) -> Vectors:
        if self._path is None:
            return {}
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.executescript(_TABLE)
                return work(database)
        except (OSError, sqlite3.Error) as error:
            log.info(
                f"The feature cache {self._path} cannot be used ({error}), so features are computed again. "
                "If it is damaged, run `tfp-uq cache --clear`."
            )
            self._path = None
            return {}


def _fetch(database: sqlite3.Connection, keys: list[bytes]) -> Vectors:
    """SQLite does not notice a damaged value. One that fails its checksum is computed again."""
    query = f"SELECT key, checksum, CAST(vector AS BLOB) FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
    return {
        key: np.frombuffer(vector, np.float32)
        for key, checksum, vector in database.execute(query, keys)
        if vector and checksum == _checksum(key, vector)
    }


def _checksum(key: bytes, vector: bytes) -> int:
    return zlib.crc32(key + vector)
