"""Hybrid search of one snapshot: MaxSim and BM25, fused."""

from collections.abc import Callable
from dataclasses import replace

from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...search import fusion
from ..protocol import Search
from .bm25 import Bm25
from .snapshot import Snapshot


def search(
    snapshot: Snapshot,
    queries: TokenSets,
    search: Search,
    by_meaning: Callable[[TokenSets, Search], list[list[Hit]]],
) -> list[list[Hit]]:
    deep = replace(search, k=max(search.k, fusion.DEPTH))
    by_words = map(Bm25(snapshot, deep).search, search.texts or ())
    return [fusion.fuse(lists, search.k) for lists in zip(by_meaning(queries, deep), by_words, strict=True)]
