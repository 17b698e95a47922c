"""Hybrid search: a passage scores its MaxSim plus a keyword score, and a document scores its best passage.

    keyword score = unit * (12 * BM25 / the sum of the query's idfs + a bonus for a rare code or name)

`unit` is 1 for 32 query tokens of unit length. A store gives its passages as a `Source`, and `best` finds the
top of the fused scores by Fagin's threshold algorithm.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from .phrases import is_code

BM25_WEIGHT = 12
RARE = 4  # the most documents that may hold a code or name for it to earn a bonus
_K1, _B = 1.2, 0.5  # BM25's parameters
_TOKENS = 32  # in a query of ColBERT, for which the weights were chosen
_FEWEST = 10  # a smaller k searches as deep as this


def idf(passages: int, holders: np.ndarray) -> np.ndarray:
    """Lucene's, which is positive even in an index of two passages."""
    return np.log1p((passages - holders + 0.5) / (holders + 0.5))


def saturations(lengths: np.ndarray, mean: float) -> np.ndarray:
    """For passages of so many words. A word adds idf * count / (count + saturation) to BM25, as in Lucene."""
    return _K1 * (1 - _B + _B * lengths / mean)


def name_bonus(name: str, share: float, documents: int) -> float:
    """For a code or name that so many documents hold, and that has this share of the query's idf.

    At most it is the most that MaxSim can give, which puts the passage first. A code that one document holds
    gets all of that. A name gets little unless it is most of the query, since it may be a passing mention.
    """
    return _TOKENS if documents == 1 and is_code(name) else _TOKENS * share**2 / documents


def token_scale(tokens: np.ndarray) -> float:
    """How far apart MaxSim puts passages, from a sample of an index's tokens. It is 1 for ColBERTv2.

    It is their length, or less if they lie in a narrow cone, where all passages score nearly alike.
    """
    lengths = np.linalg.norm(tokens.astype(np.float64), axis=1)
    mean = (tokens / np.maximum(lengths, 1e-300)[:, None]).mean(axis=0)
    return float(np.median(lengths) * np.clip(2 * (1 - mean @ mean), 0.01, 1))


def unit(query: np.ndarray, scale: float) -> float:
    """The factor that keeps keyword scores in proportion to this query's MaxSim, given `token_scale`."""
    return float(np.sqrt(np.einsum("ij,ij->i", query, query)).sum()) * scale / _TOKENS


class Source(Protocol):
    """The passages that one query may return. Passages and documents are known by numbers."""

    def by_maxsim(self, count: int, recall: float) -> tuple[list[int], list[float]]:
        """The best passage of each of the `count` best documents by MaxSim, best first, with that score."""

    def by_keywords(self, count: int | None, least: float) -> list[int]:
        """The `count` best passages, or all, whose keyword score is over `least`, best first."""

    def within(self, document: int, least: float) -> Iterable[int]:
        """The passages of a document whose keyword score is over `least`."""

    def score(self, passages: list[int]) -> Iterable[tuple[int, float]]:
        """Each passage's document and fused score."""


class _Ranking:
    """The best passage so far of each document."""

    def __init__(self, source: Source, k: int) -> None:
        self._source, self._k = source, k
        self.documents: dict[int, int] = {}  # of each passage that has been scored
        self.best: dict[int, tuple[float, int]] = {}  # the passage is negated, so that the first wins a tie

    def add(self, passages: Iterable[int]) -> None:
        if new := [passage for passage in passages if passage not in self.documents]:
            for passage, (document, score) in zip(new, self._source.score(new), strict=True):
                self.documents[passage] = document
                if document not in self.best or (score, -passage) > self.best[document]:
                    self.best[document] = score, -passage

    def top(self) -> list[tuple[int, float]]:
        return [(-passage, score) for score, passage in sorted(self.best.values(), reverse=True)[: self._k]]

    def threshold(self) -> float:
        top = self.top()
        return top[-1][1] if len(top) == self._k else -np.inf


def best(source: Source, k: int, recall: float) -> list[tuple[int, float]]:
    """The best passage and fused score of each of the k best documents, best first.

    No document outside the MaxSim list has more MaxSim than the list's last. So only passages with a high
    keyword score can still enter the top k, and once those are scored the result is exact. If they are many,
    both lists are deepened only for as long as their second halves give more of the top k than `recall` may
    miss.
    """
    ranking, depth = _Ranking(source, k), 2 * max(k, _FEWEST)
    while True:
        # It may miss more, since its misses are mostly in its second half, below the top k.
        listed, maxsims = source.by_maxsim(depth, max(recall / 2, 1 - 3 * (1 - recall)))
        if not listed:
            return []
        ranking.add(listed)
        ceilings = {
            ranking.documents[passage]: maxsim for passage, maxsim in zip(listed, maxsims, strict=True)
        }
        count = None if recall == 1 else 4 * depth
        matching = (
            source.by_keywords(count, ranking.threshold() - maxsims[-1]) if len(listed) == depth else []
        )
        ranking.add(matching)

        threshold = ranking.threshold()
        contenders = {ranking.documents[passage]: maxsims[-1] for passage, _ in ranking.top()} | ceilings
        ranking.add(
            passage
            for document, ceiling in contenders.items()
            for passage in source.within(document, max(threshold, ranking.best[document][0]) - ceiling)
        )
        top = ranking.top()
        if len(matching) != count:
            return top
        early = {ranking.documents[passage] for passage in listed[: depth // 2] + matching[: count // 2]}
        late = sum(ranking.documents[passage] not in early for passage, _ in top)
        if late <= (1 - recall) * k:
            return top
        depth *= 2


def best_of(source: Source, passages: Iterable[int], k: int) -> list[tuple[int, float]]:
    """`best` among these passages only, such as those that hold a quoted phrase. It scores them all."""
    ranking = _Ranking(source, k)
    ranking.add(passages)
    return ranking.top()
