"""Reopen a folder when another index takes its path, as when a new one is built and moved there."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...core import forks
from ...core.errors import DamagedIndexError
from ..disk import Replaced
from ..protocol import CLOSED
from .snapshot import Snapshot
from .storage import Folder, Storage

TIMEOUT = 2.0  # seconds for which calls wait, once an index has gone, for a complete one to take its place


class ReopeningFolder:
    """Opens a new `Folder` for each index at the path, so that nothing cached from one reaches the next."""

    def __init__(self, path: Path, create: bool) -> None:
        self._folder, self._lock = Folder(path, create), forks.Lock()
        self._deadline: float | None = None
        self._closed = False

    def current(self) -> Snapshot | None:
        while True:
            folder = self._folder
            try:
                return folder.current()
            except Replaced:
                self._reopen(folder)

    @contextmanager
    def writing(self) -> Iterator[Storage]:
        """A write that has begun stays with its own index, and fails if that one is replaced."""
        while True:
            folder = self._folder
            with ExitStack() as stack:
                try:
                    storage = stack.enter_context(folder.writing())
                    storage.current()
                except Replaced:
                    pass
                else:
                    yield storage
                    return
            self._reopen(folder)

    def _reopen(self, old: Folder) -> None:
        with self._lock:
            if self._closed:
                raise ValueError(CLOSED) from None
            if self._folder is not old:  # another thread has reopened it
                return
            old.close()
            self._deadline = self._deadline or time.monotonic() + TIMEOUT
            while self._folder is old:
                try:
                    self._folder, self._deadline = _open_complete(old.path), None
                except (FileNotFoundError, Replaced, DamagedIndexError) as error:
                    if time.monotonic() > (self._deadline or 0):
                        raise error from None
                    time.sleep(0.005)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._folder.close()


def _open_complete(path: Path) -> Folder:
    """The index at a path, unless it is still being made or copied there."""
    folder = Folder(path, create=False)
    try:
        if folder.current() is None:
            raise FileNotFoundError(f"there is no index at {path}")
    except BaseException:
        folder.close()
        raise
    return folder
