"""The tables that latefold made in one folder, each at its latest commit."""

import os
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import lancedb

from ... import disk
from ..driver import Gone, Unavailable
from ..urls import NameTaken, Url

T = TypeVar("T")
Versions = set[tuple[str, int]]  # the name and inode of each manifest

MARK = {b"latefold": b"1"}
_ATTEMPTS = 6
_CACHE = 1 << 26  # bytes, beyond what the indexes need
_FAILURES = ValueError, RuntimeError, OSError


def _signature(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns


class Tables:
    def __init__(self, url: Url) -> None:
        path, _, options = url.rest.partition("://")[2].partition("?")
        if not path or "://" in path:
            raise ValueError("a LanceDB URL names a folder on this machine, as in lancedb:///srv/vectors")
        if options:
            raise ValueError(f"{url.shown} is a folder, so its only options are table and timeout")
        self.folder = Path(os.path.abspath(os.path.expanduser(unquote(path))))
        if self.folder.is_file():
            raise ValueError(f"{self.folder} is a file, but LanceDB needs a folder")
        self._url = url
        self._open: dict[str, tuple[Versions, Any]] = {}
        self._connection: tuple[Any, Any] | None = None
        self._uses = count(1)
        self._identity: tuple[str, object] = "", None  # one of the state's manifests, and its signature

    @property
    def _database(self) -> Any:
        """Connect on first use, because connecting creates the folder."""
        if (connection := self._connection) is None:
            cache = lancedb.Session.default()
            database = lancedb.connect(self.folder, session=cache)
            connection = self._connection = database, cache
        return connection[0]

    def _limit_cache(self) -> None:
        """Lance would cache gigabytes of dead versions and indexes, so start afresh now and then."""
        if (connection := self._connection) and connection[1].size_bytes > _CACHE:
            indexes = sum(disk.size(self.path(name) / "_indices") for name in list(self._open))
            if connection[1].size_bytes > _CACHE + 3 * indexes:
                self.close()

    def identity(self) -> object:
        """A value that changes when another index takes the folder's place. The caches are then cleared.

        Lance's caches go by a table's path and version, and a new file can get a removed one's inode.
        """
        path, signature = self._identity
        if signature is None or _signature(path) != signature:
            self.close()
            name, _ = min(self._versions(self._url.table), default=("none", 0))
            path = str(self.path(self._url.table) / "_versions" / name)
            self._identity = path, _signature(path)
        return self._identity

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.lance"

    def _versions(self, name: str) -> Versions:
        try:
            with os.scandir(self.path(name) / "_versions") as entries:
                return {(entry.name, entry.inode()) for entry in entries if entry.name.endswith(".manifest")}
        except (FileNotFoundError, NotADirectoryError):
            return set()

    def exists(self, name: str) -> bool:
        """Whether it has had a commit. A writer that was killed in its first leaves a folder with none."""
        return bool(self._versions(name))

    def is_ours(self, name: str) -> bool:
        try:
            return self.exists(name) and self[name] is not None
        except _FAILURES:  # not latefold's, or being dropped
            return False

    def __getitem__(self, name: str) -> Any:
        """The table at its latest commit, cached until the next. Letting Lance check for new commits would
        take a fifth of each request's time.
        """
        versions, held = self._versions(name), self._open.get(name)
        if held is None or held[0] != versions:
            table = self._database.open_table(name)
            if not MARK.items() <= (table.schema.metadata or {}).items():
                raise self._url.name_taken(f"table {name!r}")
            held = self._open[name] = versions, table
        return held[1]

    def check_free(self, name: str) -> None:
        if self.exists(name):
            raise self._url.name_taken(f"table {name!r}")

    def create(self, name: str, data: Any) -> None:
        self._database.create_table(name, data, schema=data.schema)

    def drop(self, name: str) -> None:
        self._database.drop_table(name)
        self._open.pop(name, None)

    def use(self, name: str, work: Callable[[Any], T], sentinel: str | None = None) -> T:
        """Run `work` on a table, and again if it fails: a compaction may have removed what it was reading.

        `sentinel` names a table that is dropped just before this one. If it is missing, this raises `Gone`.
        """
        if not next(self._uses) % 256:
            self._limit_cache()
        for attempt in range(_ATTEMPTS):
            try:
                return work(self[name])
            except NameTaken:
                raise
            except _FAILURES as error:
                self._open.pop(name, None)
                if sentinel and not self.exists(sentinel):
                    raise Gone(name) from None
                failure = self._url.hide(error)
            time.sleep(0.005 * 2**attempt)
        raise Unavailable(f"{self._url.shown} failed ({failure}): check its folder, then repeat the call")

    def close(self) -> None:
        self._connection = None
        self._open.clear()
