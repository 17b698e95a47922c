"""The metadata keys that a document gets from its file, as against those that a user has set on it.

A note under `FILE_KEYS` lists the file's keys, and says which version of the file gave them. It is kept in
the metadata, since no other place is written with the document and survives every way of editing it.
"""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

from ..core.batches import batched
from ..core.documents import Document, Metadata
from ..index import LOOKUP, Index
from ..readers import Record
from .previews import Preview

FILE_KEYS = "latefold_file"
FACTS = ("source_folder", "source_name", "source_type", "source_modified")
RESERVED = {"source", "vectors_digest", FILE_KEYS, *FACTS}

spelling = json.JSONEncoder(sort_keys=True).encode  # for comparing, since in Python 1 equals True


def digest(text: str, size: int = 16) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def file_type(name: str) -> str:
    """The ending in lower case, without its dot or `.gz`. Empty if there is none."""
    return os.path.splitext(name.lower().removesuffix(".gz"))[1][1:]


def facts(path: str, modified: float) -> Metadata:
    """The keys by which people filter on a file."""
    folder, name = os.path.split(path)
    when = datetime.fromtimestamp(int(modified), UTC).isoformat()
    return dict(zip(FACTS, (folder, name, file_type(name) or "text", when), strict=True))


def note_of(metadata: Metadata) -> dict[str, Any]:
    """A stored document's note. One that has none, or a mangled one, gets a note that lists no keys."""
    match metadata.get(FILE_KEYS):
        case {"keys": list(keys)} if all(isinstance(key, str) for key in keys):
            return metadata[FILE_KEYS]
    return {"keys": []}


def checksum(id: str, text: str | None, metadata: Metadata, keys: list[str]) -> str:
    """Of all that a file gave a document, to show whether someone has edited that in the index."""
    given = [metadata.get(key) for key in ("source", *FACTS[:-1], *keys)]
    return digest(spelling([id, given]) + (text or ""), 8)


def is_intact(document: Document) -> bool:
    note = note_of(document.metadata)
    return note.get("checksum") == checksum(document.id, document.text, document.metadata, note["keys"])


def content_of(stored: Document) -> str:
    """A digest of what the model read for a document: its picture or its text. Empty if it read neither."""
    if preview := Preview.of(stored):
        return preview.digest.hex()
    return digest(stored.text) if stored.text and "vectors_digest" not in stored.metadata else ""


def is_unchanged(text: str, read: Metadata, stored: Document) -> bool:
    """Whether the file gives a document the text and keys that it has, whatever the file's version."""
    old, new = (
        {key: value for key, value in fields.items() if key not in (FILE_KEYS, *FACTS)}
        for fields in (stored.metadata, user_keys(stored) | read)
    )
    return text == (stored.text or "") and spelling(old) == spelling(new)


def user_keys(stored: Document | None) -> Metadata:
    """The stored metadata, without the keys that are known to have come from the file."""
    if stored is None:
        return {}
    from_file = RESERVED.union(note_of(stored.metadata)["keys"])
    return {key: value for key, value in stored.metadata.items() if key not in from_file}


def with_user_keys(index: Index, records: Iterable[Record]) -> Iterator[Record]:
    """A file's records, each with the keys that the user has set on its stored version."""
    for batch in batched(records, LOOKUP):
        held = index.get_many([each.id for each in batch], vectors=False)
        for each, stored in zip(batch, held, strict=True):
            # One that does not say which version of its file it is from has nothing new to store.
            if stored and "stamp" not in note_of(each.metadata) and is_unchanged(*each[1:], stored):
                yield each._replace(metadata=stored.metadata)
            else:
                yield each._replace(metadata=user_keys(stored) | each.metadata)
