"""One query's keyword scores in a generation: from its text index, or else from the text of a shortlist.

As `fusion` needs, a passage is known by a number, which is its key. Its document is its first passage.
"""

import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from weakref import WeakKeyDictionary

import numpy as np

from ...core.batches import batched
from ...core.caching import cached_property
from ...search import fusion, phrases
from ..keyword_query import MOST_READ, KeywordQuery, rare_holders
from ..words import posting_lists
from .driver import TermFilter
from .generation import Generation
from .rows import read_content, read_records
from .state import State
from .text_index import Matches, Statistics, TextIndex, spelled

_POSTINGS = 4096  # the most that one search of a text index reads, unless k is large
_COMMON = 1 << 16  # passages: a name is not looked for if more than these hold each of its words
_SAMPLED_TEXTS = 1024  # passages, for BM25's statistics where there is no text index
_SAMPLED_TOKENS = 32  # passages, and tokens of each, for the scale of the index's tokens
_KEPT = 60  # seconds for which a sample is used
_PAGE = 256  # rows in one request for text


def to_number(key: str) -> int:
    return int(key, 16)


def to_key(passage: int) -> str:
    return f"{passage:032x}"


def document_of(passage: int) -> int:
    return passage >> 32 << 32


def read_texts(generation: Generation, passages: Iterable[int]) -> Iterator[tuple[int, str]]:
    for run in batched(passages, _PAGE):
        for key, (content,) in generation.fetch(map(to_key, run), "text").items():
            yield to_number(key), read_content(content).text or ""


class _Postings:
    """Some texts, indexed in memory."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        self._words, self._starts, self._rows, self._counts = posting_lists(texts)
        self.lengths = np.bincount(self._rows, self._counts, len(texts))

    def counts(self, words: Sequence[bytes]) -> np.ndarray:
        counts = np.zeros((len(self.lengths), len(words)), np.int32)
        for column, word in enumerate(words):
            if self._words[(at := bisect_left(self._words, word)) : at + 1] == [word]:
                span = slice(*self._starts[at : at + 2])
                counts[self._rows[span], column] = self._counts[span]
        return counts

    def statistics(self, words: Sequence[bytes]) -> Statistics:
        holders = np.count_nonzero(self.counts(words), axis=0)
        return Statistics(int(np.count_nonzero(self.lengths)), int(self.lengths.sum()), holders)


class _Sample:
    """A generation's first rows, which are a fair sample where they come in the order of their keys."""

    def __init__(self, generation: Generation) -> None:
        self._driver, self._name, self._codec = generation.driver, generation.name, generation.trained.tokens
        self._writes, self._since = generation.writes, time.monotonic()
        rows = islice(self._driver.scan(self._name, None, []), _SAMPLED_TEXTS)
        self._keys = sorted(key for key, _ in rows)

    def describes(self, generation: Generation) -> bool:
        """One write can change a small table's statistics much."""
        is_small = len(self._keys) < _SAMPLED_TEXTS
        is_fresh = time.monotonic() - self._since < _KEPT
        return bool(self._keys) and is_fresh and not (is_small and generation.writes != self._writes)

    @cached_property
    def scale(self) -> float:
        keys = self._keys[:: len(self._keys) // _SAMPLED_TOKENS + 1]
        found = sorted(self._driver.fetch(self._name, keys, ["record"])) if keys else []
        if not found:
            return 1.0
        sets = self._codec.decode(*read_records([record for _, (record,) in found])).arrays
        return fusion.token_scale(
            np.concatenate([each[:: len(each) // _SAMPLED_TOKENS + 1] for each in sets])
        )

    @cached_property
    def postings(self) -> _Postings:
        pages = (self._driver.fetch(self._name, keys, ["text"]) for keys in batched(self._keys, _PAGE))
        return _Postings([read_content(content).text for page in pages for _, (content,) in page])


_samples: WeakKeyDictionary[Generation, _Sample] = WeakKeyDictionary()  # which do not refer to their keys


def _sample_of(generation: Generation) -> _Sample:
    if not ((sample := _samples.get(generation)) and sample.describes(generation)):
        sample = _samples[generation] = _Sample(generation)
    return sample


def has_words(generation: Generation, state: State) -> bool:
    if index := generation.text_index:
        return index.statistics([]).passages > 0
    if state.has_text is None:
        return bool(_sample_of(generation).postings.lengths.any())
    return state.has_text


class Keywords(ABC):
    """What both ways share. `scores` has every passage that has been read so far."""

    def __init__(self, generation: Generation, text: KeywordQuery, query: np.ndarray, of: Statistics) -> None:
        self.generation, self.text, self.statistics = generation, text, of
        self.scores: dict[int, float] = {}
        self._unit = fusion.unit(query, _sample_of(generation).scale)
        self._mean = of.length / of.passages if of.passages else 1.0
        self._idfs = fusion.idf(of.passages, of.holders)
        self._weights = text.weights(self._idfs, self._unit)

    @abstractmethod
    def read(self, passages: Iterable[int]) -> None:
        """Put these passages in `scores`."""

    @abstractmethod
    def search(self, where: TermFilter | None, limit: int | None, least: float) -> bool:
        """Put the `limit` best matching passages, or all, in `scores`, unless they score under `least`.

        Return whether a larger limit could find more.
        """

    @abstractmethod
    def is_searchable(self, where: TermFilter | None) -> bool:
        """Whether a `search` with a limit goes by most of the query's weight."""

    def with_quoted_words(self, where: TermFilter | None, limit: int | None) -> list[int] | None:
        """The matching passages that may hold the quoted phrases. None if they may be over `limit`."""
        return None if limit else list(map(to_number, self.generation.keys(where)))

    def _bm25(self, lengths: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return (counts / (counts + fusion.saturations(lengths, self._mean)[:, None]) * self._weights).sum(
            axis=1
        )

    def _bonus(self, name: str, documents: int) -> float:
        return self._unit * self.text.bonus(name, documents, self._idfs, self.statistics.holders)


class IndexedKeywords(Keywords):
    """Scores as a folder gives them."""

    def __init__(
        self, generation: Generation, index: TextIndex, text: KeywordQuery, query: np.ndarray
    ) -> None:
        self._index, self._words = index, list(map(spelled, text.words))
        super().__init__(generation, text, query, index.statistics(self._words))
        self._reach: float = 0  # how many of the best passages the last search noted: infinite if all
        self._bonuses: dict[int, float] = {}
        for name in text.names:
            if (found := self._rare_holders(name)) and found[0]:
                bonus = self._bonus(name, found[1])
                self._bonuses |= {each: max(bonus, self._bonuses.get(each, 0)) for each in found[0]}

    def _rare_holders(self, name: str) -> tuple[list[int], int] | None:
        words = sorted(set(self.text.names[name]))
        rarest = self.statistics.holders[words].min()
        if rarest > (MOST_READ if len(words) == 1 else np.inf if phrases.is_code(name) else _COMMON):
            return None
        keys = self._index.with_all([self._words[word] for word in words], None, MOST_READ + 1)
        if len(keys) > MOST_READ:
            return None
        passages, first = list(map(to_number, keys)), 4 * fusion.RARE  # which mostly show that it is not rare
        texts = chain(*(read_texts(self.generation, run) for run in (passages[:first], passages[first:])))
        return rare_holders(name, ((passage, document_of(passage), text) for passage, text in texts))

    def read(self, passages: Iterable[int]) -> None:
        new = dict.fromkeys((each for each in (*passages, *self._bonuses) if each not in self.scores), 0.0)
        self.scores |= new
        for run in batched(new, _POSTINGS) if self._words else ():
            self._note(self._index.counts(list(map(to_key, run)), self._words), None)

    def _note(self, matches: Matches, limit: int | None) -> None:
        scores = self._bm25(matches.lengths, matches.counts)
        for row in np.argsort(-scores, kind="stable")[:limit].tolist():
            passage = to_number(matches.keys[row])
            self.scores[passage] = float(scores[row]) + self._bonuses.get(passage, 0)

    def _rarest(self, where: TermFilter | None, postings: int) -> np.ndarray | None:
        """The rarest words, as many as have so many postings. None if all matching rows are fewer."""
        if where and self.generation.cached_count(where) <= postings:
            return None
        order = np.argsort(self.statistics.holders, kind="stable")
        is_small = self.statistics.passages <= postings
        return order if is_small else order[np.cumsum(self.statistics.holders[order]) <= postings]

    def is_searchable(self, where: TermFilter | None) -> bool:
        words = self._rarest(where, _POSTINGS)
        return words is None or 3 * np.delete(self._weights, words).sum() <= self._weights.sum()

    def search(self, where: TermFilter | None, limit: int | None, least: float) -> bool:
        self.read(())
        if limit and limit <= self._reach:  # `least` only rises, so that search read enough words
            return self._reach < np.inf
        lightest = np.argsort(self._weights)
        # MaxScore: a passage with none but these words scores too little.
        needless = lightest[np.cumsum(self._weights[lightest]) <= least]
        words = self._rarest(where, max(_POSTINGS, 8 * limit)) if limit else lightest
        any_of = None if words is None else [self._words[word] for word in np.setdiff1d(words, needless)]
        if any_of == [] or len(needless) == len(self._words):
            return False
        weights = dict(zip(self._words, self._weights.tolist(), strict=True))
        ahead = limit and 4 * limit  # so that a search can deepen twice without reading the lists again
        self._note(matches := self._index.best(weights, self._mean, any_of, where, ahead), ahead)
        self._reach = ahead if ahead and len(matches.keys) >= ahead else np.inf
        return self._reach < np.inf

    def with_quoted_words(self, where: TermFilter | None, limit: int | None) -> list[int] | None:
        if not (words := sorted(set(self.text.quoted_words))):
            return super().with_quoted_words(where, limit)
        if limit and self.statistics.holders[words].min() > _COMMON:
            return None
        keys = self._index.with_all([self._words[word] for word in words], where, limit and limit + 1)
        return None if limit and len(keys) > limit else list(map(to_number, keys))


class ShortlistKeywords(Keywords):
    """Scores from the passages' text. Statistics are a sample's, and a name's rarity is a shortlist's."""

    def __init__(
        self,
        generation: Generation,
        text: KeywordQuery,
        query: np.ndarray,
        shortlist: Callable[[], list[tuple[int, str]]],
    ) -> None:
        """`shortlist` gives passages and their texts, the same whatever the search's k and filter."""
        super().__init__(generation, text, query, _sample_of(generation).postings.statistics(text.words))
        listed = [(each, document_of(each), held) for each, held in shortlist()] if text.names else []
        rare = {name: rare_holders(name, listed) for name in text.names}
        self._bonuses = {name: self._bonus(name, max(1, found[1])) for name, found in rare.items() if found}
        self._texts = {passage: held for passage, _, held in listed}

    def read(self, passages: Iterable[int]) -> None:
        new = dict.fromkeys((each for each in passages if each not in self.scores), 0.0)
        self.scores |= new
        known = [(each, self._texts[each]) for each in new if each in self._texts]
        self._note(chain(known, read_texts(self.generation, new.keys() - self._texts.keys())))

    def _note(self, texts: Iterable[tuple[int, str]]) -> None:
        for run in batched(texts, _PAGE):
            postings = _Postings([text for _, text in run])
            scores = self._bm25(postings.lengths, postings.counts(self.text.words)).tolist()
            for (passage, text), score in zip(run, scores, strict=True):
                earned = (bonus for name, bonus in self._bonuses.items() if phrases.holds_name(text, name))
                self.scores[passage] = score + max(earned, default=0)

    def is_searchable(self, where: TermFilter | None) -> bool:
        return False

    def search(self, where: TermFilter | None, limit: int | None, least: float) -> bool:
        if limit is None:
            self.read(map(to_number, self.generation.keys(where)))
        return False
