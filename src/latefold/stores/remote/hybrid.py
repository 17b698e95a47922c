"""Hybrid search of one generation: its rows as the `Source` that `fusion` searches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ...core.batches import batched
from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...search import fusion
from ..keyword_query import MOST_READ, NO_WORDS, KeywordQuery
from ..protocol import Search
from .driver import TermFilter
from .generation import Generation, Selection
from .keywords import (
    IndexedKeywords,
    Keywords,
    ShortlistKeywords,
    document_of,
    has_words,
    read_texts,
    to_key,
    to_number,
)
from .rows import Label, key_of
from .search import Query, Searcher
from .shortlist import Aim
from .state import State
from .terms import prefilter

# The documents that BM25 reorders, where a text index cannot find the best by words.
_SHORTLIST = Search(k=100, recall=0.85, where=None, subset=None, candidates=None)
_OTHERS = 1024  # of their passages besides the best by MaxSim
_MOST_HITS = 1 << 40  # more than any table has, but its multiples fit in a LIMIT
_PAGE = 256  # rows in one request
_ATTEMPTS = 3  # at a search whose hits are replaced meanwhile


class _Query:
    """One query's tokens and words. It keeps its searches by MaxSim, since it may deepen one."""

    def __init__(self, generation: Generation, state: State, tokens: TokenSets, text: str) -> None:
        self.generation, self.tokens, self.text = generation, tokens.arrays[0], KeywordQuery(text)
        self._sets, self._state = tokens, state
        self._queries: list[Query] = []  # one for each filter
        self.keywords = self._keywords()
        if not self.keywords.statistics.passages and generation.count() and not has_words(generation, state):
            raise ValueError(NO_WORDS)

    def _keywords(self) -> Keywords:
        def texts() -> list[tuple[int, str]]:
            return [(passage, hit.text or "") for passage, hit in self.by_maxsim(_SHORTLIST).items()]

        if index := self.generation.text_index:
            return IndexedKeywords(self.generation, index, self.text, self.tokens)
        return ShortlistKeywords(self.generation, self.text, self.tokens, texts)

    def by_maxsim(self, search: Search) -> dict[int, Hit]:
        """The best passage of each of the best documents, best first."""
        selection, aim = (
            Selection(search.where, search.subset),
            Aim(search.k, search.recall, search.candidates),
        )
        query = next((each for each in self._queries if each.searcher.selection == selection), None)
        if query is None:
            self._queries.append(
                query := Query(Searcher(self.generation, self._state, selection), self._sets)
            )
        [hits] = query.searcher.run([query], aim, 1)
        return {to_number(key_of(hit.id, hit.passage)): hit for hit in hits}

    def with_phrases(self, passages: Iterable[int]) -> list[int]:
        return [each for each, text in read_texts(self.generation, passages) if self.text.holds_phrases(text)]


class _Source:
    """`fusion.Source`. A row that goes away during the search scores minus infinity."""

    def __init__(self, query: _Query, search: Search, where: TermFilter | None) -> None:
        self._query, self._search, self._where = query, search, where
        self._generation, self._keywords = query.generation, query.keywords
        self._selection = Selection(search.where, search.subset)
        self._shortlist: dict[int, Hit] = {}
        self._listed: list[int] = []  # the top of the shortlist, which `fusion` was given
        self._labels: dict[int, Label | None] = {}  # by document: None if it is gone or filtered out
        self._fused: dict[int, float] = {}

    def best(self) -> list[tuple[int, float]]:
        search, quoted = self._search, self._keywords.with_quoted_words
        if not self._query.text.quoted:
            return fusion.best(self, search.k, search.recall)
        if (candidates := quoted(self._where, None if search.recall == 1 else MOST_READ)) is None:
            # If the phrases are common, enough of the likeliest passages hold them.
            depth = max(_SHORTLIST.k, 4 * search.k)
            likely = {*self.by_maxsim(depth, _SHORTLIST.recall)[0], *self.by_keywords(depth, 0)}
            if len(top := self._best_with_phrases(likely)) == search.k:
                return top
            candidates = quoted(self._where, None)
        return self._best_with_phrases(candidates or ())

    def _best_with_phrases(self, candidates: Iterable[int]) -> list[tuple[int, float]]:
        return fusion.best_of(self, self._allowed(self._query.with_phrases(candidates)), self._search.k)

    def by_maxsim(self, count: int, recall: float) -> tuple[list[int], list[float]]:
        is_enough = recall == 1 or self._keywords.is_searchable(self._where)
        depth = count if is_enough else max(_SHORTLIST.k, 2 * count)
        found = self._query.by_maxsim(replace(self._search, k=depth, recall=recall))
        self._shortlist |= found
        self._listed = list(found)[:count]
        others = () if is_enough else islice(self._other_passages(list(found)), _OTHERS)
        self._keywords.read([*found, *others])
        return self._listed, [found[passage].score for passage in self._listed]

    def _other_passages(self, passages: list[int]) -> Iterator[int]:
        documents = self._allowed(list(map(document_of, passages)))
        return (
            each for document in documents for each in self._passages(document) if each not in self._shortlist
        )

    def by_keywords(self, count: int | None, least: float) -> list[int]:
        limit, scores = count, self._keywords.scores
        while True:
            has_more = self._keywords.search(self._where, limit, least)
            over = sorted((each for each in scores if scores[each] > max(0, least)), key=lambda n: -scores[n])
            allowed = list(
                islice(chain.from_iterable(map(self._allowed, batched(over, count or 4 * _PAGE))), count)
            )
            # The database's filter may let through rows that ours refuses.
            if not (limit and has_more) or len(allowed) == count or len(over) < limit:
                return allowed
            limit *= 4

    def within(self, document: int, least: float) -> Iterable[int]:
        scores = self._keywords.scores
        if document not in self._labels or any(each not in scores for each in self._passages(document)):
            # `fusion` goes on to ask about the others, so they are read in the same requests.
            documents = list(dict.fromkeys([document, *map(document_of, self._listed), *self._leaders()]))
            self._allowed(documents)
            self._keywords.read(passage for each in documents for passage in self._passages(each))
        return [passage for passage in self._passages(document) if scores[passage] > max(0, least)]

    def _passages(self, document: int) -> range:
        return range(document, document + label.passages if (label := self._labels[document]) else 0)

    def _leaders(self) -> Iterable[int]:
        ranked = sorted(self._fused, key=self._fused.__getitem__, reverse=True)
        return islice(dict.fromkeys(map(document_of, ranked)), self._search.k)

    def _allowed(self, passages: list[int]) -> list[int]:
        """Those of documents that exist and match the filter. It reads the listed ones' labels too."""
        wanted = {*map(document_of, passages)} - self._labels.keys()
        wanted |= {*map(document_of, self._listed if wanted else ())} - self._labels.keys()
        for run in batched(wanted, 4 * _PAGE):
            labels = self._selection.matching(self._generation.fetch(map(to_key, run), "label").items())
            self._labels |= {document: labels.get(to_key(document)) for document in run}
        return [passage for passage in passages if passage in self._passages(document_of(passage))]

    def score(self, passages: list[int]) -> Iterable[tuple[int, float]]:
        self._keywords.read(passages)
        maxsims = {each: self._shortlist[each].score for each in passages if each in self._shortlist}
        labels = {to_key(each): self._labels[document_of(each)] for each in passages if each not in maxsims}
        owners = {key: label for key, label in labels.items() if label}
        maxsims |= {
            to_number(key): score for key, score in self._generation.scores(self._query.tokens, owners)
        }
        parts = [(maxsims.get(each, -np.inf), self._keywords.scores[each]) for each in passages]
        self._fused.update(zip(passages, np.array(parts, np.float32).sum(axis=1).tolist(), strict=True))
        return [(document_of(each), self._fused[each]) for each in passages]

    def hits(self) -> list[Hit | None]:
        """None stands for a document that was replaced or deleted during the search."""
        best = self.best()
        unread = [to_key(passage) for passage, _ in best if passage not in self._shortlist]
        rows = self._generation.fetch(unread, "label", "text")

        def hit(passage: int, score: float) -> Hit | None:
            if listed := self._shortlist.get(passage):
                return replace(listed, score=score)
            label, row = self._labels[document_of(passage)], rows.get(key := to_key(passage))
            if not (label and row and label.owns(key, row[0]) and score > -np.inf):
                return None
            return label.hit(key, row[1], score)

        return [hit(*each) for each in best]


def search(
    generation: Generation, state: State, queries: TokenSets, search: Search, threads: int | None
) -> list[list[Hit]]:
    results: list[list[Hit]] = [[] for _ in queries.arrays]
    test, texts = prefilter(search.where, search.subset), search.texts or []
    search = replace(search, k=min(search.k, _MOST_HITS))

    def work(some: slice) -> None:
        for item in range(some.start, some.stop):
            for _ in range(_ATTEMPTS):
                query = _Query(generation, state, queries[item : item + 1], texts[item])
                hits = _Source(query, search, None if isinstance(test, bool) else test).hits()
                results[item] = [hit for hit in hits if hit]
                if len(results[item]) == len(hits):
                    break

    if test:
        parallel_for(work, len(queries), threads)
    return results


def keyword_scores(
    generation: Generation, state: State, tokens: TokenSets, text: str, passages: Sequence[tuple[str, int]]
) -> list[np.ndarray]:
    """The keyword score of each passage of each (id, number of passages), or minus infinity if it lacks a
    quoted phrase.
    """
    query = _Query(generation, state, tokens, text)
    firsts = ((to_number(key_of(id)), count) for id, count in passages)
    documents = [range(first, first + count) for first, count in firsts]
    wanted = [passage for document in documents for passage in document]
    query.keywords.read(holding := query.with_phrases(wanted) if query.text.quoted else wanted)
    scores = {passage: query.keywords.scores[passage] for passage in holding}
    return [np.array([scores.get(each, -np.inf) for each in document], np.float32) for document in documents]
