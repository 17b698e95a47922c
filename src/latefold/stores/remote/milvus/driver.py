"""Milvus's driver: `TABLE_state` holds the state and the encoders, and `TABLE_GENERATION` the rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ....core.batches import batched
from .. import revisions
from ..driver import Field, Found, Gone, HasAny, Row, TermFilter
from ..limits import cut, requests
from ..urls import Url
from . import entities
from .client import KEY, TERMS, VECTOR, Client, among
from .errors import Refused, TooLarge
from .sealing import Sealer
from .state_collection import StateCollection

MAX_REQUEST = 64_000_000
_NUMBER = 10  # the most bytes that a number takes in protobuf
_PAGE = 256  # entities with blobs in one response
_WRITTEN = 512  # entities in one request
_KEYS = 8192  # keys in one delete
_TOP_K = re.compile(r"top ?k.* \[1, (\d+)\]", re.IGNORECASE)  # how a server names its limit on one search


class Milvus:
    encoding = "float"
    shape = (16, 32, 8)
    graph = True
    prunes = False
    max_size = 32768
    max_limit = 16384

    def __init__(self, url: Url) -> None:
        self.location, self._table, self._client = url.shown, url.table, Client(url)
        self._state_collection, self._unflushed = StateCollection(self._client), 0
        self._top_k = self.max_limit
        self._sealer = lru_cache(2)(partial(Sealer, self._client))  # by collection

    def state(self) -> tuple[int, str] | None:
        entry = self._state_collection.latest(strong=False)
        return (entry.revision, entry.state) if entry else None

    def swap(self, revision: int, state: str) -> bool:
        won = revisions.swap(self._state_collection.latest, self._state_collection.propose, revision, state)
        self._client.clock.settle()
        return won

    def _name(self, generation: str) -> str:
        return f"{self._table}_{generation}"

    def create(self, generation: str, size: int, trained: bytes) -> None:
        shards = self._client.options.get("shards", 1)
        self._client.create(self._name(generation), entities.schema(), size, shards)
        self._state_collection.put_blob(generation, generation, trained)
        self._client.clock.settle()

    def trained(self, generation: str) -> bytes:
        return self._state_collection.blob(generation)

    def generations(self) -> list[str]:
        pattern, names = self._name("[0-9a-f]{8}"), self._client.collections()
        return [name[-8:] for name in names if re.fullmatch(pattern, name) and self._client.owns(name)]

    def drop(self, generation: str) -> None:
        self._client.clock.settle()  # so that whoever finds it gone also sees the state that replaced it
        self._state_collection.drop_blobs(generation)
        if self._client.owns(name := self._name(generation)):
            with suppress(Gone):
                self._client.call("drop_collection", name)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        name, state = self._name(generation), self._state_collection
        labels = self._query(generation, [*(row.key for row in rows), *remove], ["label"])
        replaced = [blobs for row in labels if (blobs := entities.pointer(row["label"][0]))]
        runs = (
            run for some in requests(rows, MAX_REQUEST, _NUMBER, "Milvus") for run in batched(some, _WRITTEN)
        )
        try:
            for run in runs:
                if not self._client.embedded:
                    self._sealer(name).make_room(len(run))
                self._client.call("upsert", name, [entities.entity(row, generation, state) for row in run])
                self._unflushed += len(run)
        except Gone:
            state.drop_blobs(generation)  # what was stored after the generation was dropped
            raise
        for keys in cut(list(remove), _KEYS):
            self._client.call("delete", name, filter=among(keys))
        self._client.clock.settle()
        for blobs in replaced:
            state.drop_blobs(blobs)

    def compact(self, generation: str, *, everything: bool) -> None:
        """Milvus indexes each sealed segment in the background."""
        if everything:
            self._client.call("flush", self._name(generation))
            self._client.call("compact", self._name(generation))
        else:
            self._sealer(self._name(generation)).finish()

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        if self._client.embedded and self._unflushed > 128:  # Lite would copy them into lists for each search
            self._client.call("flush", self._name(generation))
            self._unflushed = 0
        # Past the server's limit on one search, each further one leaves out what has been found.
        found: dict[str, float] = {}
        while len(found) < limit:
            parts = _expression(where), f"(not ({among(found)}))" if found else ""
            count = min(limit - len(found), self._top_k)
            try:
                hits = self._search(generation, query, count, " and ".join(filter(None, parts)))
            except Refused as error:
                if not (most := _TOP_K.search(str(error))) or not 0 < int(most[1]) < count:
                    raise
                self._top_k = int(most[1])
                continue
            found.update(zip(hits.ids, hits.distances, strict=True))
            if len(hits) < count:
                break
        keys = sorted(found, key=found.__getitem__, reverse=True)
        return keys, np.array([found[key] for key in keys], np.float32)

    def _search(self, generation: str, query: np.ndarray, limit: int, expression: str) -> Any:
        [hits] = self._client.read(
            "search",
            self._name(generation),
            data=[query],
            anns_field=VECTOR,
            filter=expression,
            limit=limit,
            search_params={"metric_type": "IP", "params": {"ef": max(limit, 128)}},
        )
        return hits

    def _query(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[dict[str, Any]]:
        if 0 < len(keys) <= _PAGE:
            try:
                return self._client.read(
                    "query", self._name(generation), filter=among(keys), output_fields=[*fields]
                )
            except TooLarge:
                if len(keys) == 1:
                    raise
        pages = cut(list(keys), min(_PAGE, (len(keys) + 1) // 2) or 1)
        return [row for page in pages for row in self._query(generation, page, fields)]

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        lost: set[object] = set()
        while True:
            rows = self._query(generation, keys, fields)
            read_blob = partial(self._state_collection.blob, strong=bool(lost))
            try:
                return [
                    (row[KEY], [entities.read_field(row, field, read_blob) for field in fields])
                    for row in rows
                ]
            except Gone as error:  # a large row was replaced meanwhile, or its pieces have not settled
                if error.args in lost:
                    raise
                lost.add(error.args)

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        for keys in self._client.keys(self._name(generation), _expression(where)):
            for page in cut(keys, _PAGE):
                yield from self.fetch(generation, page, fields) if fields else ((key, []) for key in page)

    def count(self, generation: str, where: TermFilter | None) -> int:
        return self._client.count(self._name(generation), _expression(where))

    def size(self, generation: str) -> int | None:
        return self._client.size(self._name(generation), self._state_collection.name)

    def close(self) -> None:
        self._client.close()


def _expression(where: TermFilter | None) -> str:
    """Only integers go in, so no user's text is ever parsed by Milvus."""
    if where is None:
        return ""
    if isinstance(where, HasAny):
        return f"array_contains_any({TERMS}, [{','.join(map(str, where.terms))}])"
    joined = (" and " if where.how == "all" else " or ").join(map(_expression, where.parts))
    return f"(not ({joined}))" if where.how == "none" else f"({joined})"
