"""A generation's text index in LanceDB: three columns of its rows, and a label list index over `words`.

Lance's full-text index would not tell how many rows hold a word, which BM25 needs to score as a folder does.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..driver import Row, TermFilter
from ..text_index import Matches, Statistics, word_counts
from . import sql

COLUMNS = [("words", pa.list_(pa.string())), ("counts", pa.list_(pa.int32())), ("length", pa.int32())]
_LARGE, _KEPT = 10_000, 10  # the statistics of so many passages outlive a write, up to this age in seconds
_REMEMBERED = 1 << 16  # words


def has_columns(table: Any) -> bool:
    return "words" in table.schema.names


def columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    counted = word_counts(rows)
    counts = [list(each.values()) for each in counted]
    return {"words": list(map(list, counted)), "counts": counts, "length": list(map(sum, counts))}


@dataclass
class _Counted:
    table: Any
    passages: int
    length: int
    holders: dict[str, int] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)

    def describes(self, table: Any) -> bool:
        is_recent = self.passages > _LARGE and time.monotonic() - self.since < _KEPT
        return (table is self.table or is_recent) and len(self.holders) < _REMEMBERED


class Words:
    def __init__(self, on_table: Callable[[Callable[[Any], Any]], Any]) -> None:
        """`on_table` runs a function on the table of rows, at its latest commit."""
        self._on_table = on_table
        self._counted: _Counted | None = None

    def statistics(self, words: Sequence[str]) -> Statistics:
        def read(table: Any) -> Statistics:
            if not ((counted := self._counted) and counted.describes(table)):
                lengths = table.search().select(["length"]).limit(None).to_arrow()["length"].to_numpy()
                counted = self._counted = _Counted(table, int(np.count_nonzero(lengths)), int(lengths.sum()))
            for word in words:
                if word not in counted.holders:
                    counted.holders[word] = table.count_rows(_has("any", [word]))
            holders = np.array([counted.holders[word] for word in words], np.int64)
            return Statistics(counted.passages, counted.length, np.minimum(holders, counted.passages))

        return self._on_table(read)

    def counts(self, keys: Sequence[str], words: Sequence[str]) -> Matches:
        return self._matches(sql.among(keys), words)

    def best(
        self,
        weights: dict[str, float],
        mean: float,
        any_of: Sequence[str] | None,
        where: TermFilter | None,
        limit: int | None,
    ) -> Matches:
        """It gives all that it reads, since they are in this process by then."""
        return self._matches(_both(_has("any", any_of) if any_of else "length > 0", where), list(weights))

    def with_all(self, words: Sequence[str], where: TermFilter | None, limit: int | None) -> list[str]:
        test = _both(_has("all", words), where)
        found = self._on_table(
            lambda table: table.search().where(test).select(["key"]).limit(limit).to_arrow()
        )
        return found["key"].to_pylist()

    def _matches(self, test: str, words: Sequence[str]) -> Matches:
        def read(table: Any) -> Matches:
            keys, lengths, counts = [], [np.empty(0, np.int32)], [np.empty((0, len(words)), np.int32)]
            search = table.search().where(test).select(["key", "words", "counts", "length"]).limit(None)
            for batch in search.to_batches():
                positions = pc.index_in(batch["words"].flatten(), pa.array(words)).fill_null(-1).to_numpy()
                rows, asked = pc.list_parent_indices(batch["words"]).to_numpy(), positions >= 0
                held = np.zeros((len(batch), len(words)), np.int32)
                held[rows[asked], positions[asked]] = batch["counts"].flatten().to_numpy()[asked]
                keys += batch["key"].to_pylist()
                lengths.append(batch["length"].to_numpy())
                counts.append(held)
            return Matches(keys, np.concatenate(lengths), np.concatenate(counts))

        return self._on_table(read)


def _has(how: str, words: Sequence[str]) -> str:
    return f"array_has_{how}(words, ['" + "','".join(words) + "'])"  # they are letters and digits


def _both(test: str, where: TermFilter | None) -> str:
    return f"{test} AND {sql.condition(where)}" if where else test
