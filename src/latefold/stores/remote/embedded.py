"""A database that runs inside this process. It locks its folder, so drivers on one path share a client."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from .term_index import TermIndexes
from .urls import Url


@dataclass
class Shared:
    client: Any
    close: Callable[[], None]
    lock: AbstractContextManager[Any] = field(default_factory=threading.RLock)  # none is safe for threads
    terms: TermIndexes = field(default_factory=TermIndexes)  # under the lock
    users: int = 0


_lock = threading.RLock()
_open: dict[tuple[int, str], Shared] = {}


def folder(url: Url) -> str | None:
    """The path in a URL with no host."""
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
        raise ValueError(f"{path} exists, and is not a {database} folder: give a new path")


@contextmanager
def shared(path: str, start: Callable[[str], Shared]) -> Iterator[Shared]:
    key = os.getpid(), path  # a forked child must not write through its parent's client
    with _lock:
        if key not in _open:
            _open[key] = start(path)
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
