"""Text as words, as SQLite's FTS5 splits and stems them. Every store indexes these same words."""

import atexit
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache

import numpy as np

from ..core import forks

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


def posting_lists(texts: Sequence[str | None]) -> tuple[list[bytes], np.ndarray, np.ndarray, np.ndarray]:
    """The words in order, where each one's list starts, and the lists: which texts hold it, and how often."""
    index = []
    if any(texts):
        with forks.postponed(), closing(_connect()) as db:
            index = _invert(db, texts)
    if not index:
        return [], np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.int32)
    words, uses = zip(*index, strict=True)
    rows = np.fromstring(b",".join(uses), np.int32, sep=",")
    firsts = np.arange(len(words) + 1, dtype=np.int64) * len(texts)
    pairs = np.repeat(firsts[:-1], [each.count(b",") + 1 for each in uses]) + rows
    pairs, counts = np.unique(pairs, return_counts=True)
    starts = np.searchsorted(pairs, firsts).astype(np.int64)
    return list(words), starts, (pairs % len(texts)).astype(np.int32), counts.astype(np.int32)
