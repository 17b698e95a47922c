"""What a query's text asks of any store: words for BM25, codes and names, and quoted phrases."""

from collections.abc import Iterable

import numpy as np

from ..search import fusion, phrases
from .words import query_words

MOST_READ = 1000  # passages, in looking for one code or name
NO_WORDS = "hybrid search needs words, and this index holds none: add its documents with their text"


class KeywordQuery:
    """`quoted_words`, and the values of `names`, are positions in `words`."""

    def __init__(self, text: str) -> None:
        self.quoted, names = phrases.quoted(text), phrases.names(text)
        # Such a phrase may be part of what the index takes for one word, so the index cannot find it.
        indexed = " ".join(phrase for phrase in self.quoted if not phrases.is_unspaced(phrase))
        self.words, (uses, self.quoted_words, *name_words) = query_words([text, indexed, *names])
        self.names = {name: words for name, words in zip(names, name_words, strict=True) if words}
        self._uses = np.bincount(np.array(uses, np.intp), minlength=len(self.words))
        self._phrases = list(map(phrases.normalized, self.quoted))

    def weights(self, idfs: np.ndarray, unit: float) -> np.ndarray:
        """The most that each word can add to a keyword score."""
        weights = idfs * self._uses
        return weights * (unit * fusion.BM25_WEIGHT / (weights.sum() or 1))

    def bonus(self, name: str, documents: int, idfs: np.ndarray, holders: np.ndarray) -> float:
        """For a name that so many documents hold, before `unit`. Words that no passage has do not count."""
        own = idfs[self.names[name]].sum()
        return fusion.name_bonus(name, own / max(own, (idfs * self._uses)[holders > 0].sum()), documents)

    def holds_phrases(self, text: str) -> bool:
        normalized = phrases.normalized(text)
        return all(phrase in normalized for phrase in self._phrases)


def rare_holders(name: str, candidates: Iterable[tuple[int, int, str]]) -> tuple[list[int], int] | None:
    """The passages that hold a code or name, and how many documents they are in. None unless it is rare.

    A candidate is a passage, its document and its text.
    """
    passages, documents = [], set()
    for passage, document, text in candidates:
        if phrases.holds_name(text, name):
            passages.append(passage)
            documents.add(document)
            if len(documents) > fusion.RARE:
                return None
    return passages, len(documents)
