"""Converted models on disk, shared by processes. A damaged one is made again."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ..checkpoints import cache_folder

_MANIFEST = "digests.json"
_LARGE = 1 << 22  # bytes; a smaller file is hashed every time


def digest(path: Path) -> str:
    """A file's SHA-256. A large file's is remembered until the file is written to or replaced."""
    status = path.stat()
    stamp = f"{path.resolve()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    memo = cache_folder() / "digests" / _name(stamp)
    with suppress(OSError, ValueError):
        if len(known := bytes.fromhex(memo.read_text())) == 32:
            return known.hex()
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > _LARGE:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(found)
    return found


class Entry:
    """The folder for one key. It appears whole, by a rename, and never changes afterwards."""

    def __init__(self, key: str) -> None:
        self.key = key
        self._folder = cache_folder() / "models" / _name(key)

    def fetch(self, write: Callable[[Path], None]) -> Path:
        """The folder, which `write` fills unless it is there and intact."""
        if not _intact(self._folder):
            try:
                self._build(write)
            except OSError:  # a cache that is read-only or full: this process keeps a copy of its own
                self._private = tempfile.TemporaryDirectory(prefix="latefold-", ignore_cleanup_errors=True)
                self._folder = Path(self._private.name, "model")
                self._build(write)
        return self._folder

    def _build(self, write: Callable[[Path], None]) -> None:
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder.with_suffix(".lock")):
            if _intact(self._folder):  # another process was first
                return
            partial = self._folder.with_suffix(".partial")
            for stale in (partial, self._folder):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            try:
                write(partial)
                digests = {path.name: digest(path) for path in partial.iterdir()}
                (partial / _MANIFEST).write_text(json.dumps(digests))
                partial.rename(self._folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)


def _intact(folder: Path) -> bool:
    try:
        digests = json.loads((folder / _MANIFEST).read_bytes())
        return bool(digests) and all(digest(folder / name) == digests[name] for name in digests)
    except (OSError, ValueError, TypeError):
        return False


def _name(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
