"""A segment's words, as SQLite's FTS5 splits, stems and indexes them.

FTS5's lists are copied into the segment's file, so they are committed, replaced and dropped with the text.
"""

import atexit
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import pairwise

import numpy as np

from ...core import forks
from ...core.caching import cached_property
from ...core.errors import damaged
from .array_file import check_offsets, expect

_SCHEMA = """
CREATE VIRTUAL TABLE passages USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2');
CREATE VIRTUAL TABLE uses USING fts5vocab(passages, instance);
"""
_query_lock = forks.Lock()


def _connect() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.text_factory = bytes  # the stemmer may cut a character in two
    db.executescript(_SCHEMA)
    return db


@cache
def _query_connection() -> sqlite3.Connection:
    """One for all queries, since making it takes longer than a search."""
    db = _connect()
    atexit.register(db.close)
    return db


def _invert(db: sqlite3.Connection, texts: Sequence[str | None]) -> list[tuple[bytes, bytes]]:
    """Each word, in order, and the position of the text for each of its uses, separated by commas."""
    rows = ((row, text.encode(errors="replace")) for row, text in enumerate(texts) if text)
    try:
        db.executemany("INSERT INTO passages (rowid, text) VALUES (?, ?)", rows)
        return db.execute("SELECT term, group_concat(doc) FROM uses GROUP BY term ORDER BY term").fetchall()
    finally:
        db.rollback()


def query_words(texts: Sequence[str]) -> tuple[list[bytes], list[list[int]]]:
    """The words of a query's texts, and each text as positions in that list, in no particular order.

    A query is indexed like any text, so FTS5 never parses it.
    """
    with _query_lock, forks.postponed():
        index = _invert(_query_connection(), texts)
    positions: list[list[int]] = [[] for _ in texts]
    for position, (_, uses) in enumerate(index):
        for text in uses.split(b","):
            positions[int(text)].append(position)
    return [word for word, _ in index], positions


class Keywords:
    """The words end to end, in order; for each, the rows that hold it and how often; each row's length."""

    def __init__(self, name: str, arrays: Mapping[str, np.ndarray], count: int) -> None:
        """The lists are too long to read on opening, so `postings.find` checks the ones that it uses."""
        edges, pairs = max(2, len(arrays["word_offsets"])), len(arrays["word_rows"])
        self.file, self._words = name, expect(arrays, "words", np.uint8, len(arrays["words"]))
        self._offsets = expect(arrays, "word_offsets", np.int64, edges)
        self._starts = expect(arrays, "word_starts", np.int64, edges)
        self._rows = expect(arrays, "word_rows", np.int32, pairs)
        self._counts = expect(arrays, "word_counts", np.int32, pairs)
        self._lengths = expect(arrays, "word_lengths", np.int32, count)

    @cached_property
    def lengths(self) -> np.ndarray:
        if self._lengths.min() < 0 or not self._lengths.any():
            raise damaged(self.file, "its word_lengths are out of range")
        return self._lengths

    def entry(self, first: int) -> list[int]:
        """Its entry in the table that the kernels of `postings` take."""
        arrays = self._words, self._offsets, self._starts, self._rows, self._counts, self.lengths
        sizes = len(self.lengths), len(self._words), len(self._offsets) - 1, len(self._rows)
        return [first, *sizes, *(array.ctypes.data for array in arrays)]

    def check(self) -> None:
        check_offsets("word_offsets", self._offsets, len(self._words))
        check_offsets("word_starts", self._starts, len(self._rows))
        data = self._words.tobytes()
        words = (data[start:stop] for start, stop in pairwise(self._offsets.tolist()))
        restarts = np.flatnonzero(self._rows[1:] <= self._rows[:-1]) + 1
        if any(one >= other for one, other in pairwise(words)) or not np.isin(restarts, self._starts).all():
            raise ValueError("its words or their rows are out of order")
        in_range = self._rows.min() >= 0 and self._rows.max() < len(self.lengths) and self._counts.min() > 0
        if not in_range or not np.array_equal(
            np.bincount(self._rows, self._counts, len(self.lengths)), self.lengths
        ):
            raise ValueError("its word_counts do not add up to its word_lengths")

    @staticmethod
    def arrays(texts: Sequence[str | None]) -> dict[str, np.ndarray]:
        """The keyword index's arrays, or none if the texts have no words."""
        if not any(texts):
            return {}
        with forks.postponed(), closing(_connect()) as db:
            if not (index := _invert(db, texts)):
                return {}
        words, uses = zip(*index, strict=True)
        rows = np.fromstring(b",".join(uses), np.int32, sep=",")
        firsts = np.arange(len(words) + 1, dtype=np.int64) * len(texts)
        pairs = np.repeat(firsts[:-1], [each.count(b",") + 1 for each in uses]) + rows
        pairs, counts = np.unique(pairs, return_counts=True)
        return {
            "words": np.frombuffer(b"".join(words), np.uint8),
            "word_offsets": np.cumsum([0, *map(len, words)], dtype=np.int64),
            "word_starts": np.searchsorted(pairs, firsts).astype(np.int64),
            "word_rows": (pairs % len(texts)).astype(np.int32),
            "word_counts": counts.astype(np.int32),
            "word_lengths": np.bincount(rows, minlength=len(texts)).astype(np.int32),
        }
