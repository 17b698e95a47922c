"""A folder's write lock. Its holder creates and removes files in that folder, even if it is moved."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ...core import forks
from .. import disk
from .catalog import NAME, Catalog
from .connection import is_writable
from .manifest import FILE_NAME

LOCK = "latefold.lock"


class _File(io.FileIO):
    """An unbuffered file, since a forked child would write a buffer out a second time."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "x+")
        self._process = os.getpid()

    def write(self, data: Any) -> int:
        if os.getpid() != self._process:
            raise RuntimeError("a forked process cannot go on with its parent's write: start one of its own")
        rest = memoryview(data)
        while rest:
            rest = rest[super().write(rest) :]
        return len(data)


class WriteLock:
    """The held lock, and the file operations that need it.

    A new file's name begins with the catalog's inode, which no other index has, not even a copy.
    """

    def __init__(self, folder: Path, catalog: Catalog) -> None:
        self._folder, self._catalog, self._process = folder, catalog, os.getpid()
        self._prefix, self._lock = f"{catalog.identity[1] % (1 << 64):016x}", disk.identity(folder / LOCK)

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def check(self) -> None:
        """Raise `Replaced` unless this is still the catalog's folder, and its lock is the one we hold."""
        found = disk.identity(self._folder / NAME), disk.identity(self._folder / LOCK)
        if self.is_inherited or found != (self._catalog.identity, self._lock):
            raise disk.Replaced(self._catalog.path.parent)

    def create(self) -> tuple[str, BinaryIO]:
        self.check()
        name = f"{self._prefix}{secrets.token_hex(8)}.latefold"
        return name, _File(self._folder / name)

    def sync(self) -> None:
        disk.sync(self._folder)

    def files(self) -> set[str]:
        return set(filter(FILE_NAME.fullmatch, os.listdir(self._folder)))

    def sweep(self, named: set[str], replaced: set[str]) -> None:
        """Remove the files that a commit has replaced, and those that this index made and never named."""
        for name in self.files() - named:
            if name in replaced or name.startswith(self._prefix):
                self.check()
                with suppress(OSError):  # one that cannot go now, as a mapped file on Windows, goes later
                    (self._folder / name).unlink()


@contextmanager
def acquire(catalog: Catalog) -> Iterator[WriteLock]:
    """Wait for the lock, and hold it until the block ends."""
    with forks.postponed():  # or a child could find the module half imported
        from filelock import FileLock  # here, because it imports asyncio, which a reader need not wait for

    path = catalog.path.parent
    try:
        with disk.pinned(path) as folder:
            if disk.identity(folder / NAME) != catalog.identity:
                raise disk.Replaced(path)
            if not is_writable(catalog.path):
                raise PermissionError(f"{path} is read-only: the index can be searched, but not changed")
            with FileLock(folder / LOCK):
                yield WriteLock(folder, catalog)
    except (FileNotFoundError, PermissionError):
        catalog.reader.stamp()  # which says so if the folder has been removed
        raise
