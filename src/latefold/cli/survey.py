"""What the files given to `index` hold, and how that compares with what the index holds."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import readers
from ..core.documents import Document, Metadata
from ..core.text import is_blank
from ..readers import images, vectors
from . import options, precomputed, terminal
from .terminal import count, short

if TYPE_CHECKING:
    from ..index import Index


@dataclass
class Survey:
    """What the files hold. They are read through once before any is encoded, so that faults show early."""

    prefix: str
    columns: readers.Columns
    pages: bool = False  # for an image model; a page then counts as one character
    files: list[Path] = field(default_factory=list)
    vector_files: list[Path] = field(default_factory=list)
    widths: dict[Path, int] = field(default_factory=dict)
    failed: dict[Path, str] = field(default_factory=dict)
    sources: dict[str, Path] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)
    characters: int = 0
    tokens: int = 0

    def add(self, path: Path) -> None:
        try:
            is_vectors = vectors.holds_vectors(path, self.columns)
            sizes = _checked(path, self._tokens(path) if is_vectors else self._characters(path))
        except ValueError as error:
            self.widths.pop(path, None)
            self.fail(path, error)
            return
        if is_vectors:
            self.vector_files.append(path)
            self.tokens += sum(sizes.values())
        else:
            self.files.append(path)
            self.characters += sum(sizes.values())
        for id, size in sizes.items():
            if id in self.sources:
                raise _collision(id, self.sources[id], path)
            self.sources[id] = path
            if not size:
                self.empty.append(id)
        if not sizes:
            terminal.warn(f"Found no documents in {short(str(path))}")

    def fail(self, path: Path, error: ValueError) -> None:
        terminal.fail(short(str(error)))
        self.failed[path] = str(error).removeprefix(f"{path}: ")

    def documents(self, path: Path) -> Iterator[Document]:
        return (
            replace(each, id=self.prefix + each.id) for each in vectors.read_documents(path, self.columns)
        )

    def _characters(self, path: Path) -> Iterator[tuple[str, int, Metadata]]:
        return ((id, self._size(text), fields) for id, text, fields in self._read(path))

    def _size(self, text: str) -> int:
        return 1 if self.pages else 0 if is_blank(text) else len(text)

    def _tokens(self, path: Path) -> Iterator[tuple[str, int, Metadata]]:
        for document in self.documents(path):
            tokens = 0
            for passage in document.passages:
                tokens, self.widths[path] = passage.vectors.shape
            yield document.id, tokens, document.metadata

    def records(self) -> Iterator[readers.Record]:
        return (record for path in self.files for record in self._read(path) if self._size(record.text))

    def _read(self, path: Path) -> Iterator[readers.Record]:
        records = images.read(path) if self.pages else readers.read(path, self.columns)
        return (record._replace(id=self.prefix + record.id) for record in records)


def _checked(path: Path, documents: Iterator[tuple[str, int, Metadata]]) -> dict[str, int]:
    """Sizes by id, having refused now what the index would refuse halfway through the run."""
    from ..core.batches import check_id, metadata_json

    sizes: dict[str, int] = {}
    for id, size, metadata in documents:
        if id in sizes:
            raise ValueError(f"{path}: it holds the id {id!r} twice; give each document its own")
        with readers.faults_named(path):
            metadata_json(check_id(id), metadata)
        sizes[id] = size
    return sizes


def list_files(roots: list[Path], survey: Survey) -> list[Path]:
    """Each file once: those named, and those of a known format in the folders named."""
    files: list[Path] = []
    others: Counter[str] = Counter()
    for root in roots:
        if not root.exists():
            raise ValueError(f"{short(str(root))}: no such file or folder")
        for path in readers.walk(root, survey.fail) if root.is_dir() else [root]:
            if path == root or (images if survey.pages else readers).is_supported(path):
                files.append(path)
            else:
                others[path.suffix.lower() or "no extension"] += 1
    if others:
        kinds = ", ".join(kind for kind, _ in others.most_common(5))
        terminal.warn(f"Passed over {count(others.total(), 'file')} in other formats ({kinds})")
    return precomputed.without_strays(list(dict.fromkeys(files)), set(roots), survey.columns)


def refuse_overwrites(index: "Index", survey: Survey, pruned: list[Path]) -> None:
    """Refuse an id that another source holds, unless it has moved from one that is being pruned."""
    read = {*survey.files, *survey.vector_files}
    held = index.get_many(survey.sources, vectors=False)
    for (id, path), stored in zip(survey.sources.items(), held, strict=True):
        if stored is not None and (old := stored.metadata.get("source", "the index")) != str(path):
            if "source" not in stored.metadata and f"{id}#".startswith(f"{survey.prefix}{path}#"):
                continue  # the file's own document, whose metadata the user has replaced
            source = Path(str(old))
            if not (any(map(source.is_relative_to, pruned)) and (source in read or _is_lost(source, survey))):
                raise _collision(id, old, path)


def missing(index: "Index", roots: list[Path], survey: Survey) -> tuple[list[str], list[str]]:
    """Ids from these paths that no file holds now: numbered pages and rows of files read, and the rest."""
    read, stale, gone = {*survey.files, *survey.vector_files}, [], []
    under = {id for root in roots for id in index.ids(where=options.under(root))}
    absent = [id for id in under if id.startswith(survey.prefix) and id not in survey.sources]
    for stored in filter(None, index.get_many(absent, vectors=False)):
        source = Path(str(stored.metadata["source"]))
        if source in read and stored.id.startswith(f"{survey.prefix}{source}#"):
            stale.append(stored.id)
        elif source in read or _is_lost(source, survey):
            gone.append(stored.id)
    return stale, gone


def _is_lost(source: Path, survey: Survey) -> bool:
    """A file that is there but was not read, being broken, hidden or locked away, keeps its documents."""
    return not os.path.exists(source) and not any(path in survey.failed for path in (source, *source.parents))


def _collision(id: str, first: object, second: Path) -> ValueError:
    return ValueError(
        f"the id {id!r} is in both {short(str(first))} and {short(str(second))}; nothing was indexed. "
        "Index the second with --prefix to keep both, or delete the first's documents. "
        "Tables can do without their ids: --id-column ''"
    )
