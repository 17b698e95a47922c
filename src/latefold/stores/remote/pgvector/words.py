"""A generation's text index in PostgreSQL: two tables beside its rows.

`..._words` has each passage's words and their counts as JSON, under a GIN index. It is apart from the rows,
which are wide, so that ranking by BM25 reads few pages. `..._stats` has how many passages hold each word,
since counting them would take time in step with the table. Words are only letters and digits.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....search import fusion
from ..driver import TermFilter
from ..text_index import Matches, Statistics
from .connections import Connection, Connections
from .tables import Tables, array

_TOTALS = "#passages", "#length"  # kept among the words' statistics
_RANKED = 64  # words: the heaviest of a long query choose its best rows


class Words:
    def __init__(self, connections: Connections, tables: Tables) -> None:
        self._use, self._tables, self._words, self._stats = (
            connections.use,
            tables,
            tables.words,
            tables.stats,
        )

    def create(self, connection: Connection) -> None:
        # Entries reach the GIN index in batches, which are small because every search reads the latest one.
        connection.execute(
            f"CREATE TABLE {self._words} (key uuid PRIMARY KEY, length integer NOT NULL,"
            " words jsonb NOT NULL) WITH (toast_tuple_target = 8160);"
            f"CREATE INDEX ON {self._words} USING gin (words) WITH (gin_pending_list_limit = 512);"
            f'CREATE TABLE {self._stats} (word text COLLATE "C" PRIMARY KEY, count bigint NOT NULL)'
            " WITH (fillfactor = 70)"
        )

    def write(self, connection: Connection, new: Mapping[str, dict[str, int]]) -> None:
        """Set these keys' words, which are none for a deleted row. The transaction has locked their rows."""
        sql = f"SELECT uuid_send(key), words FROM {self._words} WHERE key = ANY(%s::uuid[])"
        old = {key.hex(): words for key, words in connection.execute(sql, [array(list(new))])}
        changed = [key for key, words in new.items() if words != old.get(key, {})]
        removed, added = ({key: each[key] for key in changed if each.get(key)} for each in (old, new))
        if removed:
            sql = f"DELETE FROM {self._words} WHERE key = ANY(%s::uuid[])"
            connection.execute(sql, [array(list(removed))])
        if added:
            with connection.cursor().copy(f"COPY {self._words} FROM STDIN") as copy:
                for key, words in added.items():
                    copy.write_row((key, sum(words.values()), json.dumps(words)))
        changes = _tally(added)
        changes.subtract(_tally(removed))
        self._add_to_statistics(connection, changes)

    def _add_to_statistics(self, connection: Connection, changes: Counter[str]) -> None:
        """Writers take turns from here to their commit. They lock words in order, so they cannot deadlock."""
        if words := sorted(word for word, change in changes.items() if change):
            connection.execute(
                f"INSERT INTO {self._stats} AS held SELECT * FROM unnest(%s::text[], %s::bigint[])"
                " ON CONFLICT (word) DO UPDATE SET count = held.count + excluded.count",
                [_quoted_array(words), array([str(changes[word]) for word in words])],
            )
        if fewer := [word for word in words if changes[word] < 0]:
            sql = f"DELETE FROM {self._stats} WHERE word = ANY(%s::text[]) AND count = 0"
            connection.execute(sql, [_quoted_array(fewer)])

    def statistics(self, words: Sequence[str]) -> Statistics:
        asked = [*_TOTALS, *words]
        held = dict(self._select(f"SELECT word, count FROM {self._stats} WHERE word = ANY({_words(asked)})"))
        passages, length, *holders = (held.get(word, 0) for word in asked)
        return Statistics(passages, length, np.array(holders, np.int64))

    def counts(self, keys: Sequence[str], words: Sequence[str]) -> Matches:
        return self._matches(f"SELECT * FROM {self._words} WHERE key = ANY('{array(keys)}')", words)

    def best(
        self,
        weights: dict[str, float],
        mean: float,
        any_of: Sequence[str] | None,
        where: TermFilter | None,
        limit: int | None,
    ) -> Matches:
        test = f"words ?| {_words(any_of)}" if any_of else "true"
        rows = f"SELECT * FROM {self._words} WHERE {test}{self._and(where)}"
        if limit:
            least, at_mean = fusion.saturations(np.array([0, mean]), mean)
            saturation = f"({least:.6e}::float8 + {(at_mean - least) / mean:.6e}::float8 * length)"
            score = " + ".join(
                f"coalesce({weights[word]:.6e}::float8 / (1 + {saturation} / (words -> '{word}')::int), 0)"
                for word in sorted(weights, key=weights.__getitem__)[-_RANKED:]
            )
            rows += f" ORDER BY {score} DESC, key LIMIT {limit:d}"
        return self._matches(rows, list(weights))

    def with_all(self, words: Sequence[str], where: TermFilter | None, limit: int | None) -> list[str]:
        sql = f"SELECT key FROM {self._words} WHERE words ?& {_words(words)}{self._and(where)}"
        return [key.hex for (key,) in self._select(f"{sql} LIMIT {limit or 'ALL'}")]

    def _and(self, where: TermFilter | None) -> str:
        return (
            f" AND key IN (SELECT key FROM {self._tables.rows} WHERE {self._tables.condition(where)})"
            if where
            else ""
        )

    def _matches(self, rows: str, words: Sequence[str]) -> Matches:
        counts = ", ".join(f"coalesce((words -> '{word}')::int, 0)" for word in words)
        found = self._select(f"SELECT key::text, length, ARRAY[{counts}]::text FROM ({rows}) chosen")
        return Matches(
            [key.replace("-", "") for key, _, _ in found],
            np.array([length for _, length, _ in found], np.int64),
            np.fromstring(",".join(each[1:-1] for *_, each in found), np.int64, sep=",").reshape(
                len(found), len(words)
            ),
        )

    def _select(self, sql: str) -> list[Any]:
        """The planner has no statistics of the words, and might read the whole table to find a rare one."""
        with self._use() as connection:
            cursor = connection.execute(f"SET LOCAL enable_seqscan = off; SET LOCAL jit = off; {sql}")
            return cursor.set_result(-1).fetchall()


def _quoted_array(words: Sequence[str]) -> str:
    """Quoted, or the word "null" would be no word."""
    return '{"' + '","'.join(words) + '"}'


def _words(words: Sequence[str]) -> str:
    return f"'{_quoted_array(words)}'::text[]"


def _tally(passages: Mapping[str, dict[str, int]]) -> Counter[str]:
    tally = Counter(word for words in passages.values() for word in words)
    totals = len(passages), sum(sum(words.values()) for words in passages.values())
    tally.update(dict(zip(_TOTALS, totals, strict=True)))
    return tally
