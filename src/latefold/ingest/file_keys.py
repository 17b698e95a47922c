"""Keep the metadata keys that a user has set on a document when its file is indexed again.

To tell them from the file's own keys, those are listed in the metadata, under `FILE_KEYS`. No other place
survives every way of editing a document.
"""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

from ..core.batches import batched
from ..core.documents import Document, Metadata
from ..index import LOOKUP, Index
from ..readers import Record

FILE_KEYS = "latefold_file"
_RESERVED = {"source", "vectors_digest", FILE_KEYS}

T = TypeVar("T", Record, Document)


def with_user_keys(index: Index, documents: Iterable[T]) -> Iterator[T]:
    """A file's documents, each with the keys that the user has set on its stored version."""
    for batch in batched(documents, LOOKUP):
        held = index.get_many([each.id for each in batch], vectors=False)
        for each, stored in zip(batch, held, strict=True):
            fields = _merged(each.id, each.metadata, stored.metadata if stored else {})
            if isinstance(each, Record):
                yield Record(each.id, each.text, fields)
            else:
                yield Document(each.id, each.passages, fields)


def _user_keys(stored: Metadata) -> Metadata:
    """The stored metadata, without the keys that are known to have come from the file."""
    match stored.get(FILE_KEYS):
        case {"keys": list(listed)}:
            from_file = _RESERVED.union(map(str, listed))
        case _:
            from_file = _RESERVED
    return {key: value for key, value in stored.items() if key not in from_file}


def _merged(id: str, read: Metadata, stored: Metadata) -> Metadata:
    """The metadata that the file gives now, the user's keys, and the list of the file's keys."""
    fields = read | {key: value for key, value in _user_keys(stored).items() if key not in read}
    fields.pop(FILE_KEYS, None)
    keys = read.keys() - _RESERVED
    if id.endswith(f"#page={read.get('page')}"):  # the file always sets this key, so it needs no listing
        keys.discard("page")
    as_json = partial(json.dumps, sort_keys=True)  # compared as JSON, since in Python 1 equals True
    if not keys or as_json(fields) == as_json(stored):  # the list alone is not worth a write
        return fields
    return fields | {FILE_KEYS: {"keys": sorted(keys)}}
