"""The first step of a sync: find the files, and tell which of them must be read. None is read through."""

import os
import time
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from .. import readers
from ..core.messages import count, shorten
from ..index import Index
from ..readers import images, vectors
from . import sources
from .file_keys import file_type
from .holdings import Holdings
from .secret_files import has_secret_name
from .source_file import SourceFile
from .sources import nearest
from .sync_report import SyncReport
from .walk import Walk

# Seconds between the times that a file system can record: the kernel's tick, or FAT's.
_TICK, _COARSE_TICK = 0.02, 2


class Survey:
    """The files at the `named` paths or, with none, at all that the index remembers.

    `index` is None if there is none yet. `options` are those that `sources.given` returns. With `pages`,
    the files are PDFs and pictures for an image model.
    """

    def __init__(
        self, index: Index | None, named: list[str], options: dict[str, Any], *, pages: bool, prune: bool
    ) -> None:
        self.index, self.named, self.pages, self.prune = index, set(named), pages, prune
        self.report = SyncReport()
        self.sources = index.sources if index is not None else {}
        self.remembered = deepcopy(self.sources)  # without this run's options
        if not named and not self.sources:
            raise ValueError("this index remembers no files or folders yet: name some")
        below = [path for path in self.sources if not named or nearest(path, self.named)]
        self.roots = dict.fromkeys([*named, *below])
        for root in self.roots:
            remembered = self.sources.get(root, {})
            if root not in self.named and nearest(os.path.dirname(root), self.roots):
                continue  # it inherits the options
            self.sources[root] = sources.updated(remembered, options)
        self.held = Holdings(index, self.roots)

        self.changed: list[SourceFile] = []
        self.unchanged: dict[str, list[str]] = {}  # each such file's ids
        self.scans: list[SourceFile] = []  # known to have no text
        self.left_out: set[str] = set()  # files and folders that are there, but no longer to be indexed
        self.absent: set[str] = set()  # roots whose files may be back, as those of an unmounted disk
        self.walk = Walk(self.roots, self.fail)
        self._sort([file for root in self.roots for file in self._files(root)])
        singles = (os.path.dirname(root) for root in self.roots if not os.path.isdir(root))
        self.report.folders = [*self.walk.folders, *filter(os.path.isdir, singles)]
        self.report.excluded = self.walk.excluded
        self.left_out.update(self.walk.excluded, self.report.secrets)
        if self.changed:  # or an edit just after the reading could leave a file's stamp as it is
            is_coarse = any(file.stat.st_ctime_ns % 10**9 == 0 for file in self.changed)
            time.sleep(_COARSE_TICK if is_coarse else _TICK)

    def fail(self, path: str, error: Exception) -> None:
        self.report.failed[path] = (getattr(error, "strerror", None) or str(error)).removeprefix(f"{path}: ")

    def has_left(self, path: str) -> bool:
        """Whether a file is known to be gone from the roots, or is now left out of them."""
        if not nearest(path, self.roots) or nearest(path, self.absent) or nearest(path, self.report.failed):
            return False
        if path not in self.roots and nearest(path, self.left_out):
            root = nearest(path, self.roots)
            if not (root and nearest(root, self.left_out)):  # a named folder counts though it is excluded
                return True
        return is_gone(path)

    def _files(self, root: str) -> Iterator[tuple[SourceFile, bool]]:
        """Each file of a root, and whether it is a link."""
        choices = sources.choices_for(root, self.sources)
        if _is_void(root):
            self._note_void(root)
        if os.path.isdir(root):
            entries = self.walk.files(root, sources.exclusions_for(root, self.sources))
            found = [(entry.path, entry.is_symlink()) for entry in entries]
        else:
            found = [] if is_gone(root) else [(root, os.path.islink(root))]
        for path, is_link in found:
            names = [path, os.path.realpath(path)] if is_link else [path]
            if path != root and any(has_secret_name(os.path.basename(name)) for name in names):
                self.report.secrets.append(path)
                continue
            try:
                yield SourceFile(path, os.stat(path), choices), is_link
            except OSError as error:
                if path == root or (self._is_supported(path) and not is_gone(path)):
                    self.fail(path, error)

    def _note_void(self, root: str) -> None:
        """A root is missing or empty. An unmounted disk looks the same, so only naming it prunes it."""
        below = os.path.join(root, "")
        holds = root in self.held.by_source or any(each.startswith(below) for each in self.held.by_source)
        if root in self.named:
            if is_gone(root) and not (holds or root in self.remembered):
                raise ValueError(f"{shorten(root)}: no such file or folder")
            if self.prune:
                return
            if is_gone(root):
                raise ValueError(f"{shorten(root)}: no such file or folder; prune it to delete its documents")
        elif root in self.held.by_source and not _is_void(os.path.dirname(root)):
            return  # a file, gone from a folder that is still there
        if holds:
            self.absent.add(root)
            self.report.missing.append(root)

    def _is_supported(self, path: str) -> bool:
        return (images if self.pages else readers).is_supported(Path(path))

    def _sort(self, found: list[tuple[SourceFile, bool]]) -> None:
        """Of several links to one file, take the one that the index has, or else the file itself."""
        scans = {stamp for root in self.roots for stamp in self.sources[root].get("scans", "").split()}
        taken, changed = set(), set()
        for file, _ in sorted(found, key=lambda each: (each[0].path not in self.held.by_source, each[1])):
            ids, is_scan = self.held.current(file), file.stamp in scans
            if not (ids or is_scan or file.path in self.roots or self._is_supported(file.path)):
                ending = file_type(os.path.basename(file.path))
                self.report.passed_over[f".{ending}" if ending else "no ending"] += 1
                continue
            if (
                identity := (file.stat.st_dev, file.stat.st_ino or file.path, file.choices.spelling)
            ) in taken:
                self.left_out.add(file.path)
                continue
            taken.add(identity)
            if ids:
                self.unchanged[file.path] = ids
            elif is_scan:
                self.scans.append(file)
            else:
                changed.add(file)
        self.changed = self._without_stray_vectors([file for file, _ in found if file in changed])

    def _without_stray_vectors(self, files: list[SourceFile]) -> list[SourceFile]:
        """Leave out files of vectors that only happen to lie among text: any model may have made them."""
        found, strays = set(self.held.precomputed), set()
        for file in files:
            try:
                if vectors.holds_vectors(Path(file.path), file.choices.columns):
                    if not (file.path in found or file.path in self.roots or file.choices.columns.vectors):
                        strays.add(file.path)
                    found.add(file.path)
            except (ValueError, ImportError):  # reading it reports the error
                found.add(file.path)
        if not strays or found.issuperset([*self.unchanged, *(file.path for file in files)]):
            return files
        self.report.warnings.append(
            f"Passed over {count(len(strays), 'file')} of vectors among text, "
            f"such as {shorten(min(strays))}; name one to index it"
        )
        return [file for file in files if file.path not in strays]


def is_gone(path: str) -> bool:
    """Whether nothing has this path. One that cannot be looked at may still be there."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _is_void(path: str) -> bool:
    """Whether it is gone, or is an empty folder."""
    try:
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except OSError:
        return is_gone(path)
