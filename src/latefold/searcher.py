"""One search call on any store: the store ranks documents, and this turns them into the hits asked for."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .core.batches import batched
from .core.documents import Hit, Passage
from .core.filters import And, Filter
from .core.tokens import TokenSets
from .kernels.jit import parallel_for
from .search.results import HitSelection
from .stores.protocol import Search, Store

_READ = 256  # passages in one request to the store


@dataclass(slots=True)
class Searcher:
    store: Store
    search: Search
    selection: HitSelection
    context: int
    min_score: float | None

    def plain(self, queries: TokenSets) -> list[list[Hit]]:
        """Each query's k best documents, in one call to the store."""
        return list(map(self._finish, self.store.search(queries, self.search)))

    def selected(
        self, queries: TokenSets, prepare: Callable[[np.ndarray], Any], threads: int | None
    ) -> list[list[Hit]]:
        """For any selection, a query at a time. `prepare` makes one query what the store's `search` takes."""
        results: list[list[Hit]] = [[]] * len(queries)

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                query, text = queries.arrays[item], self.search.texts[item] if self.search.texts else None
                documents, passages = (
                    partial(self._documents, prepare(query), text),
                    partial(self._passages, query, text),
                )
                results[item] = self._finish(self.selection.page(documents, passages))

        parallel_for(work, len(queries), threads)
        return results

    def _documents(self, query: Any, text: str | None, k: int, also: Filter | None) -> list[Hit]:
        where = And((self.search.where, also)) if self.search.where and also else self.search.where or also
        return self.store.search(
            query, replace(self.search, k=k, where=where, texts=None if text is None else [text])
        )[0]

    def _passages(self, query: np.ndarray, text: str | None, hits: list[Hit], most: int) -> list[Hit]:
        tables = self.store.passage_scores(query, text, [hit.id for hit in hits])
        best = [
            (hit, number, float(scores[number]))
            for hit, scores in zip(hits, tables, strict=True)
            for number in np.argsort(-scores, kind="stable")[:most].tolist()
            if scores[number] > -np.inf
        ]
        stored = self._read((hit.id, number) for hit, number, _ in best)
        return [
            Hit(hit.id, score, deepcopy(hit.metadata), passage.text, number, passage.headings)
            for hit, number, score in best
            if (passage := stored.get((hit.id, number)))
        ]

    def _finish(self, hits: list[Hit]) -> list[Hit]:
        if self.min_score is not None:
            hits = [hit for hit in hits if hit.score >= self.min_score]
        if self.context:
            around = [
                [
                    (hit.id, number)
                    for number in range(max(0, hit.passage - self.context), hit.passage + self.context + 1)
                ]
                for hit in hits
            ]
            stored = self._read(place for places in around for place in places)
            for hit, places in zip(hits, around, strict=True):
                hit.context = (
                    "".join(stored[place].text or "" for place in places if place in stored) or hit.text
                )
        return hits

    def _read(self, places: Iterable[tuple[str, int]]) -> dict[tuple[str, int], Passage]:
        return {
            place: passage
            for batch in batched(dict.fromkeys(places), _READ)
            for place, passage in zip(batch, self.store.passages(batch, False), strict=True)
            if passage
        }
