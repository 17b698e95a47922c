"""Milvus's driver: `TABLE_state` holds the state and the encoders, and `TABLE_GENERATION` the rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pybase64 import b64decode, b64encode
from pymilvus import DataType, FieldSchema

from .. import revisions
from ..driver import MAX_TERMS, Field, Found, Gone, HasAny, Row, TermFilter
from ..limits import cut, requests
from ..urls import Url
from .client import KEY, MAX_VARCHAR, TERMS, VECTOR, Client, TooLarge, among
from .state_collection import StateCollection

MAX_REQUEST = 64_000_000
_NUMBER = 10  # the most bytes that a number takes in protobuf
_PAGE = 256  # entities with blobs in one response
_KEYS = 8192  # keys in one delete
_FIELDS: tuple[Field, ...] = ("record", "label", "text")


class Milvus:
    encoding = "float"
    shape = (16, 32, 8)
    graph = True
    max_size = 32768
    min_limit = 1
    max_limit = 16384

    def __init__(self, url: Url) -> None:
        self.location, self._table, self._client = url.shown, url.table, Client(url)
        self._state_collection, self._unflushed = StateCollection(self._client), 0

    def state(self) -> tuple[int, str] | None:
        entry = self._state_collection.latest()
        return (entry.revision, entry.state) if entry else None

    def swap(self, revision: int, state: str) -> bool:
        return revisions.swap(self._state_collection.latest, self._state_collection.propose, revision, state)

    def _name(self, generation: str) -> str:
        return f"{self._table}_{generation}"

    def create(self, generation: str, size: int, trained: bytes) -> None:
        # There is no type for bytes, and strings are short, so a blob is an array of them, left on disk.
        blob = {"max_capacity": 4096, "max_length": MAX_VARCHAR, "mmap_enabled": True}
        fields = [
            FieldSchema(TERMS, DataType.ARRAY, element_type=DataType.INT64, max_capacity=MAX_TERMS),
            *(FieldSchema(field, DataType.ARRAY, element_type=DataType.VARCHAR, **blob) for field in _FIELDS),
        ]
        self._client.create(self._name(generation), fields, size, self._client.options.get("shards", 1))
        self._state_collection.put_trained(generation, trained)

    def trained(self, generation: str) -> bytes:
        return self._state_collection.trained(generation)

    def generations(self) -> list[str]:
        pattern, names = self._name("[0-9a-f]{8}"), self._client.collections()
        return [name[-8:] for name in names if re.fullmatch(pattern, name) and self._client.owns(name)]

    def drop(self, generation: str) -> None:
        self._state_collection.drop_trained(generation)
        if self._client.owns(name := self._name(generation)):
            with suppress(Gone):
                self._client.call("drop_collection", name)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        name = self._name(generation)
        for run in requests(rows, MAX_REQUEST, _NUMBER, "Milvus"):
            self._client.call("upsert", name, [_entity(row) for row in run])
            self._unflushed += len(run)
        for keys in cut(list(remove), _KEYS):
            self._client.call("delete", name, filter=among(keys))

    def compact(self, generation: str, *, everything: bool) -> None:
        """Milvus indexes each segment that fills, and limits how often one may be sealed early."""
        if everything:
            self._client.call("flush", self._name(generation))
            self._client.call("compact", self._name(generation))

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        if self._client.embedded and self._unflushed > 128:  # Lite would copy them into lists for each search
            self._client.call("flush", self._name(generation))
            self._unflushed = 0
        [hits] = self._client.read(
            "search",
            self._name(generation),
            data=[query],
            anns_field=VECTOR,
            filter=_expression(where),
            limit=limit,
            search_params={"metric_type": "IP", "params": {"ef": max(limit, 128)}},
            output_fields=[KEY],
        )
        return list(hits.ids), np.array(hits.distances, np.float32)

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        name = self._name(generation)
        if len(keys) <= _PAGE:
            try:
                rows = self._client.read("query", name, filter=among(keys), output_fields=[*fields])
                return [(row[KEY], [b64decode("".join(row[field])) for field in fields]) for row in rows]
            except TooLarge:
                if len(keys) == 1:
                    raise
        pages = cut(list(keys), min(_PAGE, (len(keys) + 1) // 2))
        return [found for page in pages for found in self.fetch(generation, page, fields)]

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        for keys in self._client.keys(self._name(generation), _expression(where)):
            for page in cut(keys, _PAGE):
                yield from self.fetch(generation, page, fields) if fields else ((key, []) for key in page)

    def count(self, generation: str, where: TermFilter | None) -> int:
        name = self._name(generation)
        return self._client.read("query", name, filter=_expression(where), output_fields=["count(*)"])[0][
            "count(*)"
        ]

    def size(self, generation: str) -> int | None:
        return self._client.size(self._name(generation))

    def close(self) -> None:
        self._client.close()


def _entity(row: Row) -> dict[str, Any]:
    blobs: dict[str, Any] = {
        field: cut(b64encode(getattr(row, field)).decode(), MAX_VARCHAR) or [""] for field in _FIELDS
    }
    return {KEY: row.key, VECTOR: row.vector, TERMS: row.terms, **blobs}


def _expression(where: TermFilter | None) -> str:
    """Only integers go in, so no user's text is ever parsed by Milvus."""
    if where is None:
        return ""
    if isinstance(where, HasAny):
        return f"array_contains_any({TERMS}, [{','.join(map(str, where.terms))}])"
    joined = (" and " if where.how == "all" else " or ").join(map(_expression, where.parts))
    return f"(not ({joined}))" if where.how == "none" else f"({joined})"
