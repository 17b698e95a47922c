"""A SQLite connection that is bound to one file, even if another file takes its path."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from ...core import forks
from ...core.errors import DamagedIndexError, damaged
from ..disk import Identity, Replaced, identity

T = TypeVar("T")
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
)
_CLOCK_STEP = 2.0  # seconds: the coarsest of file systems' clocks
_PAUSES = (0, 0, 0.001, 0.01, 0.05, 0.2)  # seconds between a read-only connection's attempts


def is_writable(file: Path) -> bool:
    return os.access(file.parent, os.W_OK) and os.access(file, os.W_OK)


def create(file: Path) -> None:
    """Create the file through SQLite, since closing a descriptor of our own would drop SQLite's locks."""
    try:
        with forks.postponed():
            sqlite3.connect(file).close()
    except sqlite3.Error as error:
        raise OSError(f"cannot use {file}: {error}") from error


class Connection:
    """Opened on use, used by one thread at a time, and closed before a fork, which SQLite cannot survive.

    Without write permission it can join a writer's log, but cannot start one. While there is none, it reads
    the bare file without locks, and relies on the file's times to show a change.
    """

    def __init__(self, path: Path, expected: Identity) -> None:
        self.path, self._identity, self.lock = path, expected, threading.RLock()
        self._file, self._log = str(path), f"{path}-wal"
        self.opened = 0  # how many times, since data versions of different connections do not compare
        self._db: sqlite3.Connection | None = None
        self._stamp: tuple[int, int, bool] | None = None  # when it was opened
        self._read_only = self._bare = self._doubtful = self._closed = False
        forks.prepare(self, Connection._disconnect)

    def stamp(self) -> tuple[int, int, bool]:
        """The file's time and size, and whether it has a log that a read-only connection must join."""
        try:
            status = os.stat(self._file)
        except (FileNotFoundError, NotADirectoryError):
            raise Replaced(self.path.parent) from None
        if self._closed or (status.st_dev, status.st_ino) != self._identity:
            raise Replaced(self.path.parent)
        logged = False
        if self._read_only:
            with suppress(FileNotFoundError):
                logged = os.stat(self._log).st_size > 0
        return status.st_ctime_ns, status.st_size, logged

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with forks.postponed(), self.lock:
            pauses = iter(_PAUSES)
            while True:
                try:
                    result = self._attempt(work)
                    if not self._bare or self.stamp() == self._stamp:
                        return result
                except (OSError, DamagedIndexError):
                    self.stamp()  # a file that was replaced explains any failure
                    if not self._read_only or (pause := next(pauses, None)) is None:
                        raise
                    self._disconnect()
                    time.sleep(pause)  # a writer may be starting or ending its log

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            if self._db is None or self._doubtful or self.stamp() != self._stamp:
                self._connect()
            assert self._db
            try:
                return work(self._db)
            finally:
                self._db.rollback()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # Text that is not UTF-8 fails in Python's own code, which gives no number.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                raise damaged(self.path, error) from error
            raise OSError(f"cannot use {self.path}: {error}") from error

    def _connect(self) -> None:
        self.stamp()
        self._disconnect()
        self._read_only = not is_writable(self.path)
        changed, _, logged = stamp = self.stamp()
        self._bare = self._read_only and not logged
        # A second change within one step of the clock would leave the file's time as it is.
        self._doubtful = self._bare and abs(time.time() - changed / 1e9) < _CLOCK_STEP
        mode = "immutable=1" if self._bare else "mode=ro" if self._read_only else "mode=rw"
        uri = f"{self.path.as_uri()}?{mode}"
        db = sqlite3.connect(uri, 60, isolation_level=None, check_same_thread=False, uri=True)
        try:
            db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF")
            # SQLite finds the log by its path, at the first read. From then on it holds the files open.
            db.execute("PRAGMA user_version").fetchall()
            self.stamp()
        except BaseException:
            db.close()
            raise
        self._db, self._stamp, self.opened = db, stamp, self.opened + 1

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is None:
            return
        with closing(db), suppress(OSError, sqlite3.Error):
            if self._must_empty_log():
                db.executescript("PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE)")

    def _must_empty_log(self) -> bool:
        """SQLite leaves the log of a file that has moved, and would apply it to the next at that path.

        So it is emptied, unless it has been written since that one came, which makes it that one's.
        """
        with suppress(FileNotFoundError):
            if os.stat(self._log).st_mtime_ns > os.stat(self._file).st_ctime_ns:
                return False
        return identity(self._file) != self._identity

    def close(self) -> None:
        with forks.postponed(), self.lock:
            self._disconnect()
            self._closed = True
