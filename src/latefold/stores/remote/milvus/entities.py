"""A row as a Milvus entity. There is no type for bytes and strings are short, so a blob is an array of them.

An entity past the 5 MiB that Milvus's log takes in one message stalls every later write to its channel. So a
large row's blobs are stored in pieces in the state collection, under a name that is never used twice, and
each of its fields holds only a pointer to that name.
"""

import secrets
from collections.abc import Callable
from typing import Any

from pybase64 import b64decode, b64encode
from pymilvus import DataType, FieldSchema

from ..driver import MAX_TERMS, Field, Row
from ..limits import cut
from .client import KEY, MAX_VARCHAR, TERMS, VECTOR
from .state_collection import StateCollection

_FIELDS: tuple[Field, ...] = ("record", "label", "text")
_MAX_BLOBS = 3 << 20  # in one entity: 4 MiB as base64, which leaves room for the longest vector and the terms
_POINTER = "*"  # not in base64


def schema() -> list[FieldSchema]:
    blob = {"max_capacity": 4096, "max_length": MAX_VARCHAR, "mmap_enabled": True}
    return [
        FieldSchema(TERMS, DataType.ARRAY, element_type=DataType.INT64, max_capacity=MAX_TERMS),
        *(FieldSchema(field, DataType.ARRAY, element_type=DataType.VARCHAR, **blob) for field in _FIELDS),
    ]


def entity(row: Row, generation: str, state: StateCollection) -> dict[str, Any]:
    """What to upsert for this row. A large one's pieces are stored first."""
    blobs: dict[str, Any]
    if sum(len(getattr(row, field)) for field in _FIELDS) > _MAX_BLOBS:
        name = f"{generation}/{secrets.token_hex(8)}"
        for field in _FIELDS:
            state.put_blob(generation, f"{name}/{field}", getattr(row, field))
        blobs = {field: [_POINTER + name] for field in _FIELDS}
    else:
        blobs = {
            field: cut(b64encode(getattr(row, field)).decode(), MAX_VARCHAR) or [""] for field in _FIELDS
        }
    return {KEY: row.key, VECTOR: row.vector, TERMS: row.terms, **blobs}


def pointer(stored: str) -> str | None:
    """The name that a field, or its first string, points to."""
    return stored[1:] if stored.startswith(_POINTER) else None


def read_field(found: dict[str, Any], field: Field, read_blob: Callable[[str], bytes]) -> bytes:
    stored = "".join(found[field])
    return read_blob(f"{name}/{field}") if (name := pointer(stored)) else b64decode(stored)
