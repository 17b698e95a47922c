"""An index as PostgreSQL tables: `TABLE` for the state and the encoders, and `Tables` for each generation.

SQL is formatted only from names that `Url` has checked, role names that the server has quoted, hex digits
and integers.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np

from ..driver import Field, Found, Gone, Row, TermFilter
from ..text_index import word_counts
from ..urls import Url
from . import privileges, signs
from .connections import Connection, Connections
from .settings import FIND_PGVECTOR, NO_TIMEOUTS, no_session_timeouts
from .tables import Tables, array
from .words import Words

_MARK = "A latefold index. Change it only through latefold."
_LOCK = 0x6C61_7465_666F_6C64  # of PostgreSQL's advisory locks: "latefold"


class Pgvector:
    encoding = "bit"
    shape = (30, 32, 8)  # seven narrow rows fill a page
    graph = False
    prunes = True
    max_size = 32_000
    max_limit = 1 << 20

    def __init__(self, url: Url) -> None:
        self.location, self._table, self._url = url.shown, url.table, url
        self._connections, self._owned = Connections(url), False
        self._use, self._state_table = self._connections.use, f'"{url.table}"'
        self._formats: dict[str, bool] = {}

    def _tables(self, generation: str) -> Tables:
        return Tables.of(self._table, generation)

    def _is_format_1(self, generation: str) -> bool:
        if generation not in self._formats:
            sql = f"SELECT to_regclass(%s) IS NULL FROM {self._state_table} WHERE name = %s"
            if not (found := self._query(sql, self._tables(generation).words, generation)):
                raise Gone
            self._formats[generation] = found[0][0]
        return self._formats[generation]

    def text_index(self, generation: str) -> Words | None:
        return None if self._is_format_1(generation) else Words(self._connections, self._tables(generation))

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
        tables = self._tables(generation)
        with self._use() as connection, connection.transaction():
            connection.execute(
                f"INSERT INTO {self._state_table} VALUES (%s, NULL, %b)", [generation, trained]
            )
            tables.create(connection, size)
            Words(self._connections, tables).create(connection)
            for table in tables:
                connection.execute(f"COMMENT ON TABLE {table} IS 'Part of the latefold index {self._table}.'")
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
        tables, words = self._tables(generation), self.text_index(generation)
        counted = dict(zip((row.key for row in rows), word_counts(rows), strict=True)) if words else {}
        with self._use() as connection, connection.transaction():
            # So that a writer whose machine has died does not keep its rows locked.
            seconds = max(1, min(int(self._url.timeout), 3600))
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"  # since all writers add to the same counts
                f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"
            )
            if rows:
                tables.upsert(connection, rows, is_format_1=not words)
            if remove:
                deleting = "DELETE FROM {} WHERE key = ANY(%s::uuid[]) RETURNING key"
                deleted = [
                    key.hex for (key,) in connection.execute(deleting.format(tables.rows), [array(remove)])
                ]
                if words and deleted:
                    connection.execute(deleting.format(tables.coarse), [array(deleted)])
                    counted |= {key: {} for key in deleted}
            if words and counted:
                words.write(connection, counted)

    def compact(self, generation: str, *, everything: bool) -> None:
        """The planner's statistics are gathered whenever the table has doubled. Autovacuum does the rest."""
        table, *others = self._tables(generation)
        sql = "SELECT pg_relation_size(oid) / 8192 > 2 * relpages + 8 FROM pg_class WHERE oid = %s::regclass"
        if not (everything or self._query(sql, table)[0][0]):
            return
        tables = ", ".join([f"{table} (key, terms)", *([] if self._is_format_1(generation) else others)])
        with self._use(timed=False) as connection:
            if everything:
                with no_session_timeouts(connection):
                    connection.execute(f"VACUUM ANALYZE {tables}")
            else:
                connection.execute(f"{NO_TIMEOUTS}ANALYZE (SKIP_LOCKED) {tables}")

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        tables, has_factor = self._tables(generation), not self._is_format_1(generation)
        with self._use() as connection:
            # One message is one transaction.
            cursor = connection.execute(
                f"{FIND_PGVECTOR}SET LOCAL jit = off;"
                "SELECT encode(string_agg(uuid_send(key), ''), 'hex'), string_agg(int8send(estimate), '')"
                f" FROM (SELECT key, {signs.estimate(query, has_factor)} AS estimate FROM {tables.rows}"
                f" WHERE {tables.condition(where)} ORDER BY estimate DESC LIMIT {limit:d}) best"
            )
            ((digits, packed),) = cursor.set_result(-1).fetchall()
        estimates = np.frombuffer(packed or b"", ">i8").astype(np.float32)
        order = np.argsort(-estimates, kind="stable")
        return [digits[at : at + 32] for at in (32 * order).tolist()], estimates[order]

    def _select(self, generation: str, fields: Sequence[Field], rest: str, value: object) -> list[Found]:
        tables = self._tables(generation)
        table = tables.coarse if "coarse" in fields else tables.rows
        sql = f"SELECT {', '.join(['uuid_send(key)', *fields])} FROM {table} WHERE {rest}"
        return [(key.hex(), blobs) for key, *blobs in self._query(sql, value)]

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        return self._select(generation, fields, "key = ANY(%s::uuid[])", array(keys))

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        page, after, last = 256 if "record" in fields else 2048, ">=", UUID(int=0)
        condition = self._tables(generation).condition(where)
        while True:
            rest = f"key {after} %s AND {condition} ORDER BY key LIMIT {page}"
            yield from (found := self._select(generation, fields, rest, last))
            if len(found) < page:
                return
            after, last = ">", UUID(found[-1][0])

    def count(self, generation: str, where: TermFilter | None) -> int:
        tables = self._tables(generation)
        return self._query(f"SELECT count(*) FROM {tables.rows} WHERE {tables.condition(where)}")[0][0]

    def size(self, generation: str) -> int:
        sql = "SELECT sum(pg_total_relation_size(to_regclass(name)))::bigint FROM unnest(%s::text[]) name"
        return self._query(sql, [self._state_table, *self._tables(generation)])[0][0]

    def close(self) -> None:
        self._connections.close()
