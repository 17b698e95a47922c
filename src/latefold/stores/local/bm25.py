"""Match a query's text against a snapshot's keyword indexes: BM25, codes and names, and quoted phrases."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from ...core.errors import damaged
from ...search import fusion, phrases, postings
from .keywords import query_words
from .segment import Segment
from .snapshot import Snapshot

_MOST_READ = 1000  # passages, in looking for one code or name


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
            raise ValueError(
                "hybrid search needs words, and this index holds none: add its documents with their text"
            )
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


class TextQuery:
    """One query's text, looked up in a corpus."""

    def __init__(self, corpus: Corpus, text: str) -> None:
        self._corpus, self.quoted, self._names = corpus, phrases.quoted(text), phrases.names(text)
        # Such a phrase may be part of what the index takes for one word, so the index cannot find it.
        indexed = " ".join(phrase for phrase in self.quoted if not phrases.is_unspaced(phrase))
        words, (self._words, self._quoted_words, *self._name_words) = query_words(
            [text, indexed, *self._names]
        )
        joined = np.frombuffer(b"".join(words), np.uint8)
        offsets = np.array([0, *accumulate(map(len, words))], np.int64)
        self._spans, self._holders, fault = postings.find(corpus.table, joined, offsets, corpus.alive)
        if fault >= 0:
            raise damaged(corpus.files[fault], "a word's rows are out of order or range")

    def scores(self, unit: float) -> np.ndarray:
        """Every row's keyword score, as `fusion` defines it."""
        corpus = self._corpus
        idfs = fusion.idf(corpus.with_words, self._holders)
        weights = idfs * np.bincount(self._words, minlength=len(idfs))
        scaled = weights * (unit * fusion.BM25_WEIGHT / (weights.sum() or 1))
        scores = postings.bm25(corpus.table, self._spans, scaled.astype(np.float32), corpus.saturations)
        bonuses: dict[int, float] = {}
        for name, words in zip(self._names, self._name_words, strict=True):
            rows, documents = self._rare_holders(name, words)
            if rows:
                share = min(1, idfs[words].sum() / weights[self._holders > 0].sum())
                bonus = unit * fusion.name_bonus(name, share, documents)
                bonuses |= {row: max(bonus, bonuses.get(row, 0)) for row in rows}
        for row, bonus in bonuses.items():
            scores[row] += bonus
        return scores

    def _rare_holders(self, name: str, words: list[int]) -> tuple[list[int], int]:
        """The rows that hold a code or name, and how many documents they are in. None unless it is rare."""
        if not words or len(candidates := self._with_all(words)) > _MOST_READ:
            return [], 0
        rows, documents = [], set()
        for row in candidates.tolist():
            if phrases.holds_name(self._corpus.text(row), name):
                rows.append(row)
                documents.add(self._corpus.documents[row])
                if len(documents) > fusion.RARE:
                    return [], 0
        return rows, len(documents)

    def with_phrases(self, allowed: np.ndarray) -> list[int]:
        """The allowed rows that hold every quoted phrase."""
        rows = self._with_all(self._quoted_words) if self._quoted_words else np.flatnonzero(allowed)
        wanted = list(map(phrases.normalized, self.quoted))
        texts = ((row, phrases.normalized(self._corpus.text(row))) for row in rows[allowed[rows]].tolist())
        return [row for row, text in texts if all(phrase in text for phrase in wanted)]

    def _with_all(self, words: list[int]) -> np.ndarray:
        rarest_first = np.array(sorted(set(words), key=self._holders.__getitem__), np.int64)
        return postings.intersect(self._corpus.table, self._spans, rarest_first, self._corpus.alive)
