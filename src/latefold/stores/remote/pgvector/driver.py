"""An index as PostgreSQL tables: `TABLE` for the state and the encoders, and `TABLE_GENERATION` for rows.
`words.py` keeps the text index beside them.

pgvector indexes 64,000 bits but only 4,000 floats, and compares bits only by Hamming distance, which would
drown a sparse query in the buckets that it never touched. So the index holds each row's signs followed by
their complement. A query sets the first bit for a large number, the second for a large negative one, and
neither for the rest, which then add the same distance to every row.

SQL is formatted only from names that `Url` has checked, role names that the server has quoted, hex digits
and integers.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np

from ..driver import Field, Found, Gone, HasAny, Row, TermFilter
from ..text_index import word_counts
from ..urls import Url
from . import privileges
from .connections import Connection, Connections
from .settings import FIND_PGVECTOR, NO_TIMEOUTS, no_session_timeouts
from .words import SUFFIXES, Words

_MARK = "A latefold index. Change it only through latefold."
_LOCK = 0x6C61_7465_666F_6C64  # of PostgreSQL's advisory locks: "latefold"
_LARGE = 0.5  # of the root mean square of a query's numbers that are not zero
_MAX_EF = 1000
_FEW_TERMS = 400  # && compares every pair, so more than these are looked up one by one


def _condition(where: TermFilter | None, table: str) -> str:
    if where is None:
        return "true"
    if isinstance(where, HasAny):
        terms = f"'{_array(map(str, where.terms))}'::bigint[]"
        if len(where.terms) <= _FEW_TERMS:
            return f"terms && {terms}"
        return f"key IN (SELECT key FROM unnest({terms}) term JOIN {table} ON terms @> ARRAY[term])"
    joined = (" AND " if where.how == "all" else " OR ").join(_condition(part, table) for part in where.parts)
    return f"NOT ({joined})" if where.how == "none" else f"({joined})"


def _array(items: Iterable[str]) -> str:
    return "{" + ",".join(items) + "}"


def _hex(bits: np.ndarray) -> str:
    return np.packbits(bits).tobytes().hex()


class Pgvector:
    encoding = "bit"
    shape = (15, 128, 16)
    graph = True
    max_size = 32_000
    min_limit = 1
    max_limit = 20_000

    def __init__(self, url: Url) -> None:
        self.location, self._table, self._url = url.shown, url.table, url
        self._connections, self._owned = Connections(url), False
        self._use, self._state_table = self._connections.use, f'"{url.table}"'
        self._sizes: dict[str, int] = {}
        self._has_words: dict[str, bool] = {}

    def _rows(self, generation: str, suffix: str = "") -> str:
        return f'"{self._table}_{int(generation, 16):08x}{suffix}"'

    def _tables(self, generation: str) -> list[str]:
        """Its rows, and its text index. Format 1 has only the first."""
        return [self._rows(generation, suffix) for suffix in ("", *SUFFIXES)]

    def _words(self, generation: str) -> Words:
        rows, *tables = self._tables(generation)
        return Words(
            self._connections, tables, lambda where: f"SELECT key FROM {rows} WHERE {_condition(where, rows)}"
        )

    def text_index(self, generation: str) -> Words | None:
        if generation not in self._has_words:
            sql = f"SELECT to_regclass(%s) IS NOT NULL FROM {self._state_table} WHERE name = %s"
            if not (found := self._query(sql, self._tables(generation)[-1], generation)):
                raise Gone
            self._has_words[generation] = found[0][0]
        return self._words(generation) if self._has_words[generation] else None

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._use() as connection:
            return connection.execute(sql, values, binary=True).fetchall()

    def _exists(self, connection: Connection) -> bool:
        sql = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)"
        found = connection.execute(sql, [self._state_table]).fetchone()
        if found and found[0] != _MARK:
            raise self._url.name_taken(f"table {self._state_table}")
        return found is not None

    def _generations(self, connection: Connection) -> list[str]:
        return [
            name
            for (name,) in connection.execute(f"SELECT name FROM {self._state_table} WHERE name != 'state'")
        ]

    def _restrict(self, connection: Connection) -> None:
        if privileges.needs_restricting(connection, self._state_table):
            with connection.transaction():
                connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
                if privileges.needs_restricting(connection, self._state_table):
                    names = [name for each in self._generations(connection) for name in self._tables(each)]
                    sql = "SELECT name FROM unnest(%s::text[]) name WHERE to_regclass(name) IS NOT NULL"
                    tables = [name for (name,) in connection.execute(sql, [names])]
                    privileges.restrict(connection, self._state_table, tables)

    def state(self) -> tuple[int, str] | None:
        if not self._owned:
            with self._use() as connection:
                if owned := self._exists(connection):
                    self._restrict(connection)
                self._owned = owned
        if self._owned:
            with suppress(Gone):
                for revision, state in self._query(
                    f"SELECT revision, value FROM {self._state_table} WHERE name = 'state'"
                ):
                    return revision, state.decode()
        self._owned = False
        return None

    def swap(self, revision: int, state: str) -> bool:
        if not revision:
            return self._create_state_table(state)
        sql = f"UPDATE {self._state_table} SET revision = revision + 1, value = %s WHERE name = 'state'"
        return bool(self._query(f"{sql} AND revision = %s RETURNING 1", state.encode(), revision))

    def _create_state_table(self, state: str) -> bool:
        with self._use() as connection, connection.transaction():
            connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
            connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
            if self._exists(connection):
                return False
            ((version,),) = connection.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
            if [int(part) for part in version.split(".")[:2]] < [0, 8]:
                raise ValueError(f"{self.location} has pgvector {version}: update it to 0.8 or later")
            connection.execute(
                f"CREATE TABLE {self._state_table} (name text PRIMARY KEY, revision bigint, value bytea);"
                f"COMMENT ON TABLE {self._state_table} IS '{_MARK}'"
            )
            privileges.restrict(connection, self._state_table, [])
            connection.execute(f"INSERT INTO {self._state_table} VALUES ('state', 1, %s)", [state.encode()])
        return True

    def create(self, generation: str, size: int, trained: bytes) -> None:
        rows = self._rows(generation)
        with self._use() as connection, connection.transaction():
            connection.execute(
                f"INSERT INTO {self._state_table} VALUES (%s, NULL, %b)", [generation, trained]
            )
            # Signs stay in the row, since each shortlisted one is read. Records would not compress.
            connection.execute(
                f"CREATE TABLE {rows} (key uuid PRIMARY KEY, terms bigint[] NOT NULL,"
                f" signs bit({-(-size // 8) * 8}) NOT NULL, label bytea, text bytea, record bytea)"
                " WITH (toast_tuple_target = 8160);"
                f"ALTER TABLE {rows} ALTER signs SET STORAGE PLAIN, ALTER record SET STORAGE EXTERNAL;"
                f"CREATE INDEX ON {rows} USING gin (terms) WITH (fastupdate = off);"
                f"COMMENT ON TABLE {rows} IS 'Rows of the latefold index {self._table}.'"
            )
            self._words(generation).create(connection)
            for table in self._tables(generation):
                privileges.revoke_defaults(connection, table)
                privileges.copy(connection, self._state_table, table)

    def trained(self, generation: str) -> bytes:
        for (trained,) in self._query(f"SELECT value FROM {self._state_table} WHERE name = %s", generation):
            return trained
        raise Gone

    def generations(self) -> list[str]:
        with self._use() as connection:
            return self._generations(connection)

    def drop(self, generation: str) -> None:
        with self._use() as connection, connection.transaction():
            connection.execute(NO_TIMEOUTS)
            if connection.execute(f"DELETE FROM {self._state_table} WHERE name = %s", [generation]).rowcount:
                connection.execute(f"DROP TABLE IF EXISTS {', '.join(self._tables(generation))}")
                for kept in self._generations(connection):  # for a role that was let in during the retraining
                    for table in self._tables(kept):
                        privileges.copy(connection, self._state_table, table)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        table, words = self._rows(generation), self.text_index(generation)
        counted = dict(zip((row.key for row in rows), word_counts(rows), strict=True)) if words else {}
        with self._use() as connection, connection.transaction():
            # So that a writer whose machine has died does not keep its rows locked.
            seconds = max(1, min(int(self._url.timeout), 3600))
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"  # since all writers add to the same counts
                f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"
            )
            if rows:
                connection.cursor().executemany(
                    f"INSERT INTO {table} VALUES (%s::uuid, %b::bigint[], %s::varbit, %b, %b, %b)"
                    " ON CONFLICT (key) DO UPDATE SET terms = excluded.terms, signs = excluded.signs,"
                    " label = excluded.label, text = excluded.text, record = excluded.record",
                    (
                        (row.key, row.terms, f"x{_hex(row.vector > 0)}", row.label, row.text, row.record)
                        for row in sorted(rows, key=lambda row: row.key)  # or two writers could deadlock
                    ),
                )
            if remove:
                sql = f"DELETE FROM {table} WHERE key = ANY(%s::uuid[]) RETURNING key"
                counted |= {key.hex: {} for (key,) in connection.execute(sql, [_array(remove)])}
            if words and counted:
                words.write(connection, counted)

    def _indexed(self, generation: str) -> str:
        """The expression that the HNSW index covers: the signs, then their complement."""
        if generation not in self._sizes:
            sql = "SELECT atttypmod FROM pg_attribute WHERE attrelid = %s::regclass AND attname = 'signs'"
            ((self._sizes[generation],),) = self._query(sql, self._rows(generation))
        return f"((signs || ~signs)::bit({2 * self._sizes[generation]}))"

    def compact(self, generation: str, *, everything: bool) -> None:
        """The graph is built after the first load, which is quicker. PostgreSQL keeps it up from then on."""
        table, graph = self._rows(generation), self._rows(generation, "_hnsw")
        if self._query("SELECT to_regclass(%s) IS NULL", graph)[0][0]:
            indexed = self._indexed(generation)
            with self._use(timed=False) as connection:
                connection.execute(
                    f"{NO_TIMEOUTS}{FIND_PGVECTOR}LOCK {table} IN SHARE ROW EXCLUSIVE MODE;"
                    f"CREATE INDEX IF NOT EXISTS {graph} ON {table} USING hnsw ({indexed} bit_hamming_ops)"
                    " WITH (m = 32, ef_construction = 96);"  # the defaults lose 7% more hits at 100,000 rows
                    f"ANALYZE {table} (key, terms)"
                )
        if everything:
            words = self._tables(generation)[1:] if self.text_index(generation) else []
            with self._use(timed=False) as connection, no_session_timeouts(connection):
                connection.execute(", ".join([f"VACUUM ANALYZE {table} (key, terms)", *words]))

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        large = _LARGE * (np.count_nonzero(query) or 1) ** -0.5
        distance = f"{self._indexed(generation)} <~> X'{_hex(query > large)}{_hex(query < -large)}'"
        with self._use() as connection:
            # One message is one transaction. The planner takes these distances for far cheaper than they are.
            cursor = connection.execute(
                f"{FIND_PGVECTOR}SET LOCAL hnsw.ef_search = {min(limit, _MAX_EF)};"
                "SET LOCAL hnsw.iterative_scan = relaxed_order;"
                f"SET LOCAL hnsw.max_scan_tuples = {20_000 + 20 * limit};"
                "SET LOCAL hnsw.scan_mem_multiplier = 8; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;"
                f"SELECT replace(key::text, '-', ''), {distance} AS distance FROM {self._rows(generation)}"
                f" WHERE {_condition(where, self._rows(generation))} ORDER BY distance LIMIT {limit:d}"
            )
            found = sorted((distance, key) for key, distance in cursor.set_result(-1).fetchall())
        return [key for _, key in found], np.array([-distance for distance, _ in found], np.float32)

    def _select(self, generation: str, fields: Sequence[Field], rest: str, value: object) -> list[Found]:
        sql = f"SELECT {', '.join(['uuid_send(key)', *fields])} FROM {self._rows(generation)} WHERE {rest}"
        return [(key.hex(), blobs) for key, *blobs in self._query(sql, value)]

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        return self._select(generation, fields, "key = ANY(%s::uuid[])", _array(keys))

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        page, after, last = 256 if "record" in fields else 2048, ">=", UUID(int=0)
        condition = _condition(where, self._rows(generation))
        while True:
            rest = f"key {after} %s AND {condition} ORDER BY key LIMIT {page}"
            yield from (found := self._select(generation, fields, rest, last))
            if len(found) < page:
                return
            after, last = ">", UUID(found[-1][0])

    def count(self, generation: str, where: TermFilter | None) -> int:
        table = self._rows(generation)
        return self._query(f"SELECT count(*) FROM {table} WHERE {_condition(where, table)}")[0][0]

    def size(self, generation: str) -> int:
        sql = "SELECT sum(pg_total_relation_size(to_regclass(name)))::bigint FROM unnest(%s::text[]) name"
        return self._query(sql, [self._state_table, *self._tables(generation)])[0][0]

    def close(self) -> None:
        self._connections.close()
