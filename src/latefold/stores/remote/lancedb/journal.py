"""Commits that outlive a power cut, and writers that take turns.

Lance syncs nothing, so a power cut can leave a newest version whose files are empty or cut short. It never
rewrites a file that a version needs, though. So a writer first notes which files the table has, and syncs
the new ones afterwards. Whoever finds such a note left behind keeps the commit if its files are whole, as
they are after a mere kill, and otherwise removes them, which leaves the last version that was acknowledged.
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
    """For the tables in one folder that share a lock."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._lock, self._note = folder, folder / f".{name}.lock", folder / f".{name}.journal"

    @contextmanager
    def turn(self, *, wait: bool = True) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock, blocking=wait):
            self._settle()
            yield

    def recover(self) -> None:
        """For a reader. If a writer has the turn, it has seen to this."""
        with suppress(OSError):
            if self._note.stat().st_size:
                with self.turn(wait=False):
                    pass

    @contextmanager
    def commit(self, table: Path) -> Iterator[None]:
        """Within a turn."""
        before, first = self._files(table), not self._note.exists()
        self._note.write_text(json.dumps([table.name, sorted(before)]), encoding="ascii")
        disk.sync(self._note)
        if first:
            disk.sync(self._folder)
        yield
        self._keep(table, self._files(table) - before)

    def _settle(self) -> None:
        try:
            name, before = json.loads(self._note.read_bytes())
        except (FileNotFoundError, ValueError):  # one that is cut short had no commit after it
            return
        table = self._folder / Path(name).with_suffix(".lance").name
        new = self._files(table).difference(before)
        if not all(_is_whole(table / file) for file in new):
            for file in sorted(new, key=lambda file: not file.endswith(".manifest")):
                (table / file).unlink()
        self._keep(table, new)

    def _keep(self, table: Path, new: set[str]) -> None:
        disk.sync_all((os.path.join(table, file) for file in new), self._folder)
        self._note.write_bytes(b"")  # should this be lost, the files are found whole

    @staticmethod
    def _files(table: Path) -> set[str]:
        return {path.removeprefix(f"{table}{os.sep}") for path in disk.files(table)}


def _is_whole(path: Path) -> bool:
    ending = _ENDINGS.get(path.suffix, b"")
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(ending)))
        return file.read() == ending and (size > 0 or path.suffix not in (".txn", ".bin"))
