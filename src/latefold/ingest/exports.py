"""Write an index's documents as JSON Lines, and add them to another index with the same metadata.

A sync would make the export each document's `source`, which would cut it off from its own file.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from .. import readers
from ..core.batches import batched, check_id, metadata_json
from ..core.text import check_text, is_blank
from ..index import LOOKUP, Index
from ..readers import Record, jsonl
from .intake import Progress, batched_by_size
from .sync import CHARACTERS_PER_COMMIT, Target
from .sync_plan import IdCollision


def write(index: Index, where: dict[str, Any] | None, lines: IO[str]) -> tuple[int, list[str]]:
    """Write a line for each document, in order of id. Returns their number, and the ids that have no text."""
    written, without_text = 0, []
    for document in filter(None, index.get_many(sorted(index.ids(where=where)), vectors=False)):
        row = {"_id": document.id, "text": document.text, "metadata": document.metadata, jsonl.EXPORT_MARK: 1}
        lines.write(json.dumps(row) + "\n")
        written += 1
        if is_blank(document.text or ""):
            without_text.append(document.id)
    return written, without_text


@dataclass
class ExportPlan:
    """The documents that some exports hold. `scan` checks them all before `add` encodes any."""

    files: list[Path]
    prefix: str = ""  # goes before every id

    documents: int = field(default=0, init=False)  # that have text
    characters: int = field(default=0, init=False)
    without_text: list[str] = field(default_factory=list, init=False)

    def scan(self) -> None:
        seen: set[str] = set()
        for path in self.files:
            with readers.errors_naming(path):
                for id, text, metadata in self._read(path):
                    metadata_json(check_id(id), metadata)
                    if id in seen:
                        raise ValueError(f"the id {id!r} is given twice; nothing was indexed")
                    seen.add(id)
                    if is_blank(text):
                        self.without_text.append(id)
                    else:
                        check_text(text, f"document {id!r}")
                        self.documents += 1
                        self.characters += len(text)

    def add(self, target: Target, progress: Progress) -> int:
        """Store the new and changed documents, and return their number. Keys that an export lacks stay."""
        for path in self.files:
            self._check_sources(target.index, path)
        indexed = 0
        records = (record for path in self.files for record in self._with_text(path))
        for batch in batched_by_size(records, CHARACTERS_PER_COMMIT):
            ids, texts = [each.id for each in batch], [each.text for each in batch]
            pairs = zip(batch, target.index.get_many(ids, vectors=False), strict=True)
            fields = [(stored.metadata if stored else {}) | each.metadata for each, stored in pairs]
            indexed += target.add(ids, texts, metadata=fields, progress=progress)
        return indexed

    def _check_sources(self, index: Index, path: Path) -> None:
        """Refuse to overwrite another source's document."""
        for batch in batched(self._with_text(path), LOOKUP):
            held = index.get_many([each.id for each in batch], vectors=False)
            for each, stored in zip(batch, held, strict=True):
                if stored and stored.metadata.get("source") != each.metadata.get("source"):
                    raise IdCollision(each.id, stored.metadata.get("source", "the index"), path)

    def _with_text(self, path: Path) -> Iterator[Record]:
        return (record for record in self._read(path) if not is_blank(record.text))

    def _read(self, path: Path) -> Iterator[Record]:
        return (record._replace(id=self.prefix + record.id) for record in jsonl.read_export(path))
