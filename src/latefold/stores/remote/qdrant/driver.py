"""Qdrant's driver: `TABLE_state` holds the state and the encoders, and `TABLE_GENERATION` the rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
from pybase64 import b64decode, b64encode
from qdrant_client import models as m

from .. import revisions
from ..driver import Field, Found, Gone, HasAny, Row, TermFilter
from ..limits import cut, requests
from ..terms import GroupTerm
from ..urls import Url
from .client import Client
from .quantization import Levels

MAX_REQUEST = 32 << 20  # the server's default `max_request_size_mb`
_NUMBER = 24  # the most bytes that a number takes in JSON
_PAGE = 256  # points with blobs in one response
_KEYS = 16384  # keys in one request or response
_TRAINED_PIECE = 4 << 20
_FIELDS: tuple[Field, ...] = ("record", "label", "text")
# Wait until a write is visible, and send it through one leader so that replicas agree on the order.
_SYNCHRONOUS: dict[str, Any] = {"wait": True, "ordering": m.WriteOrdering.STRONG}
_LOOKUP = m.IntegerIndexParams(type=m.IntegerIndexType.INTEGER, lookup=True, range=False)
# Qdrant links the rows of each common value of an indexed field, so that a filtered search can walk among
# them. Filters read `terms`, but take those links from `groups`, which names each set of rows just once.
_INDEXES = {"terms": _LOOKUP.model_copy(update={"enable_hnsw": False}), "groups": _LOOKUP}
# Other filters, such as ranges, pass rows that lie apart in the graph, so ACORN steps over the rest.
_ACORN = m.AcornSearchParams(enable=True)


class Qdrant:
    encoding = "half"
    shape = (16, 32, 8)
    graph = True
    prunes = False
    max_size = 65536
    max_limit = _KEYS

    def __init__(self, url: Url) -> None:
        self.location, self._table, self._client = url.shown, url.table, Client(url)
        self._state_collection, self._owned = f"{url.table}_state", False
        self._levels = lru_cache(4)(lambda name: Levels(self._client.metadata(name).get("step")))
        if self._client.embedded:  # it compares the query with every row, so a longer list costs no more
            self.graph = False

    def _latest(self) -> revisions.Entry | None:
        if not self._owned:
            if (owned := self._client.owns(self._state_collection)) is False:
                raise self._client.url.name_taken(f"collection {self._state_collection!r}")
            self._owned = bool(owned)
        with suppress(Gone), self._client(self._state_collection) as client:
            for point in client.retrieve(self._state_collection, [0]) if self._owned else []:
                return revisions.Entry(**point.payload or {})
        self._owned = False
        return None

    def _propose(self, entry: revisions.Entry) -> None:
        if entry.revision == 1:
            self._create_state_collection()
        # The condition is tested only if the point exists, so the first revision is inserted just once.
        point = m.PointStruct(id=0, vector={}, payload=entry._asdict())
        with self._client(self._state_collection) as client:
            condition = _equal("revision", entry.revision - 1)
            client.upsert(self._state_collection, [point], update_filter=condition, **_SYNCHRONOUS)

    def _create_state_collection(self) -> None:
        indexes = {"revision": _LOOKUP, "generation": m.PayloadSchemaType.KEYWORD}
        self._client.create(self._state_collection, indexes, {}, vectors_config={}, shard_number=1)

    def state(self) -> tuple[int, str] | None:
        entry = self._latest()
        return (entry.revision, entry.state) if entry else None

    def swap(self, revision: int, state: str) -> bool:
        return revisions.swap(self._latest, self._propose, revision, state)

    def _name(self, generation: str) -> str:
        return f"{self._table}_{generation}"

    def create(self, generation: str, size: int, trained: bytes) -> None:
        self._create_state_collection()
        self._client.create(
            self._name(generation),
            _INDEXES,
            {} if self._client.embedded else Levels.for_size(size)._asdict(),  # it has no quantiser
            # A search reads only the 8-bit copy, in memory. The half floats are for rebuilding segments.
            vectors_config=m.VectorParams(
                size=size, distance=m.Distance.DOT, datatype=m.Datatype.FLOAT16, on_disk=True
            ),
            quantization_config=m.ScalarQuantization(
                scalar=m.ScalarQuantizationConfig(type=m.ScalarType.INT8, always_ram=True)
            ),
            hnsw_config=m.HnswConfigDiff(m=32, ef_construct=200),
        )
        pieces = cut(trained, _TRAINED_PIECE) or [b""]
        for number, piece in enumerate(pieces):
            payload = {"generation": generation, "more": number + 1 < len(pieces), "piece": _text(piece)}
            point = m.PointStruct(id=_trained_id(generation, number), vector={}, payload=payload)
            with self._client(self._state_collection) as client:
                client.upsert(self._state_collection, [point], **_SYNCHRONOUS)

    def trained(self, generation: str) -> bytes:
        pieces: list[bytes] = []
        while True:
            with self._client(self._state_collection) as client:
                points = client.retrieve(self._state_collection, [_trained_id(generation, len(pieces))])
            if not (payload := points[0].payload if points else None):
                raise Gone(generation)
            pieces.append(b64decode(payload["piece"]))
            if not payload["more"]:
                return b"".join(pieces)

    def generations(self) -> list[str]:
        with self._client() as client:
            names = [each.name for each in client.get_collections().collections]
        pattern = self._name("[0-9a-f]{8}")
        return [name[-8:] for name in names if re.fullmatch(pattern, name) and self._client.owns(name)]

    def drop(self, generation: str) -> None:
        if self._client.owns(self._state_collection):
            with self._client() as client:
                client.delete(self._state_collection, _equal("generation", generation), **_SYNCHRONOUS)
        if self._client.owns(name := self._name(generation)):
            with suppress(Gone), self._client(name) as client:
                client.delete_collection(name)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        name = self._name(generation)
        for run in requests(rows, MAX_REQUEST, _NUMBER, "Qdrant"):
            points = [_point(row, self._levels(name)) for row in run]
            with self._client(name) as client:
                client.upsert(name, points, **_SYNCHRONOUS)
        for keys in cut(list(remove), _KEYS):
            with self._client(name) as client:
                client.delete(name, m.PointIdsList(points=[_id(key) for key in keys]), **_SYNCHRONOUS)

    def compact(self, generation: str, *, everything: bool) -> None:
        """Qdrant indexes and compacts by itself."""

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        name = self._name(generation)
        scale = self._levels(name).query_scale(query)
        params = m.SearchParams(
            hnsw_ef=max(limit, 128), quantization=m.QuantizationSearchParams(rescore=False), acorn=_ACORN
        )
        with self._client(name) as client:
            points = client.query_points(
                name,
                (query * scale).tolist(),
                query_filter=_filter(where),
                search_params=None if self._client.embedded else params,
                limit=limit,
                with_payload=False,
            ).points
        return list(map(_key, points)), np.array([p.score for p in points], np.float32) / scale

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        name, found = self._name(generation), []
        for some in cut(list(keys), _PAGE):
            with self._client(name) as client:
                points = client.retrieve(name, [_id(key) for key in some], with_payload=list(fields))
            found += [_found(point, fields) for point in points]
        return found

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        name, test, offset = self._name(generation), _filter(where), None
        while True:
            with self._client(name) as client:
                points, offset = client.scroll(
                    name,
                    test,
                    limit=_PAGE if fields else _KEYS,
                    offset=offset,
                    with_payload=list(fields) or False,
                )
            yield from (_found(point, fields) for point in points)
            if offset is None:
                return

    def count(self, generation: str, where: TermFilter | None) -> int:
        with self._client(name := self._name(generation)) as client:
            return client.count(name, _filter(where), exact=True).count

    def size(self, generation: str) -> int | None:
        return self._client.size(self._name(generation))

    def close(self) -> None:
        self._client.close()


def _text(blob: bytes) -> str:
    return b64encode(blob).decode()


def _id(key: str) -> str:
    return str(UUID(key))


def _key(point: Any) -> str:
    return point.id.replace("-", "")


def _trained_id(generation: str, number: int) -> str:
    return _id(f"{generation}{number:024x}")


def _point(row: Row, levels: Levels) -> m.PointStruct:
    terms = {"terms": row.terms, "groups": [term for term in row.terms if isinstance(term, GroupTerm)]}
    payload = terms | {field: _text(getattr(row, field)) for field in _FIELDS}
    return m.PointStruct(id=_id(row.key), vector=levels.clip(row.vector).tolist(), payload=payload)


def _found(point: Any, fields: Sequence[Field]) -> Found:
    return _key(point), [b64decode(point.payload[field]) for field in fields]


def _filter(where: TermFilter | None) -> m.Filter | None:
    if where is None:
        return None
    if isinstance(where, HasAny):
        return m.Filter(must=[m.FieldCondition(key="terms", match=m.MatchAny(any=list(where.terms)))])
    clause = {"all": "must", "any": "should", "none": "must_not"}[where.how]
    return m.Filter.model_validate({clause: list(map(_filter, where.parts))})


def _equal(key: str, value: int | str) -> m.Filter:
    return m.Filter(must=[m.FieldCondition(key=key, match=m.MatchValue(value=value))])
