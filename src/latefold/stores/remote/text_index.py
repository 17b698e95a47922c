"""The inverted index of words that a driver may keep beside a generation's rows, for hybrid search.

The driver's `write` changes it in the same commit as the rows, from their `word_counts`. A word is 1 to 24
ASCII letters and digits (see `spelled`), so it needs no escaping in any query language.
"""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..words import posting_lists
from .driver import Row, TermFilter
from .rows import read_content

_LONGEST = 24


class Statistics(NamedTuple):
    passages: int  # that have words
    length: int  # their words, in all
    holders: np.ndarray  # how many passages hold each word that was asked about


class Matches(NamedTuple):
    keys: list[str]
    lengths: np.ndarray  # each row's number of words
    counts: np.ndarray  # (rows, words): how often it holds each word that was asked about


class TextIndex(Protocol):
    """One generation's. Words and keys are distinct, and there is at least one, except for `statistics`."""

    def statistics(self, words: Sequence[str]) -> Statistics:
        """In a large table they may be some seconds old."""

    def counts(self, keys: Sequence[str], words: Sequence[str]) -> Matches:
        """For these rows, in any order. It may leave out those that hold none of the words."""

    def best(
        self,
        weights: dict[str, float],
        mean: float,
        any_of: Sequence[str] | None,
        where: TermFilter | None,
        limit: int | None,
    ) -> Matches:
        """At least the `limit` best rows by BM25, with `weights` for idfs and this mean length, in any order.

        It reads only the matching rows that hold `any_of` some words, or without those, every matching row.
        """

    def with_all(self, words: Sequence[str], where: TermFilter | None, limit: int | None) -> list[str]:
        """The keys of up to `limit` matching rows that hold all of the words."""


@runtime_checkable
class TextDriver(Protocol):
    """A driver whose `create` gives a generation a text index."""

    def text_index(self, generation: str) -> TextIndex | None:
        """None if the generation is of format 1, which has none."""


def spelled(word: bytes) -> str:
    """A word as it is stored. FTS5 gives no capital letters, so a hash cannot be taken for a word."""
    if word.isalnum() and len(word) <= _LONGEST:
        return word.decode()
    return "H" + blake2b(word, digest_size=8).hexdigest()


def word_counts(rows: Sequence[Row]) -> list[dict[str, int]]:
    """How often each row's text holds each of its words."""
    words, starts, holders, counts = posting_lists([read_content(row.text).text for row in rows])
    order = np.argsort(holders, kind="stable")
    by_row = np.repeat(np.array(list(map(spelled, words)), object), np.diff(starts))[order].tolist()
    edges, times = np.searchsorted(holders[order], np.arange(len(rows) + 1)).tolist(), counts[order].tolist()
    return [dict(zip(by_row[start:stop], times[start:stop], strict=True)) for start, stop in pairwise(edges)]
