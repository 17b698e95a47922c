"""A generation's tables, and the SQL that writes and filters its rows.

A search reads every matching row's signs (see `signs.py`), so the table of rows is kept narrow: PostgreSQL
moves its larger blobs out. An HNSW index needs eight times the bits, and is slower both to search and to
write. Coarse records have a table of their own, from which they are fetched in under half the time.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..driver import HasAny, Row, TermFilter
from . import signs
from .connections import Connection

_BESIDE_SIGNS = 256  # bytes that a row may take besides its signs, before its blobs are moved out
_FEW_TERMS = 400  # && compares every pair, so more than these are looked up one by one
_COLUMNS = {
    "terms": "%b::bigint[]",
    "label": "%b",
    "text": "%b",
    "record": "%b",
    "signs": "%s::varbit",
    "factor": "%b",
}


class Tables(NamedTuple):
    """Their quoted names. A generation of format 1 has only `rows`, with no `factor` column."""

    rows: str
    coarse: str
    words: str
    stats: str

    @classmethod
    def of(cls, index: str, generation: str) -> "Tables":
        name = f"{index}_{int(generation, 16):08x}"
        return cls(f'"{name}"', *(f'"{name}_{suffix}"' for suffix in cls._fields[1:]))

    def create(self, connection: Connection, size: int) -> None:
        """Make `rows` and `coarse`. Records would not compress."""
        width = -(-size // 8)
        connection.execute(
            f"CREATE TABLE {self.rows} (key uuid PRIMARY KEY, factor real NOT NULL,"
            f" signs bit({8 * width}) NOT NULL, terms bigint[] NOT NULL, label bytea, text bytea,"
            f" record bytea) WITH (toast_tuple_target = {width + _BESIDE_SIGNS});"
            f"ALTER TABLE {self.rows} ALTER signs SET STORAGE PLAIN, ALTER terms SET STORAGE MAIN,"
            " ALTER record SET STORAGE EXTERNAL;"
            f"CREATE INDEX ON {self.rows} USING gin (terms) WITH (fastupdate = off);"
            f"CREATE TABLE {self.coarse} (key uuid PRIMARY KEY, coarse bytea)"
            " WITH (toast_tuple_target = 8160);"
            f"ALTER TABLE {self.coarse} ALTER coarse SET STORAGE EXTERNAL"
        )

    def upsert(self, connection: Connection, rows: Sequence[Row], *, is_format_1: bool) -> None:
        rows = sorted(rows, key=lambda row: row.key)  # or two writers could deadlock
        columns = dict(list(_COLUMNS.items())[:-1]) if is_format_1 else _COLUMNS
        values = (
            (row.key, row.terms, row.label, row.text, row.record, *signs.stored(row.vector)) for row in rows
        )
        _upsert(connection, self.rows, columns, values)
        if coarse := [(row.key, row.coarse) for row in rows if row.coarse]:
            _upsert(connection, self.coarse, {"coarse": "%b"}, coarse)

    def condition(self, where: TermFilter | None) -> str:
        if where is None:
            return "true"
        if isinstance(where, HasAny):
            terms = f"'{array(map(str, where.terms))}'::bigint[]"
            if len(where.terms) <= _FEW_TERMS:
                return f"terms && {terms}"
            return f"key IN (SELECT key FROM unnest({terms}) term JOIN {self.rows} ON terms @> ARRAY[term])"
        joined = (" AND " if where.how == "all" else " OR ").join(map(self.condition, where.parts))
        return f"NOT ({joined})" if where.how == "none" else f"({joined})"


def array(items: Iterable[str]) -> str:
    return "{" + ",".join(items) + "}"


def _upsert(
    connection: Connection, table: str, columns: dict[str, str], rows: Iterable[Sequence[object]]
) -> None:
    """A row is a key, and then at least a value for each column."""
    connection.cursor().executemany(
        f"INSERT INTO {table} (key, {', '.join(columns)}) VALUES (%s::uuid, {', '.join(columns.values())})"
        f" ON CONFLICT (key) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns)}",
        (row[: 1 + len(columns)] for row in rows),
    )
