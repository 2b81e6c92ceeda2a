"""Persists each point's record and outputs in an SQLite file, as they arrive."""

import io
import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.support import disk_cache
from lanewise.support.directories import create_private_directory
from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.jobs import JobResult, PointRecord

FORMAT, VERSION = "lanewise-sweep-store", 1
_CHUNK_BYTES = 64 << 20  # SQLite limits one value to a gigabyte
_RETENTION_SECONDS = 30 * 24 * 3600
_TABLE_SCHEMAS = (
    "format (name TEXT, version INTEGER)",
    "points (key TEXT PRIMARY KEY, record TEXT)",
    "outputs (digest TEXT, start INTEGER, data BLOB, PRIMARY KEY (digest, start))",
)


class ResultStore:
    """A database that one sweep locks exclusively. With `path` None it is a temporary file."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._db = sqlite3.connect(path.absolute() if path else "", timeout=0)
        try:
            self._lock_and_initialize()
        except BaseException:
            self.close()
            raise

    def _lock_and_initialize(self) -> None:
        db = self._db
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        with db:
            db.execute("BEGIN EXCLUSIVE")
            tables = db.execute("SELECT name FROM sqlite_master").fetchall()
            if not tables:
                for table in _TABLE_SCHEMAS:
                    db.execute(f"CREATE TABLE {table}")
                db.execute("INSERT INTO format VALUES (?, ?)", (FORMAT, VERSION))
            elif ("format",) not in tables:
                raise SweepError(f"{self.path} is not the store of a sweep")
        if db.execute("SELECT name, version FROM format").fetchall() != [(FORMAT, VERSION)]:
            raise SweepError(f"{self.path} was written by a later release of Lanewise")

    def close(self) -> None:
        self._db.close()

    def get_record(self, key: str) -> PointRecord | None:
        row = self._db.execute("SELECT record FROM points WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def add_result(self, result: JobResult) -> None:
        """Store `result` atomically, even if the process is killed."""
        with self._db as db:
            for digest, data in result.outputs.items():
                for start in range(0, len(data), _CHUNK_BYTES):
                    row = digest, start, memoryview(data)[start : start + _CHUNK_BYTES]
                    db.execute("INSERT OR IGNORE INTO outputs VALUES (?, ?, ?)", row)
            rows = ((key, json.dumps(record)) for key, record in result.records.items())
            db.executemany("INSERT OR REPLACE INTO points VALUES (?, ?)", rows)

    def load_output(self, digest: str) -> NDArray[Any]:
        query = "SELECT data FROM outputs WHERE digest = ? ORDER BY start"
        data = b"".join(part for (part,) in self._db.execute(query, (digest,)))
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _open_default_store(name: str) -> ResultStore:
    """Open the store `name` in the cache directory, or a temporary one if that fails."""
    with suppress(OSError, sqlite3.Error):
        directory = Path(create_private_directory(disk_cache.get_directory() / "sweeps"))
        for old in directory.glob("*.db"):
            if old.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                old.unlink()
        return ResultStore(directory / f"{name}.db")
    return ResultStore(None)


@contextmanager
def open_store(path: Path | None, name: str) -> Iterator[ResultStore]:
    """Open the store at `path`, or else the default store of the sweep `name`."""
    try:
        with closing(ResultStore(path) if path else _open_default_store(name)) as store:
            yield store
    except sqlite3.Error as error:
        is_busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        reason = "another sweep has it open" if is_busy else error
        raise SweepError(f"cannot use the store {path or 'in the cache'}: {reason}") from None
