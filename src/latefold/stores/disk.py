"""File system helpers for the stores that live in a folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Identity = tuple[int, int]  # a device and an inode, which no other file gets while this one is held open


class Replaced(OSError):
    """The path leads to another index now, or to none."""

    def __str__(self) -> str:
        return f"the index at {self.args[0]} was replaced or removed during this call: repeat the call"


def identity(path: str | Path) -> Identity | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def pinned(folder: Path) -> Iterator[Path]:
    """A path that leads to this folder even if it is moved. Only Linux has one: elsewhere, its real path."""
    if not os.path.isdir("/proc/self/fd"):
        yield folder.resolve(strict=True)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def files(folder: Path) -> Iterator[str]:
    """The paths of the files below a folder, if it exists."""
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def stats(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The path and status of each file below a folder, skipping any that a writer removes meanwhile."""
    for path in files(folder):
        with suppress(FileNotFoundError):
            yield path, os.stat(path)


def size(folder: Path) -> int:
    return sum(stat.st_size for _, stat in stats(folder))


def sync(path: Path) -> None:
    if os.name == "posix" or path.is_file():  # Windows cannot open a folder, and need not sync one
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_all(paths: Iterable[str], root: Path) -> None:
    """Sync the files that still exist, and then the folders that lead to them from `root`."""
    listed = list(map(Path, paths))
    folders = {folder for path in listed for folder in path.parents if folder.is_relative_to(root)}
    for path in [*listed, *folders]:
        with suppress(FileNotFoundError):
            sync(path)
