"""LanceDB's driver: `TABLE` holds the state, `TABLE-GENERATION` the rows, and `...-fit` the encoder.

Lance lets two writers insert one key twice, so writers take turns on a lock file. Readers take no lock.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ... import disk
from ..driver import Field, Found, Row, TermFilter
from ..limits import cut
from ..urls import Url
from . import maintenance, words
from .journal import Journal
from .nearest import Nearest
from .sql import among, condition
from .tables import MARK, Tables

T = TypeVar("T")

_PAGE = 65_536  # keys in one step of a scan


class Lance:
    encoding = "half"
    shape = (32, 32, 8)
    graph = False
    prunes = True
    max_size = 65_536
    max_limit = 1 << 20

    def __init__(self, url: Url) -> None:
        self.location, self._name, self._tables = url.shown, url.table, Tables(url)
        self._state_journal = Journal(self._tables.folder, f"{url.table}-state")
        self._journal = Journal(self._tables.folder, f"{url.table}-rows")
        self._nearest = Nearest()
        self._latest: tuple[Any, tuple[int, str]] | None = None  # a table, and the state in it
        self._listed: object = None  # the folder's identity when generations were last listed
        self._state_journal.recover()
        self._journal.recover()

    def state(self) -> tuple[int, str] | None:
        def read(table: Any) -> tuple[int, str]:
            if (latest := self._latest) is None or latest[0] is not table:
                (row,) = table.to_arrow().to_pylist()
                latest = self._latest = table, (row["revision"], row["state"])
            return latest[1]

        self._tables.identity()
        return self._tables.use(self._name, read) if self._tables.exists(self._name) else None

    def swap(self, revision: int, state: str) -> bool:
        row = pa.table({"revision": [revision + 1], "state": [state]}, metadata=MARK)
        with self._state_journal.locked():
            if (self.state() or (0,))[0] != revision:
                return False
            if not revision:
                self._create(self._state_journal, self._name, row)
                return True
            with self._state_journal.commit(self._tables.path(self._name)):
                self._tables[self._name].add(row, mode="overwrite")
            if revision % 32 == 0:
                maintenance.prune(self._tables[self._name])
        return True

    def create(self, generation: str, size: int, trained: bytes) -> None:
        with self._journal.locked():
            self._create(self._journal, self._rows(generation), _schema(size).empty_table())
            self._create(
                self._journal, self._trained(generation), pa.table({"fit": [trained]}, metadata=MARK)
            )

    def _create(self, journal: Journal, name: str, data: Any) -> None:
        self._tables.check_free(name)
        with journal.commit(self._tables.path(name)):
            self._tables.create(name, data)

    def trained(self, generation: str) -> bytes:
        name = self._trained(generation)
        return self._tables.use(name, lambda table: table.to_arrow()["fit"][0].as_py(), name)

    def generations(self) -> list[str]:
        self._listed = self._tables.identity()
        pattern = re.compile(f"({self._name}-([0-9a-f]{{8}})(-fit)?)\\.lance")
        found = (pattern.fullmatch(path.name) for path in self._tables.folder.glob("*.lance"))
        return sorted({match[2] for match in found if match and self._tables.is_ours(match[1])})

    def drop(self, generation: str) -> None:
        with self._journal.locked():
            if self._listed not in (None, self._tables.identity()):  # it may be another index's now
                return
            # The encoder goes first: its absence tells a reader why the rows are vanishing.
            for name in filter(self._tables.is_ours, (self._trained(generation), self._rows(generation))):
                self._tables.drop(name)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        def commit(table: Any) -> None:
            removed = among(remove) if remove and table.count_rows(among(remove)) else None
            if not rows:
                if removed:
                    table.delete(removed)
                return
            data = _arrow(rows, counted).select(table.schema.names)  # format 1 has fewer
            if not removed and not table.count_rows(among([row.key for row in rows])):
                table.add(data)  # much quicker than a merge
                return
            merge = table.merge_insert("key").when_matched_update_all().when_not_matched_insert_all()
            (merge.when_not_matched_by_source_delete(removed) if removed else merge).execute(data)

        counted = words.columns(rows)  # before the lock, which other writers wait for
        with self._journal.locked(), self._journal.commit(self._tables.path(self._rows(generation))):
            self._on_rows(generation, commit)
        if len(rows) > 1 and self._on_rows(generation, maintenance.is_overdue):
            self.compact(generation, everything=False)

    def compact(self, generation: str, *, everything: bool) -> None:
        if not (everything or self._on_rows(generation, maintenance.is_due)):
            return
        with self._journal.locked():
            # Asked again, since another writer may have done it meanwhile.
            if everything or self._on_rows(generation, maintenance.is_due):
                with self._journal.commit(self._tables.path(self._rows(generation))):
                    self._on_rows(generation, lambda table: maintenance.compact(table, everything))
                self._on_rows(generation, maintenance.prune)

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        return self._search(generation, query, limit, where, [])[:2]

    def nearest_with_coarse(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray, list[bytes]]:
        keys, estimates, found = self._search(generation, query, limit, where, ["coarse"])
        return keys, estimates, found["coarse"].to_pylist()

    def _search(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None, fields: list[Field]
    ) -> tuple[list[str], np.ndarray, pa.Table]:
        sql = condition(where) if where else ""
        found = self._on_rows(generation, lambda table: self._nearest(table, query, limit, sql, fields))
        return found["key"].to_pylist(), 1 - found["_distance"].to_numpy(), found

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        return [
            row for part in cut(list(keys), 4096) for row in self._select(generation, among(part), fields)
        ]

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        # By ranges of keys, which are hashes: one long read would lose its files to the next compaction.
        rows = self.count(generation, None)  # which costs nothing, unlike a count of the matches
        pages = (self.count(generation, where) if rows > _PAGE else rows) // _PAGE + 1
        edges = ["", *(f"{(page << 32) // pages:08x}" for page in range(1, pages)), "g"]
        for low, high in pairwise(edges):
            tests = [f"key >= '{low}' AND key < '{high}'"] * (pages > 1) + (
                [condition(where)] if where else []
            )
            found = self._select(generation, " AND ".join(tests), [])
            if not fields:
                yield from found
                continue
            for keys in cut([key for key, _ in found], 256):
                yield from self.fetch(generation, keys, fields)

    def count(self, generation: str, where: TermFilter | None) -> int:
        return self._on_rows(generation, lambda table: table.count_rows(condition(where) if where else None))

    def text_index(self, generation: str) -> words.Words | None:
        on_table = partial(self._on_rows, generation)
        return words.Words(on_table) if on_table(words.has_columns) else None

    def size(self, generation: str) -> int:
        folders = map(self._tables.path, (self._rows(generation), self._trained(generation)))
        return self._on_rows(generation, lambda _: sum(map(disk.size, folders)))

    def close(self) -> None:
        self._tables.close()

    def _rows(self, generation: str) -> str:
        return f"{self._name}-{generation}"

    def _trained(self, generation: str) -> str:
        return f"{self._name}-{generation}-fit"

    def _on_rows(self, generation: str, work: Callable[[Any], T]) -> T:
        return self._tables.use(self._rows(generation), work, self._trained(generation))

    def _select(self, generation: str, sql: str, fields: Sequence[Field]) -> list[Found]:
        def select(table: Any) -> Any:
            search = table.search().select(["key", *fields]).limit(None)
            return (search.where(sql) if sql else search).to_arrow()

        found = self._on_rows(generation, select)
        columns = (found[name].to_pylist() for name in ("key", *fields))
        return [(key, values) for key, *values in zip(*columns, strict=True)]


def _schema(size: int) -> Any:
    columns = [
        ("key", pa.string()),
        ("terms", pa.list_(pa.int64())),
        ("vector", pa.list_(pa.float16(), size)),
    ]
    # Lance would compress long records, which saves a twentieth and makes fetching them half again as slow.
    plain = {"lance-encoding:compression": "none"}
    records = [pa.field(name, pa.large_binary(), metadata=plain) for name in ("record", "coarse")]
    rest = [("label", pa.large_binary()), ("text", pa.large_binary())]
    return pa.schema([*columns, *records, *rest, *words.COLUMNS], metadata=MARK)


def _arrow(rows: Sequence[Row], more: dict[str, list[Any]]) -> Any:
    columns = dict(zip(Row._fields, zip(*rows, strict=True), strict=True))
    vectors = np.array(columns["vector"], np.float16)
    packed = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table(columns | more | {"vector": packed}, _schema(vectors.shape[1]))
