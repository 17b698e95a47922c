"""The first half of a sync: find the files, read them through, and note which documents each one holds.

Nothing is encoded or written here, so a bad file or a repeated id shows before the slow work starts.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import readers
from ..core.batches import check_id, metadata_json
from ..core.documents import Document, Metadata
from ..core.messages import count, shorten
from ..core.text import is_blank
from ..readers import images, vectors


@dataclass
class SyncPlan:
    """The documents that some files and folders hold. `scan` fills it in, and `sync` carries it out."""

    roots: list[Path]  # the files and folders that were named, as `readers.locate` spells them
    prefix: str = ""  # goes before every id
    columns: readers.Columns = field(default_factory=readers.Columns)
    pages: bool = False  # read PDFs and pictures as pages, for an image model
    notify: Callable[[str], None] = lambda notice: None  # is told what is skipped
    on_error: Callable[[str], None] = lambda error: None  # is told why a file cannot be read

    files: list[Path] = field(default_factory=list, init=False)  # those with text or pages to encode
    vector_files: list[Path] = field(default_factory=list, init=False)  # those with precomputed vectors
    widths: dict[Path, int] = field(default_factory=dict, init=False)  # of each such file's vectors
    failed: dict[Path, str] = field(default_factory=dict, init=False)  # unreadable files and folders, and why
    sources: dict[str, Path] = field(default_factory=dict, init=False)  # the file that holds each id
    empty: list[str] = field(default_factory=list, init=False)  # the ids with nothing to index
    characters: int = field(default=0, init=False)  # to encode; a page counts as one
    tokens: int = field(default=0, init=False)  # that are precomputed

    @property
    def documents(self) -> int:
        """How many documents the files hold, not counting empty ones."""
        return len(self.sources) - len(self.empty)

    def scan(self, track: Callable[[list[Path]], Iterable[Path]] = iter) -> None:
        """Read every file once. `track` wraps the list of files, as a progress bar does."""
        for path in track(self._without_stray_vectors(self._list_files())):
            self._scan_file(path)
        for id in self.empty:
            self.notify(f"Skipped the empty document {shorten(id)!r}")

    def records(self) -> Iterator[readers.Record]:
        """Read the texts or pages again, leaving out the empty ones."""
        return (record for path in self.files for record in self._read(path) if self._size(record.text))

    def precomputed(self, path: Path) -> Iterator[Document]:
        """Read the documents of one of `vector_files`."""
        documents = vectors.read_documents(path, self.columns)
        return (replace(each, id=self.prefix + each.id) for each in documents)

    def has_vanished(self, source: Path) -> bool:
        """Whether a file is known to be gone. One below a folder that cannot be listed may still be there."""
        return not os.path.exists(source) and self.failed.keys().isdisjoint((source, *source.parents))

    def _list_files(self) -> list[Path]:
        """Each file once: those that were named, and those of a known format in the folders named."""
        files: list[Path] = []
        others: Counter[str] = Counter()
        for root in self.roots:
            if not root.exists():
                raise ValueError(f"{shorten(root)}: no such file or folder")
            for path in readers.walk(root, self._fail) if root.is_dir() else [root]:
                if path == root or (images if self.pages else readers).is_supported(path):
                    files.append(path)
                else:
                    others[path.suffix.lower() or "no extension"] += 1
        if others:
            kinds = ", ".join(kind for kind, _ in others.most_common(5))
            self.notify(f"Passed over {count(others.total(), 'file')} in other formats ({kinds})")
        return list(dict.fromkeys(files))

    def _without_stray_vectors(self, files: list[Path]) -> list[Path]:
        """Leave out files of vectors that only happen to lie among text: any model may have made them."""
        found, kept = set(), set(self.roots)
        for path in files:
            try:
                if vectors.holds_vectors(path, self.columns):
                    found.add(path)
            except ValueError:
                found.add(path)
                kept.add(path)  # so that reading it reports the error
        if len(found) == len(files) or self.columns.vectors or not (strays := found - kept):
            return files
        self.notify(
            f"Passed over {count(len(strays), 'file')} of vectors among text, "
            f"such as {shorten(min(strays))}; name one to index it"
        )
        return [path for path in files if path not in strays]

    def _scan_file(self, path: Path) -> None:
        try:
            is_vectors = vectors.holds_vectors(path, self.columns)
            sizes = _validated(path, self._token_counts(path) if is_vectors else self._character_counts(path))
        except ValueError as error:
            self.widths.pop(path, None)
            self._fail(path, error)
            return
        if is_vectors:
            self.vector_files.append(path)
            self.tokens += sum(sizes.values())
        else:
            self.files.append(path)
            self.characters += sum(sizes.values())
        for id, size in sizes.items():
            if id in self.sources:
                raise id_collision(id, self.sources[id], path)
            self.sources[id] = path
            if not size:
                self.empty.append(id)
        if not sizes:
            self.notify(f"Found no documents in {shorten(path)}")

    def _fail(self, path: Path, error: ValueError) -> None:
        self.on_error(shorten(error))
        self.failed[path] = str(error).removeprefix(f"{path}: ")

    def _character_counts(self, path: Path) -> Iterator[tuple[str, int, Metadata]]:
        return ((id, self._size(text), fields) for id, text, fields in self._read(path))

    def _token_counts(self, path: Path) -> Iterator[tuple[str, int, Metadata]]:
        for document in self.precomputed(path):
            tokens = 0
            for passage in document.passages:
                tokens, self.widths[path] = passage.vectors.shape
            yield document.id, tokens, document.metadata

    def _size(self, text: str) -> int:
        return 1 if self.pages else 0 if is_blank(text) else len(text)

    def _read(self, path: Path) -> Iterator[readers.Record]:
        records = images.read(path) if self.pages else readers.read(path, self.columns)
        return (record._replace(id=self.prefix + record.id) for record in records)


def _validated(path: Path, documents: Iterator[tuple[str, int, Metadata]]) -> dict[str, int]:
    """Each document's size, by id. Ids and metadata that the index would refuse later are refused now."""
    sizes: dict[str, int] = {}
    for id, size, metadata in documents:
        if id in sizes:
            raise ValueError(f"{path}: it holds the id {id!r} twice; give each document its own")
        with readers.errors_naming(path):
            metadata_json(check_id(id), metadata)
        sizes[id] = size
    return sizes


def id_collision(id: str, first: object, second: Path) -> ValueError:
    return ValueError(
        f"the id {id!r} is in both {shorten(first)} and {shorten(second)}; nothing was indexed. "
        "Index the second with --prefix to keep both, or delete the first's documents. "
        "Tables can do without their ids: --id-column ''"
    )
