"""A database that runs inside this process. It locks its folder, so drivers on one path share a client."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ...core import forks
from .. import disk
from .urls import Url


@dataclass
class Database:
    client: Any
    close: Callable[[], None]
    lock: AbstractContextManager[Any] = field(default_factory=forks.Lock)  # neither client is thread-safe
    users: int = 0


class _FolderLock:
    """A client's lock. It raises an error once the database's folder has been replaced or removed."""

    def __init__(self, lock: AbstractContextManager[Any], path: str) -> None:
        self._lock, self._path, self._identity = lock, path, disk.identity(path)

    def is_replaced(self) -> bool:
        return disk.identity(self._path) != self._identity

    def __enter__(self) -> None:
        if self.is_replaced():
            raise OSError(f"{self._path} was replaced or removed: close this index, and open it again")
        self._lock.__enter__()

    def __exit__(self, *details: Any) -> None:
        self._lock.__exit__(*details)


_lock = forks.Lock()
_open: dict[object, Database] = {}


def folder(url: Url) -> str | None:
    """The folder of an embedded database, or None if the URL names a server."""
    parts = urlsplit(url.rest, allow_fragments=False)
    if parts.netloc:
        return None
    if not parts.path.strip("/"):
        raise ValueError(f"{url.shown} names no place: give a host, or an absolute path after the ://")
    if parts.query:
        raise ValueError(f"{url.shown} is embedded, so its only options are table and timeout")
    return os.path.realpath(unquote(parts.path))


def check_folder(path: str, marker: str, database: str) -> None:
    """Refuse a place that holds anything but this database, which would write its files among the user's."""
    if os.path.isfile(path) or (os.path.isdir(path) and os.listdir(path) and marker not in os.listdir(path)):
        raise ValueError(f"{os.path.realpath(path)} exists, and is not a {database} folder: give a new path")


def _started(path: str, start: Callable[[str], Database]) -> Database:
    """These databases write by path, so they get a pinned one, which never leads to a replacement."""
    with ExitStack() as stack:
        database = start(str(stack.enter_context(disk.pinned(Path(path)))))
        guard = _FolderLock(database.lock, path)

        def stop() -> None:
            try:
                database.close()
            except OSError:
                if not guard.is_replaced():  # a folder that was removed cannot be flushed to
                    raise

        stack.callback(stop)
        return Database(database.client, stack.pop_all().close, guard)


@contextmanager
def shared(path: str, start: Callable[[str], Database]) -> Iterator[Database]:
    """The database in this folder. The first user starts it, and the last one stops it."""
    with suppress(FileExistsError):  # a file, which `start` refuses
        os.makedirs(path, exist_ok=True)
    key = os.getpid(), path, disk.identity(path)  # a forked child must not write through its parent's client
    with _lock:
        if key not in _open:
            _open[key] = _started(path, start)
        database = _open[key]
        database.users += 1
    try:
        yield database
    finally:
        with _lock:
            database.users -= 1
            # An index that was never closed gets here as Python exits, when no thread can start to stop it.
            if not database.users and not sys.is_finalizing():
                _open.pop(key).close()
