"""What stores that live in a folder ask of the disk."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def files(folder: Path) -> Iterator[str]:
    """The paths of the files below a folder, if it exists."""
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def stats(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Less any that a writer removes meanwhile."""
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
    """Those of these files that still exist, and then the folders that lead to them from `root`."""
    listed = list(map(Path, paths))
    folders = {folder for path in listed for folder in path.parents if folder.is_relative_to(root)}
    for path in [*listed, *folders]:
        with suppress(FileNotFoundError):
            sync(path)
