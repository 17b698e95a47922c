"""The catalog: a SQLite database that lists an index's files, its deleted rows and its updated metadata."""

import json
import sqlite3
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import DamagedIndexError, damage_in
from .. import disk
from .connection import Connection

FORMAT = 2
NAME = "latefold.db"
_SCHEMA = (
    "CREATE TABLE manifest"
    " (one INTEGER PRIMARY KEY CHECK (one = 1), json BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE deleted"
    " (number INTEGER PRIMARY KEY AUTOINCREMENT, segment TEXT NOT NULL, row INTEGER NOT NULL)",
    "CREATE INDEX deleted_by_segment ON deleted (segment)",
)
_UPDATED = (  # format 1 lacks it
    "CREATE TABLE IF NOT EXISTS updated (number INTEGER PRIMARY KEY AUTOINCREMENT,"
    " segment TEXT NOT NULL, row INTEGER NOT NULL, metadata BLOB NOT NULL, UNIQUE (segment, row))"
)


class CommitPoint(NamedTuple):
    """One commit, as read from the catalog."""

    manifest: dict[str, Any]
    deletions: list[tuple[int, str, int]]  # each one's number, segment and row
    updates: list[tuple[int, str, int, bytes]]  # the same, and the row's metadata
    whole: bool  # whether those are all of them, or only the ones since the previous commit point
    last: tuple[int, int]  # the numbers of the latest deletion and the latest update
    opened: int  # which of the reader's connections read it


class Catalog:
    """A folder's catalog. Every call raises `Replaced` once another file has taken its path.

    Reads and writes have a connection each, so that no search waits for a commit's fsync.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        if (identity := disk.identity(self.path)) is None:
            raise FileNotFoundError(f"there is no index at {folder}")
        self.identity = identity
        self.reader, self._writer = Connection(self.path, identity), Connection(self.path, identity)

    def version(self) -> tuple[int, int]:
        """A value that changes with each commit, by any process."""
        return self.reader.use(_data_version), self.reader.opened

    def read(self, previous: CommitPoint | None) -> CommitPoint | None:
        """The latest commit, if there has been one. If nothing has changed, that is `previous` itself."""

        def work(db: sqlite3.Connection) -> CommitPoint | None:
            db.execute("BEGIN")
            if (found := _format(db)) > FORMAT:
                raise DamagedIndexError(
                    f"{self.path.parent} has format {found}, from a newer latefold: upgrade latefold"
                )
            with damage_in(self.path):
                return self._read(db, previous) if found else None

        return self.reader.use(work)

    def _read(self, db: sqlite3.Connection, previous: CommitPoint | None) -> CommitPoint:
        ((text, checksum),) = db.execute("SELECT json, checksum FROM manifest").fetchall()
        if zlib.crc32(text) != checksum:
            raise ValueError("its manifest does not match its checksum")
        manifest = json.loads(text)
        if previous and previous.manifest == manifest:
            return previous
        # A new connection may have found an earlier copy of the file, whose numbers do not follow on.
        since = previous if previous and previous.opened == self.reader.opened else None
        schema = "SELECT sql FROM sqlite_master WHERE tbl_name IN ('manifest', 'deleted')"
        if not since and {sql for (sql,) in db.execute(schema)} != set(_SCHEMA):
            raise ValueError("its tables are not an index's")
        last = since.last if since else (0, 0)
        deletions = db.execute("SELECT * FROM deleted WHERE number > ?", last[:1]).fetchall()
        updates = []
        if manifest.get("updated"):
            updates = db.execute("SELECT * FROM updated WHERE number > ?", last[1:]).fetchall()
        last = deletions[-1][0] if deletions else last[0], updates[-1][0] if updates else last[1]
        return CommitPoint(manifest, deletions, updates, not since, last, self.reader.opened)

    def commit(
        self,
        manifest: dict[str, Any],
        deleted: Iterable[tuple[str, int]],
        updated: Iterable[tuple[str, int, str]],
        dropped: Collection[str],
    ) -> None:
        def work(db: sqlite3.Connection) -> None:
            if not (found := _format(db)):
                db.execute("PRAGMA journal_mode = WAL")
            db.execute("BEGIN IMMEDIATE")
            for statement in (_UPDATED,) if found else (*_SCHEMA, _UPDATED):
                db.execute(statement)
            if found < FORMAT:
                db.execute(f"PRAGMA user_version = {FORMAT}")
            text = json.dumps(manifest).encode()
            db.execute("REPLACE INTO manifest VALUES (1, ?, ?)", [text, zlib.crc32(text)])
            db.executemany("INSERT INTO deleted (segment, row) VALUES (?, ?)", deleted)
            db.executemany(
                "REPLACE INTO updated (segment, row, metadata) VALUES (?, ?, ?)",
                ((name, row, metadata.encode(errors="surrogatepass")) for name, row, metadata in updated),
            )
            for table in ("deleted", "updated"):
                db.executemany(f"DELETE FROM {table} WHERE segment = ?", [[name] for name in dropped])
            db.execute("COMMIT")

        self._writer.use(work)

    def verify(self) -> None:
        def work(db: sqlite3.Connection) -> None:
            with damage_in(self.path):
                if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                    raise ValueError(verdict)

        self.reader.use(work)

    def close(self) -> None:
        self.reader.close()
        self._writer.close()


def _format(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _data_version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA data_version").fetchone()[0]
