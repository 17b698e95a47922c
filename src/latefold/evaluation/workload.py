"""The queries to measure with: the user's, or probes made from stored documents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.arguments import check_count
from ..core.documents import Hit
from ..core.text import check_text, is_blank
from ..core.tokens import token_sets
from ..index import Index
from ..retriever import Retriever

Queries = Mapping[str, Any] | Iterable[Any]
Ranking = dict[str, float]  # ids and their scores, best first

_PROBE_WORDS, _PROBE_CHARACTERS = 12, 120
# A longer excerpt would be easier than a real query. It is repeated to a query's length, to cost as much.
_PROBE_TOKENS, _QUERY_TOKENS = 8, 32


@dataclass(frozen=True)
class Workload:
    """Encoded queries, ready to search with."""

    kind: Literal["queries", "text probes", "vector probes"]
    ids: list[str]
    vectors: list[np.ndarray]
    excluded: list[str | None]  # for each query, a document that must not count as its hit

    def search(self, index: Index, k: int, **options: Any) -> list[Ranking]:
        found = index.search_many(self.vectors, self.fetch_size(k), **options)
        return [ranking(hits, k, excluded) for hits, excluded in zip(found, self.excluded, strict=True)]

    def fetch_size(self, k: int) -> int:
        """How many hits to fetch, so that k are left once the excluded document is removed."""
        return k + any(self.excluded)


def ranking(hits: list[Hit], k: int, excluded: str | None) -> Ranking:
    return dict([(hit.id, hit.score) for hit in hits if hit.id != excluded][:k])


def index_of(target: Index | Retriever) -> Index:
    index = target.index if isinstance(target, Retriever) else target
    if not isinstance(index, Index):
        raise ValueError(f"cannot measure a {type(target).__name__}: give an Index or a Retriever")
    if len(index) < 2:
        raise ValueError("this index has fewer than two documents, so there is no ranking to judge: add more")
    return index


def sample_ids(index: Index, count: int, rng: np.random.Generator) -> list[str]:
    """Ids at random. They are sorted first, since a store's own order changes as it compacts."""
    ids = sorted(index.ids())
    return [ids[at] for at in rng.choice(len(ids), min(count, len(ids)), replace=False)]


def make_workload(
    target: Index | Retriever, queries: Queries | None, probes: int, drop_self: bool, rng: np.random.Generator
) -> Workload:
    probes = check_count("probes", probes)
    if queries is None:
        return _probes(target, probes, rng)
    if isinstance(queries, str):
        raise ValueError("queries is one string: give a list, or a dict by query id")
    if drop_self and not isinstance(queries, Mapping):
        raise ValueError("drop_self needs the queries' ids: give the queries as a dict")
    # Copied as they come, since a generator may write its next query into the same array.
    pairs = queries.items() if isinstance(queries, Mapping) else enumerate(queries)
    named = {str(id): query.copy() if isinstance(query, np.ndarray) else query for id, query in pairs}
    if not named:
        raise ValueError("there are no queries: give some, or leave them out to use probes")
    ids = list(named)
    return Workload("queries", ids, _vectors(target, named), [id if drop_self else None for id in ids])


def _vectors(target: Index | Retriever, queries: dict[str, Any]) -> list[np.ndarray]:
    if texts := {id: query for id, query in queries.items() if isinstance(query, str)}:
        if not isinstance(target, Retriever):
            raise ValueError("the queries are text: give a Retriever to encode them, or give token vectors")
        for id, text in texts.items():
            check_text(text, f"query {id!r}")
        queries = queries | dict(zip(texts, target.load_model().queries(list(texts.values())), strict=True))
    dim = index_of(target).dim
    sets = token_sets([*queries.values()], "query", dim=dim, holder="this index holds", names=[*queries])
    return sets.arrays


def _probes(target: Index | Retriever, count: int, rng: np.random.Generator) -> Workload:
    """Short excerpts of stored documents. Each one's source is excluded, since it is too easy to find."""
    index = index_of(target)
    has_model = isinstance(target, Retriever) and index.model is not None
    texts, vectors = {}, {}
    for id in sample_ids(index, count, rng):
        if document := index.get(id):
            passage = document.passages[int(rng.integers(len(document.passages)))]
            tokens = _excerpt(passage.vectors, _PROBE_TOKENS, rng)
            vectors[id] = np.resize(tokens, (_QUERY_TOKENS, tokens.shape[1]))
            text = " ".join(_excerpt((passage.text or "").split(), _PROBE_WORDS, rng))[:_PROBE_CHARACTERS]
            if has_model and not is_blank(text):
                texts[id] = text
    chosen: dict[str, Any] = texts or vectors
    return Workload(
        "text probes" if texts else "vector probes", [*chosen], _vectors(target, chosen), [*chosen]
    )


def _excerpt(items: Any, length: int, rng: np.random.Generator) -> Any:
    start = rng.integers(max(len(items) - length, 0) + 1)
    return items[start : start + length]
