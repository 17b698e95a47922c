"""Where a local index's files are kept: a folder, or memory."""

import io
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from ...core import forks
from ...core.errors import DamagedIndexError, damaged
from ..disk import sync
from . import connection, manifest, write_lock
from .catalog import NAME, Catalog, CommitPoint
from .mapping import mapped
from .snapshot import Snapshot

Deleted = Mapping[str, list[int]]  # rows, by segment
Updated = Mapping[str, Mapping[int, str]]  # each row's new metadata, by segment


class SnapshotManager(Protocol):
    """Gives readers the latest snapshot, and one writer at a time the storage."""

    def current(self) -> Snapshot | None:
        """The latest commit, by any process, or None before the first."""

    def writing(self) -> AbstractContextManager["Storage"]:
        """Keep other processes from writing, and afterwards remove the files that no commit needs."""

    def close(self) -> None: ...


class Storage(SnapshotManager, Protocol):
    """What a writer uses, inside `writing`, to add files and commit."""

    def create(self) -> tuple[str, BinaryIO]: ...

    def seal(self, file: BinaryIO) -> memoryview:
        """Make a created file durable, and map it."""

    def commit(self, snapshot: Snapshot, deleted: Deleted, updated: Updated) -> None: ...


class Memory:
    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None

    def current(self) -> Snapshot | None:
        return self._snapshot

    def writing(self) -> AbstractContextManager[Storage]:
        return nullcontext(self)

    def create(self) -> tuple[str, BinaryIO]:
        return f"{uuid.uuid4().hex}.latefold", io.BytesIO()

    def seal(self, file: BinaryIO) -> memoryview:
        assert isinstance(file, io.BytesIO)
        return memoryview(file.getvalue())

    def commit(self, snapshot: Snapshot, deleted: Deleted, updated: Updated) -> None:
        self._snapshot = snapshot

    def close(self) -> None:
        self._snapshot = None


class Folder:
    """An index in a folder. Every call raises `Replaced` once the index has left that path.

    A commit syncs its new files, then the folder, and only then the catalog that names them.
    """

    _lock: write_lock.WriteLock  # that of the latest write

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        if create and not (path / NAME).exists():
            _make(path.resolve())
        self._catalog, self._loader = Catalog(path), manifest.Loader(path)
        self._snapshot: Snapshot | None = None
        self._point: CommitPoint | None = None  # that `_snapshot` was loaded from
        self._version: object = None

    def current(self) -> Snapshot | None:
        with forks.postponed(), self._catalog.reader.lock:
            if (version := self._catalog.version()) != self._version:
                self._reload()
                self._version = version
            return self._snapshot

    def _reload(self) -> None:
        while (point := self._catalog.read(self._point)) is not self._point:
            try:
                snapshot = point and self._loader.load(point, self._snapshot)
                self._snapshot, self._point = snapshot, point and point._replace(deletions=[], updates=[])
                break
            except FileNotFoundError as error:  # a later commit may have replaced it
                if self._catalog.read(point) is point:
                    raise DamagedIndexError(f"{error.filename} is missing: restore a backup") from None
        if point is None and any(map(manifest.FILE_NAME.fullmatch, os.listdir(self.path))):
            if self._catalog.read(None) is None:
                raise damaged(self._catalog.path, "it is empty, but the folder holds an index's files")
            self._reload()

    def verify(self) -> None:
        self._catalog.verify()

    @contextmanager
    def writing(self) -> Iterator[Storage]:
        with write_lock.acquire(self._catalog) as lock:
            self._lock = lock
            try:
                yield self
            finally:
                if not lock.is_inherited:
                    self._sweep()

    def _sweep(self) -> None:
        with suppress(OSError):  # then a later write sweeps
            with forks.postponed(), self._catalog.reader.lock:
                snapshot, point = self.current(), self._point
            if snapshot and point:
                self._lock.sweep(set(snapshot.files()), manifest.replaced(point))

    def create(self) -> tuple[str, BinaryIO]:
        return self._lock.create()

    def seal(self, file: BinaryIO) -> memoryview:
        os.fsync(file.fileno())
        return mapped(file)

    def commit(self, snapshot: Snapshot, deleted: Deleted, updated: Updated) -> None:
        previous, point = self.current(), self._point
        before, after = set(previous.files() if previous else ()), set(snapshot.files())
        if after - before:
            self._lock.sync()
        left = manifest.replaced(point) if point else set()
        replaced = (before - after) | (left and left & self._lock.files())
        with forks.postponed(), self._catalog.reader.lock:
            self._loader.remember(snapshot)
        self._lock.check()
        self._catalog.commit(
            manifest.describe(snapshot, replaced),
            ((name, row) for name, rows in deleted.items() if name in after for row in rows),
            ((name, *each) for name, texts in updated.items() if name in after for each in texts.items()),
            before - after,
        )
        with suppress(OSError):  # it is committed, even if the folder has just been replaced
            self.current()

    def close(self) -> None:
        self._catalog.close()
        with forks.postponed(), self._catalog.reader.lock:
            self._snapshot = None


def _make(path: Path) -> None:
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    if path.is_file():
        raise ValueError(f"{path} is a file: an index needs a new or empty folder")
    path.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        sync(folder.parent)
    others = {name for name in os.listdir(path) if name not in (write_lock.LOCK, "lost+found", ".DS_Store")}
    if others and NAME not in others:
        raise ValueError(
            f"{path} holds other files, such as {min(others)!r}, and no {NAME}: "
            "an index needs a new or empty folder"
        )
    connection.create(path / NAME)
