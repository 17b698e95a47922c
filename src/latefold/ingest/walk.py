"""List the files below a folder, less the hidden ones and those that a .gitignore or the user excludes."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from ..stores.local.catalog import NAME as CATALOG

GITIGNORE = ".gitignore"
_TOOL_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
_COLLECTIONS = (".jsonl", ".jsonl.gz", ".csv", ".tsv", ".parquet", ".npz")
_BEIR_CORPUS = {"collection.tsv", *(f"corpus{end}" for end in _COLLECTIONS)}  # ColBERT's layout too
_BEIR_OTHERS = {"qrels", *(name + end for name in ("queries", "qrels") for end in _COLLECTIONS)}


class Rules(NamedTuple):
    """Patterns in .gitignore's syntax, for the paths below one folder."""

    start: int  # where, in such a path, the part below the folder starts
    patterns: GitIgnoreSpec

    @classmethod
    def of(cls, folder: str, lines: Iterable[str]) -> "Rules":
        return cls(len(os.path.join(folder, "")), GitIgnoreSpec.from_lines(lines))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~")


def _matches(rules: Sequence[Rules], path: str) -> bool:
    """As in git, the innermost folder's patterns come first. A folder's path ends in a separator."""
    for start, patterns in reversed(rules):
        if (verdict := patterns.check_file(path[start:]).include) is not None:
            return verdict
    return False


def _gitignore(folder: str) -> list[Rules]:
    if not os.path.isfile(path := os.path.join(folder, GITIGNORE)):
        return []
    valid = []
    for line in Path(path).read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError):  # git also passes over a pattern that it cannot parse
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return [Rules.of(folder, valid)]


def _inherited(root: str) -> list[Rules]:
    """The .gitignore files above a folder, in its repository. None hold if they ignore the folder itself."""
    folders = [Path(root), *Path(root).parents]
    top = next((depth for depth, each in enumerate(folders) if os.path.exists(each / ".git")), 0)
    rules = [each for folder in folders[top:0:-1] for each in _gitignore(str(folder))]
    return [] if _matches(rules, root + os.sep) else rules


@dataclass
class Walk:
    """Walks folders, and notes what it met on the way."""

    apart: Container[str]  # paths to pass by, since they are walked on their own
    on_error: Callable[[str, OSError], None]  # is told of each folder that cannot be listed

    folders: list[str] = field(default_factory=list, init=False)  # that were listed
    excluded: list[str] = field(default_factory=list, init=False)  # files and folders

    def files(self, root: str, exclude: Sequence[Rules]) -> Iterator[os.DirEntry[str]]:
        """The files in a fixed order, with broken links among them. Links to folders are not followed."""
        return self._files(root, exclude, None)

    def _files(
        self, folder: str, exclude: Sequence[Rules], above: list[Rules] | None
    ) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
            ignore = (_inherited(folder) if above is None else above) + _gitignore(folder)
        except OSError as error:
            return self.on_error(folder, error)
        if CATALOG in entries:
            return
        self.folders.append(folder)
        left_out = _TOOL_FOLDERS if _BEIR_CORPUS.isdisjoint(entries) else _TOOL_FOLDERS | _BEIR_OTHERS
        for name, entry in sorted(entries.items()):
            if is_hidden(name) or name in left_out or entry.path in self.apart:
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            path = entry.path + os.sep * is_folder
            if _matches(exclude, path) or _matches(ignore, path):
                self.excluded.append(entry.path)
            elif is_folder:
                yield from self._files(entry.path, exclude, ignore)
            elif entry.is_file(follow_symlinks=False) or os.path.isfile(path) or not os.path.exists(path):
                yield entry
