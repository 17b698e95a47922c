"""Match a query's text against a snapshot's keyword indexes: BM25, codes and names, and quoted phrases."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from ...core.errors import damaged
from ...search import fusion, postings
from ..keyword_query import MOST_READ, NO_WORDS, KeywordQuery, rare_holders
from .segment import Segment
from .snapshot import Snapshot


class Corpus:
    """A snapshot's passages, numbered end to end.

    BM25's statistics are of all the live ones. Those of one segment would weigh a word differently in each.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.segments = [live.segment for live in snapshot.segments]
        self.firsts = [0, *accumulate(map(len, self.segments))]
        self.alive = np.concatenate([live.alive for live in snapshot.segments])
        lengths, table, self.files = np.zeros(len(self.alive), np.float32), [], []
        for segment, first in zip(self.segments, self.firsts, strict=False):
            if segment.keywords:
                lengths[first : first + len(segment)] = segment.keywords.lengths
                table.append(segment.keywords.entry(first))
                self.files.append(segment.keywords.file)
        self.table, self.with_words = np.array(table, np.int64), int(np.count_nonzero(lengths[self.alive]))
        if not self.with_words:
            raise ValueError(NO_WORDS)
        mean = float(lengths.sum(where=self.alive, dtype=np.float64)) / self.with_words
        self.saturations = fusion.saturations(lengths, mean)
        self.saturations[~self.alive] = np.inf  # so that a deleted row scores 0
        self.documents = np.arange(len(lengths)) - np.concatenate([each.passages for each in self.segments])

    def locate(self, row: int) -> tuple[Segment, int]:
        at = bisect_right(self.firsts, row) - 1
        return self.segments[at], row - self.firsts[at]

    def text(self, row: int) -> str:
        segment, own = self.locate(row)
        return segment.text(own) or ""


class TextQuery(KeywordQuery):
    """One query's text, looked up in a corpus."""

    def __init__(self, corpus: Corpus, text: str) -> None:
        super().__init__(text)
        self._corpus, words = corpus, self.words
        joined = np.frombuffer(b"".join(words), np.uint8)
        offsets = np.array([0, *accumulate(map(len, words))], np.int64)
        self._spans, self._holders, fault = postings.find(corpus.table, joined, offsets, corpus.alive)
        if fault >= 0:
            raise damaged(corpus.files[fault], "a word's rows are out of order or range")

    def scores(self, unit: float) -> np.ndarray:
        """Every row's keyword score, as `fusion` defines it."""
        corpus = self._corpus
        idfs = fusion.idf(corpus.with_words, self._holders)
        weights = self.weights(idfs, unit).astype(np.float32)
        scores = postings.bm25(corpus.table, self._spans, weights, corpus.saturations)
        bonuses: dict[int, float] = {}
        for name, words in self.names.items():
            if len(candidates := self._with_all(words)) > MOST_READ:
                continue
            texts = ((row, corpus.documents[row], corpus.text(row)) for row in candidates.tolist())
            if (found := rare_holders(name, texts)) and found[0]:
                bonus = unit * self.bonus(name, found[1], idfs, self._holders)
                bonuses |= {row: max(bonus, bonuses.get(row, 0)) for row in found[0]}
        for row, bonus in bonuses.items():
            scores[row] += bonus
        return scores

    def with_phrases(self, allowed: np.ndarray) -> list[int]:
        """The allowed rows that hold every quoted phrase."""
        rows = self._with_all(self.quoted_words) if self.quoted_words else np.flatnonzero(allowed)
        return [row for row in rows[allowed[rows]].tolist() if self.holds_phrases(self._corpus.text(row))]

    def _with_all(self, words: list[int]) -> np.ndarray:
        rarest_first = np.array(sorted(set(words), key=self._holders.__getitem__), np.int64)
        return postings.intersect(self._corpus.table, self._spans, rarest_first, self._corpus.alive)
