"""A file as a sync found it, and the documents that it gives."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .. import readers
from ..core.batches import check_id, metadata_json
from ..core.documents import Document, Metadata
from ..core.text import check_text, is_blank
from ..readers import PlainText, Record, images, vectors
from . import previews
from .file_keys import FACTS, FILE_KEYS, RESERVED, checksum, digest, facts
from .sources import Choices

_READERS = 1  # raise it when a reader gives other documents than it did, so that files are read again


@dataclass(eq=False)
class SourceFile:
    """Its methods raise a ValueError that names it, if it is unreadable or the index would refuse a part."""

    path: str
    stat: os.stat_result
    choices: Choices
    documents: int = 0  # that it holds, less the empty ones; known once it has been read through
    qualified: bool = False  # its own ids go after its path, since another file has some of them

    @cached_property
    def stamp(self) -> str:
        """Changes if reading it again could give other documents.

        As git does, it counts the time of the last change of status, which no program can set back.
        """
        stat = self.stat
        version = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino, _READERS
        return digest(f"{self.path}{version}{self.choices.spelling}", 8)

    @cached_property
    def facts(self) -> Metadata:
        return facts(self.path, self.stat.st_mtime)

    @property
    def id_stem(self) -> str:
        """What its ids start with, if they are qualified."""
        return f"{self.choices.prefix}{self.path}#id="

    @property
    def version(self) -> Metadata:
        """The part of a document's note that all of this file's documents share."""
        identity = {"inode": str(self.stat.st_ino), "time": str(self.stat.st_mtime_ns)}
        return {"stamp": self.stamp, "documents": self.documents} | identity

    def texts(self) -> Iterator[Record]:
        """Its documents, with "" as the text of an empty one."""
        for record in readers.read(Path(self.path), self.choices.columns):
            yield self._described(record, None)

    def pages(self) -> Iterator[Record]:
        for record in images.read(Path(self.path)):
            yield self._described(record, previews.digest(images.draw(record)).hex())

    def precomputed(self) -> Iterator[Document]:
        for each in vectors.read_documents(Path(self.path), self.choices.columns):
            id, _, metadata = self._described(Record(each.id, each.text or "", each.metadata), "")
            yield Document(id, each.passages, metadata)

    def stamped(self, metadata: Metadata) -> Metadata:
        """The metadata of one of its documents, as it is to be stored."""
        return metadata | {FILE_KEYS: metadata[FILE_KEYS] | self.version}

    def _described(self, record: Record, content: str | None) -> Record:
        """With its full id and metadata. `content` stands for what the model reads, if that is not text."""
        qualify = self.qualified and not record.id.startswith(self.path)
        id, text = (self.id_stem if qualify else self.choices.prefix) + record.id, record.text
        if content != "" and is_blank(text):
            text = ""
        with readers.errors_naming(Path(self.path)):
            if text and content is None:
                check_text(text, f"document {id!r}")
            own = {f"original_{key}" if key in FACTS else key: each for key, each in record.metadata.items()}
            fields = json.loads(metadata_json(check_id(id), own | self.choices.metadata | self.facts))
        keys = sorted(fields.keys() - RESERVED)
        fields[FILE_KEYS] = {
            "keys": keys,
            "content": digest(text) if content is None else content,
            "checksum": checksum(id, text, fields, keys),
        }
        if content is None and isinstance(text, PlainText):
            fields[FILE_KEYS]["plain"] = True  # unlike the text's type, the note survives Ray and an export
        return Record(id, text, fields)
