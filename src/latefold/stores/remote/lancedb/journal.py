"""A lock for writers, and a rollback journal that lets a table survive a power cut.

Lance syncs nothing, so a power cut can leave a newest version whose files are empty or cut short. It never
rewrites a file that a version needs, though. So a writer first journals which files the table has, and syncs
the new ones afterwards. Whoever finds a journal left behind keeps the commit if its files are whole, as they
are after a mere kill. Otherwise it removes them, which leaves the last version that was acknowledged.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ... import disk

# How a whole file ends. Lance gives a file one of these names only once it has written all of it.
_ENDINGS = {".lance": b"LANC", ".idx": b"LANC", ".manifest": b"LANC", ".arrow": b"ARROW1"}


class Journal:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._lock, self._path = folder, folder / f".{name}.lock", folder / f".{name}.journal"

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock, blocking=wait):
            self._finish_or_undo()
            yield

    def recover(self) -> None:
        """Deal with an interrupted commit, unless a writer holds the lock and so has done that already."""
        with suppress(OSError):
            if self._path.stat().st_size:
                with self.locked(wait=False):
                    pass

    @contextmanager
    def commit(self, table: Path) -> Iterator[None]:
        """Make the block's changes to a table durable. The lock must be held."""
        before, first = self._files(table), not self._path.exists()
        self._path.write_text(json.dumps([table.name, sorted(before)]), encoding="ascii")
        disk.sync(self._path)
        if first:
            disk.sync(self._folder)
        yield
        self._sync(table, self._files(table) - before)

    def _finish_or_undo(self) -> None:
        try:
            name, before = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):  # one that is cut short had no commit after it
            return
        table = self._folder / Path(name).with_suffix(".lance").name
        new = self._files(table).difference(before)
        if not all(_is_whole(table / file) for file in new):
            for file in sorted(new, key=lambda file: not file.endswith(".manifest")):
                (table / file).unlink()
        self._sync(table, new)

    def _sync(self, table: Path, new: set[str]) -> None:
        disk.sync_all((os.path.join(table, file) for file in new), self._folder)
        self._path.write_bytes(b"")  # should this be lost, the files are found whole

    @staticmethod
    def _files(table: Path) -> set[str]:
        return {path.removeprefix(f"{table}{os.sep}") for path in disk.files(table)}


def _is_whole(path: Path) -> bool:
    ending = _ENDINGS.get(path.suffix, b"")
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(ending)))
        return file.read() == ending and (size > 0 or path.suffix not in (".txn", ".bin"))
