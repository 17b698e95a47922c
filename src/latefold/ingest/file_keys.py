"""Tell the metadata keys that a file gave from those that the user set, so that indexing again keeps those.

The note of a file's keys is itself metadata, since nothing else survives every way of editing a document.
"""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ..core.documents import Document, Metadata
from ..readers import Record

if TYPE_CHECKING:
    from ..index import Index

NOTE = "latefold_file"
_OURS = {"source", "vectors_digest", NOTE}

T = TypeVar("T", Record, Document)


def user_keys(stored: Metadata) -> Metadata:
    """Whatever is not known to have come from the file."""
    match stored.get(NOTE):
        case {"keys": list(noted)}:
            given = _OURS.union(map(str, noted))
        case _:
            given = _OURS
    return {key: value for key, value in stored.items() if key not in given}


def merged(id: str, read: Metadata, stored: Metadata) -> Metadata:
    """What a file gives now, with the user's keys from the stored document."""
    fields = read | {key: value for key, value in user_keys(stored).items() if key not in read}
    fields.pop(NOTE, None)
    keys = read.keys() - _OURS
    if id.endswith(f"#page={read.get('page')}"):  # this id will always be given this key
        keys.discard("page")
    spelling = partial(json.dumps, sort_keys=True)  # to Python alone, 1 equals True
    if not keys or spelling(fields) == spelling(stored):  # a note is not worth encoding a document again
        return fields
    return fields | {NOTE: {"keys": sorted(keys)}}


def with_user_keys(index: "Index", documents: Iterable[T]) -> Iterator[T]:
    """A file's documents, with `merged` metadata."""
    from ..core.batches import batched
    from ..index import LOOKUP

    for run in batched(documents, LOOKUP):
        for each, stored in zip(run, index.get_many([each.id for each in run], vectors=False), strict=True):
            fields = merged(each.id, each.metadata, stored.metadata if stored else {})
            if isinstance(each, Record):
                yield Record(each.id, each.text, fields)
            else:
                yield Document(each.id, each.passages, fields)
