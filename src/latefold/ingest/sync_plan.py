"""The second step of a sync: read each changed file once, and set its documents aside in a temporary file.

Nothing is encoded or written to the index here, so a bad file or a repeated id shows before the slow work.
"""

import os
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from .. import readers
from ..core.batches import batched
from ..core.documents import Document
from ..core.messages import shorten
from ..index import LOOKUP
from ..readers import Record, vectors
from .file_keys import FILE_KEYS, note_of
from .secret_files import is_private_key
from .source_file import SourceFile
from .survey import Survey, is_gone

# Is told a step's name, how much of it is done, and how much there is.
StepProgress = Callable[[str, int, int], None]
_IN_MEMORY = 1 << 24  # bytes of documents, past which they go to disk


class Entry(NamedTuple):
    """What a plan keeps in memory of a document."""

    file: SourceFile
    content: str  # a digest of what the model reads
    size: int  # in characters, or precomputed tokens; a page counts as one, and an empty document as none


class IdCollision(ValueError):
    def __init__(self, id: str, first: object, second: object) -> None:
        super().__init__(
            f"the id {id!r} is in both {shorten(first)} and {shorten(second)}. To keep both, give the second "
            "a prefix, or choose '' as a table's column of ids; or else delete or prune the first's documents"
        )


class SyncPlan:
    """The documents of a survey's changed files. Close it after use."""

    def __init__(self, survey: Survey, progress: StepProgress | None = None) -> None:
        self.progress: StepProgress = progress or (lambda *_: None)
        self.survey, self.report = survey, survey.report
        self.entries: dict[str, Entry] = {}  # by id
        self.files: dict[SourceFile, int] = {}  # with text or pages, and where each starts in the spool
        self.vector_files: dict[SourceFile, int] = {}  # with precomputed vectors, and their width
        self.scans = list(survey.scans)
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        try:
            self._read_files()
        except BaseException:
            self.close()
            raise

    @property
    def documents(self) -> int:
        """How many documents the changed files hold, not counting empty ones."""
        return sum(file.documents for file in (*self.files, *self.vector_files))

    def records(self, ids: Collection[str]) -> Iterator[Record]:
        """The texts or pages with these ids, in the files' order. Finish one call before the next."""
        chosen = {self.entries[id].file for id in ids}
        for file in filter(chosen.__contains__, self.files):
            self._spool.seek(self.files[file])
            for record in (pickle.load(self._spool) for _ in range(file.documents)):
                if record.id in ids:
                    yield record._replace(metadata=file.stamped(record.metadata))

    def close(self) -> None:
        self._spool.close()

    def _read_files(self) -> None:
        """Read the files. One that cannot be indexed whole is left out, and goes into the report."""
        files, entries = self.survey.changed, {}
        for done, file in enumerate(files):
            self.progress("Reading", done, len(files))
            held = self.survey.held.by_source.get(file.path, ())
            file.qualified = any(each.id.startswith(file.id_stem) for each in held)
            if (own := self._try_reading(file)) is not None:
                entries[file] = own
        self.progress("Reading", len(files), len(files))
        self._claim_ids(entries)
        self.report.empty = [id for id, entry in self.entries.items() if not entry.size]

    def _try_reading(self, file: SourceFile) -> dict[str, Entry] | None:
        try:
            return self._read(file)
        except readers.NoText:
            self.scans.append(file)
            self.report.no_text.append(file.path)
            return {}
        except (ValueError, ImportError) as error:
            self._drop(file, error)
            return None

    def _drop(self, file: SourceFile, error: Exception) -> None:
        self.files.pop(file, None)
        self.vector_files.pop(file, None)
        self.survey.fail(file.path, error)

    def _read(self, file: SourceFile) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        is_vectors = vectors.holds_vectors(Path(file.path), file.choices.columns)
        for id, entry in self._precomputed(file) if is_vectors else self._spooled(file):
            if entries.setdefault(id, entry) is not entry:
                raise ValueError(f"it holds the id {id!r} twice; give each document its own")
        file.documents = sum(entry.size > 0 for entry in entries.values())
        return entries

    def _precomputed(self, file: SourceFile) -> Iterator[tuple[str, Entry]]:
        self.vector_files[file] = 0
        for document in file.precomputed():
            tokens = 0
            for passage in document.passages:
                tokens, self.vector_files[file] = passage.vectors.shape
            yield document.id, Entry(file, "", tokens)

    def _spooled(self, file: SourceFile) -> Iterator[tuple[str, Entry]]:
        pages = self.survey.pages
        self.files[file] = self._spool.tell()
        for number, record in enumerate(file.pages() if pages else file.texts()):
            if not number and file.path not in self.survey.roots and is_private_key(record.text):
                del self.files[file]
                self.report.secrets.append(file.path)
                self.survey.left_out.add(file.path)
                return
            if size := 1 if pages else len(record.text):
                pickle.dump(record, self._spool)
            yield record.id, Entry(file, record.metadata[FILE_KEYS]["content"], size)

    def _claim_ids(self, entries: dict[SourceFile, dict[str, Entry]]) -> None:
        """Give each id to one file. Of two that clash, a new one gets ids that start with its path."""
        survey, by_path = self.survey, {file.path: own for file, own in entries.items()}
        for file in sorted(entries, key=lambda file: file.path not in survey.held.by_source):
            own = entries[file]
            if clash := self._clash(own, by_path):
                id, other = clash
                error = IdCollision(id, other, file.path)
                if file.path in survey.named:
                    raise error
                # A file's ids never change, and one that replaces a lost file is to get that one's.
                if file.path in survey.held.by_source or survey.has_left(other):
                    self._drop(file, error)
                    continue
                file.qualified = True
                if not (own := self._try_reading(file) or {}):
                    continue
                self.report.warnings.append(
                    f"{shorten(file.path)} shares the id {id!r} with {shorten(other)}, so its documents "
                    "have ids of the form PATH#id=ID"
                )
            self.entries |= own

    def _clash(self, own: dict[str, Entry], by_path: dict[str, dict[str, Entry]]) -> tuple[str, str] | None:
        """One of a file's ids that another source has, and that source."""
        for id in filter(self.entries.__contains__, own):
            return id, self.entries[id].file.path
        for stored in self._stored(own):
            if not self._may_replace(stored, own[stored.id], by_path):
                return stored.id, str(stored.metadata.get("source", "the index"))
        return None

    def _stored(self, entries: dict[str, Entry]) -> Iterator[Document]:
        """The stored documents with these ids, except those known to come from the same file."""
        if (index := self.survey.index) is None or not entries:
            return
        file = next(iter(entries.values())).file
        own = {held.id for held in self.survey.held.by_source.get(file.path, ())}
        # An id that is made of the file's path is its own, whatever metadata the user has put under it.
        stem = f"{file.choices.prefix}{file.path}#"
        others = (id for id in entries if id not in own and not f"{id}#".startswith(stem))
        for ids in batched(others, LOOKUP):
            yield from filter(None, index.get_many(ids, vectors=False))

    def _may_replace(self, stored: Document, entry: Entry, by_path: dict[str, dict[str, Entry]]) -> bool:
        """Whether another source has given up this id, and its document may go."""
        if not isinstance(source := stored.metadata.get("source"), str):
            return False
        if is_renamed(stored, entry.file):
            return True
        has_left = stored.id not in by_path[source] if source in by_path else self.survey.has_left(source)
        return has_left and (self.survey.prune or note_of(stored.metadata).get("content") == entry.content)


def is_renamed(stored: Document, file: SourceFile) -> bool:
    """Whether this very file gave the document, under a path that is now gone."""
    source, note = stored.metadata.get("source"), note_of(stored.metadata)
    # A new file may get a deleted one's inode, and within the same second, but not its very time.
    is_same = all(note.get(key) == file.version[key] for key in ("inode", "time"))
    return is_same and isinstance(source, str) and os.path.isabs(source) and is_gone(source)
