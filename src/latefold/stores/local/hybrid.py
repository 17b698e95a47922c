"""Hybrid search of one snapshot: its passages as the `Source` that `fusion` searches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...core.documents import Hit
from ...core.errors import damaged
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...kernels.records import score_records
from ...search import fusion
from ..protocol import Search
from .bm25 import Corpus, TextQuery
from .search import View, view_of
from .snapshot import Snapshot

_SAMPLED = 32  # passages, and tokens of each, for the scale of the index's tokens

Ranked = tuple[list[int], list[float]]  # rows and their MaxSim, best first


class _Passages(Corpus):
    """A corpus with its tokens. It has no reference to its snapshot, so it is freed with that."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        assert snapshot.trained
        self._layout = snapshot.trained.tokens.layout
        self._first_of = dict(zip(self.segments, self.firsts, strict=False))
        self._addresses = np.concatenate([segment.addresses for segment in self.segments])
        self._lengths = np.concatenate([segment.lengths for segment in self.segments], dtype=np.int64)
        self.stops = np.cumsum(np.bincount(self.documents)).data  # where each document's rows end
        live, sample = np.flatnonzero(self.alive), []
        for segment, row in map(self.locate, live[:: len(live) // _SAMPLED + 1].tolist()):
            [tokens] = snapshot.decode(segment, range(row, row + 1))
            if not np.isfinite(tokens).all():
                raise damaged(segment.name, "its tokens hold NaN or infinity")
            sample.append(tokens[:: len(tokens) // _SAMPLED + 1].copy())
        self.scale = fusion.token_scale(np.concatenate(sample))

    def maxsim(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return score_records(
            self._layout, query.ctypes.data, len(query), self._addresses[rows], self._lengths[rows]
        )

    def mask(self, view: View) -> np.ndarray:
        allowed = np.zeros(len(self.alive), bool)
        for segment, mask in view.leaves:
            allowed[self._first_of[segment] :][: len(mask)] |= mask
        return allowed

    def rows(self, snapshot: Snapshot, id: str) -> range:
        """A document's rows, which are none if it is missing."""
        if (found := snapshot.find(id)) is None:
            return range(0)
        first = self._first_of[found[0]] + found[1].start
        return range(first, self.stops[first])

    def renumber(self, view: View, rows: np.ndarray) -> list[int]:
        """A view's rows as ours. Its numbers skip the segments in which it allows nothing."""
        if len(view.segments) < len(self.segments):
            shifts = np.array([self._first_of[segment] for segment in view.segments]) - view.firsts[:-1]
            rows = rows + shifts[np.searchsorted(view.firsts, rows, "right") - 1]
        return rows.tolist()

    def hit(self, row: int, score: float) -> Hit:
        segment, own = self.locate(row)
        return segment.hit(own, score)


_cache: WeakKeyDictionary[Snapshot, _Passages] = WeakKeyDictionary()


def _passages_of(snapshot: Snapshot) -> _Passages:
    return _cache.get(snapshot) or _cache.setdefault(snapshot, _Passages(snapshot))


class _Source:
    """`fusion.Source`. A row that is not allowed has a keyword score of 0, which is never asked for."""

    def __init__(
        self,
        passages: _Passages,
        query: np.ndarray,
        keywords: np.ndarray,
        by_maxsim: Callable[[int, float], Ranked],
    ) -> None:
        self._passages, self._query, self._keywords, self._by_maxsim = passages, query, keywords, by_maxsim

    def by_maxsim(self, count: int, recall: float) -> Ranked:
        return self._by_maxsim(count, recall)

    def by_keywords(self, count: int | None, least: float) -> list[int]:
        rows = (self._keywords > max(0, least)).nonzero()[0]
        if count and len(rows) > count:
            rows = rows[self._keywords[rows].argpartition(-count)[-count:]]
        return rows[(-self._keywords[rows]).argsort(kind="stable")].tolist()

    def within(self, document: int, least: float) -> Iterable[int]:
        if (stop := self._passages.stops[document]) == document + 1:
            return ()
        return (document + (self._keywords[document:stop] > max(0, least)).nonzero()[0]).tolist()

    def score(self, passages: list[int]) -> Iterable[tuple[int, float]]:
        rows = np.array(passages, np.int64)
        scores = self._passages.maxsim(self._query, rows) + self._keywords[rows]
        return zip(self._passages.documents[rows].tolist(), scores.tolist(), strict=True)


def search(
    snapshot: Snapshot,
    queries: Any,
    search: Search,
    plain_search: Callable[[Snapshot, Any, Search, int | None], list[list[Hit]]],
    threads: int | None,
) -> list[list[Hit]]:
    """`queries` are `TokenSets`, or the `DeviceSets` that `plain_search` takes on a device."""
    on_device = not isinstance(queries, TokenSets)
    arrays = _to_host(queries) if on_device else queries.arrays
    if not snapshot.segments or (view := view_of(snapshot, search)) is None:
        return [[] for _ in arrays]
    passages, texts = _passages_of(snapshot), search.texts or []
    allowed = passages.alive if search.where is None and search.subset is None else passages.mask(view)
    results: list[list[Hit]] = [[]] * len(arrays)

    def by_maxsim(item: int, count: int, recall: float) -> Ranked:
        deeper = replace(search, k=count, recall=recall)
        if on_device:
            query = type(queries)(queries.device, [arrays[item]], "the query")
            [hits] = plain_search(snapshot, query, deeper, 1)
            return [passages.rows(snapshot, hit.id)[hit.passage] for hit in hits], [hit.score for hit in hits]
        [rows], [scores] = view.rank(queries[item : item + 1], deeper)
        return passages.renumber(view, rows[rows >= 0]), scores[rows >= 0].tolist()

    def work(some: slice) -> None:
        for item in range(some.start, some.stop):
            query, words = arrays[item], TextQuery(passages, texts[item])
            keywords = words.scores(fusion.unit(query, passages.scale))
            if allowed is not passages.alive:
                keywords *= allowed
            source = _Source(passages, query, keywords, partial(by_maxsim, item))
            if words.quoted:
                best = fusion.best_of(source, words.with_phrases(allowed), search.k)
            else:
                best = fusion.best(source, search.k, search.recall)
            results[item] = [passages.hit(row, score) for row, score in best]

    parallel_for(work, len(arrays), 1 if on_device else threads)
    return results


def _to_host(queries: Any) -> list[np.ndarray]:
    return [
        tokens
        for _, chunk in queries.chunks()
        for tokens in np.split(chunk.tokens.cpu().numpy(), np.cumsum(chunk.lengths)[:-1])
    ]


def keyword_scores(snapshot: Snapshot, query: np.ndarray, text: str, ids: Sequence[str]) -> list[np.ndarray]:
    """The keyword score of each passage of each document, or minus infinity if it lacks a quoted phrase."""
    passages = _passages_of(snapshot)
    words = TextQuery(passages, text)
    keywords = words.scores(fusion.unit(query, passages.scale))
    documents = [np.array(passages.rows(snapshot, id), np.int64) for id in ids]
    if words.quoted:
        lacking = np.zeros(len(keywords), bool)
        for rows in documents:
            lacking[rows] = True
        lacking[words.with_phrases(lacking)] = False
        keywords[lacking] = -np.inf
    return [keywords[rows] for rows in documents]
