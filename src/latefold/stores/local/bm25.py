"""Rank a snapshot's documents by BM25."""

import math
from collections.abc import Iterator
from heapq import nlargest
from operator import itemgetter

import numpy as np

from ...core.documents import Hit
from ..protocol import Search
from .keywords import query_words
from .segment import Segment
from .snapshot import Snapshot

_K1, _B, _LEAST_WEIGHT = 1.2, 0.75, 1e-6  # FTS5's


class Bm25:
    """The scores of FTS5's `bm25()` on one table of all live passages.

    A table for each segment would weigh a word differently in each, and count deleted rows.
    """

    def __init__(self, snapshot: Snapshot, search: Search) -> None:
        self._k = search.k
        self._members = [
            (live, keywords, live.mask(search.where, search.subset))
            for live in snapshot.segments
            if (keywords := live.segment.keywords)
        ]
        lengths = [keywords.lengths[live.alive] for live, keywords, _ in self._members]
        self._passages = sum(map(np.count_nonzero, lengths))
        if snapshot.segments and not self._passages:
            raise ValueError(
                "hybrid search needs words, and this index holds none: add its documents with their text"
            )
        self._mean_length = sum(each.sum(dtype=np.int64) for each in lengths) / max(self._passages, 1)

    def search(self, text: str) -> list[Hit]:
        """The k best allowed documents that share a word with the text, each by its best passage."""
        scores = [np.zeros(len(live.segment)) for live, _, _ in self._members]
        for word, repeats in query_words(text).items():
            found = [(live, keywords, *keywords.find(word)) for live, keywords, _ in self._members]
            holders = sum(np.count_nonzero(live.alive[rows]) for live, _, rows, _ in found)
            weight = max(math.log((self._passages - holders + 0.5) / (holders + 0.5)), _LEAST_WEIGHT)
            for totals, (_, keywords, rows, counts) in zip(scores, found, strict=True):
                saturation = _K1 * (1 - _B + _B * keywords.lengths[rows] / self._mean_length)
                totals[rows] += repeats * weight * counts * (_K1 + 1) / (counts + saturation)
        best = (
            each
            for totals, (live, _, allowed) in zip(scores, self._members, strict=True)
            for each in self._best(live.segment, totals * allowed)
        )
        return [
            segment.hit(max(segment.span(first), key=totals.__getitem__), score)
            for score, first, segment, totals in nlargest(self._k, best, key=itemgetter(0))
        ]

    def _best(self, segment: Segment, scores: np.ndarray) -> Iterator[tuple[float, int, Segment, np.ndarray]]:
        firsts = np.flatnonzero(segment.passages == 0)
        documents = np.maximum.reduceat(scores, firsts)
        chosen = np.flatnonzero(documents)
        if len(chosen) > self._k:
            chosen = chosen[np.argpartition(documents[chosen], -self._k)[-self._k :]]
        for score, first in zip(documents[chosen].tolist(), firsts[chosen].tolist(), strict=True):
            yield score, first, segment, scores
