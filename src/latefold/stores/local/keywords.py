"""A segment's words, as SQLite's FTS5 splits, stems and indexes them.

FTS5's lists are copied into the segment's file, so they are committed, replaced and dropped with the text.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np

from ...core import forks
from ...core.errors import damaged
from .array_file import check_offsets, expect

_SCHEMA = """
CREATE VIRTUAL TABLE passages USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2');
CREATE VIRTUAL TABLE uses USING fts5vocab(passages, instance);
"""


def invert(texts: Sequence[str | None]) -> list[tuple[bytes, bytes]]:
    """Each word, in order, and the position of the text for each of its uses, separated by commas."""
    rows = ((row, text.encode(errors="replace")) for row, text in enumerate(texts) if text)
    with forks.postponed(), closing(sqlite3.connect(":memory:")) as db:
        db.text_factory = bytes  # the stemmer may cut a character in two
        db.executescript(_SCHEMA)
        db.executemany("INSERT INTO passages (rowid, text) VALUES (?, ?)", rows)
        return db.execute("SELECT term, group_concat(doc) FROM uses GROUP BY term ORDER BY term").fetchall()


def query_words(text: str) -> dict[bytes, int]:
    """How often each word occurs. A query is indexed like any text, so FTS5 never parses it."""
    return {word: uses.count(b",") + 1 for word, uses in invert([text])}


class Keywords:
    """The words end to end, in order; for each, the rows that hold it and how often; each row's length."""

    def __init__(self, name: str, arrays: Mapping[str, np.ndarray], count: int) -> None:
        """The lists are too long to read on opening, so `find` checks the one that it returns."""
        edges, pairs = max(2, len(arrays["word_offsets"])), len(arrays["word_rows"])
        self._name, self._words = name, expect(arrays, "words", np.uint8, len(arrays["words"])).data
        self._offsets = expect(arrays, "word_offsets", np.int64, edges).data
        self._starts = expect(arrays, "word_starts", np.int64, edges)
        self._rows = expect(arrays, "word_rows", np.int32, pairs)
        self._counts = expect(arrays, "word_counts", np.int32, pairs)
        self.lengths = expect(arrays, "word_lengths", np.int32, count)
        if self.lengths.min() < 0 or not self.lengths.any():
            raise ValueError("its word_lengths are out of range")

    def _word(self, number: int) -> bytes:
        return bytes(self._words[self._offsets[number] : self._offsets[number + 1]])

    def find(self, word: bytes) -> tuple[np.ndarray, np.ndarray]:
        """The rows that hold a word, deleted or not, and how often each does."""
        numbers = range(len(self._offsets) - 1)
        at = bisect_left(numbers, word, key=self._word)
        found = slice(*self._starts[at : at + 2]) if at in numbers and self._word(at) == word else slice(0)
        rows, counts = self._rows[found], self._counts[found]
        if len(rows) and not ((rows[1:] > rows[:-1]).all() and self._in_range(rows, counts)):
            raise damaged(self._name, "a word's rows are out of order or range")
        return rows, counts

    def _in_range(self, rows: np.ndarray, counts: np.ndarray) -> bool:
        known = rows.min() >= 0 and rows.max() < len(self.lengths)
        return bool(known and counts.min() > 0 and (counts <= self.lengths[rows]).all())

    def check(self) -> None:
        check_offsets("word_offsets", np.asarray(self._offsets), len(self._words))
        check_offsets("word_starts", self._starts, len(self._rows))
        words = map(self._word, range(len(self._offsets) - 1))
        restarts = np.flatnonzero(self._rows[1:] <= self._rows[:-1]) + 1
        if any(one >= other for one, other in pairwise(words)) or not np.isin(restarts, self._starts).all():
            raise ValueError("its words or their rows are out of order")
        if not self._in_range(self._rows, self._counts) or not np.array_equal(
            np.bincount(self._rows, self._counts, len(self.lengths)), self.lengths
        ):
            raise ValueError("its word_counts do not add up to its word_lengths")

    @staticmethod
    def arrays(texts: Sequence[str | None]) -> dict[str, np.ndarray]:
        """The keyword index's arrays, or none if the texts have no words."""
        if not any(texts) or not (index := invert(texts)):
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
